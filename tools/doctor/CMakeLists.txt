add_library(snapshot_reader STATIC snapshot_reader.cpp)
target_include_directories(snapshot_reader PUBLIC .)
target_link_libraries(snapshot_reader PUBLIC library PRIVATE nlohmann_json::nlohmann_json)

# It links no CUDA library, so it starts on a host where CUDA is broken or absent.
add_executable(gpuguard-doctor main.cpp prometheus.cpp)
target_link_libraries(gpuguard-doctor PRIVATE snapshot_reader CLI11::CLI11)
set_target_properties(gpuguard-doctor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} SKIP_BUILD_RPATH ON)
# They only read the arguments and a small file, and their libraries are slow to optimise.
set_source_files_properties(main.cpp snapshot_reader.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(GPUGUARD_INSTALL)
  install(TARGETS gpuguard-doctor)
endif()
