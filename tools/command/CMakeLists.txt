add_library(recording_reader STATIC input_file.cpp trace_builder.cpp stored_recording.cpp recording_reader.cpp)
target_include_directories(recording_reader PUBLIC .)
target_link_libraries(recording_reader PUBLIC snapshot_reader PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_target_properties(recording_reader PROPERTIES UNITY_BUILD ON POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

# Like the doctor, it links no CUDA library.
add_executable(gpuguard-cli main.cpp explain_command.cpp run_command.cpp child_process.cpp window_reporter.cpp
  status_command.cpp state_folder.cpp hang_reporter.cpp process_tree.cpp compare_command.cpp output_file.cpp
  result_files.cpp reporter_process.cpp find_program.cpp)
target_link_libraries(gpuguard-cli PRIVATE doctor_command recording_reader study progress_files CLI11::CLI11)
target_include_directories(gpuguard-cli PRIVATE ../inject)
add_dependencies(gpuguard-cli gpuguard-inject)
file(RELATIVE_PATH installed_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/gpuguard)
target_compile_definitions(gpuguard-cli PRIVATE INSTALLED_LIBRARIES="${installed_libraries}")
set_target_properties(gpuguard-cli PROPERTIES
  OUTPUT_NAME gpuguard RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} SKIP_BUILD_RPATH ON
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# All its work is in the libraries, and CLI11 is slow to optimise.
target_compile_options(gpuguard-cli PRIVATE -O0)
if(NOT GPUGUARD_SANITIZE)
  target_compile_options(recording_reader PRIVATE $<$<CONFIG:Release>:-O2>)
endif()

if(GPUGUARD_INSTALL)
  install(TARGETS gpuguard-cli)
endif()
