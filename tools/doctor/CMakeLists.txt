add_library(snapshot_reader STATIC snapshot_reader.cpp)
target_include_directories(snapshot_reader PUBLIC .)
target_link_libraries(snapshot_reader PUBLIC library PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(snapshot_reader PROPERTIES POSITION_INDEPENDENT_CODE ON)

file(READ unpack_wheels.py script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS unpack_wheels.py)
file(CONFIGURE OUTPUT unpack_wheels.hpp @ONLY CONTENT "constexpr const char* unpack_wheels_source = R\"py(@script@)py\";\n")

add_library(doctor_command STATIC doctor_command.cpp options.cpp prometheus.cpp python_inputs.cpp)
target_include_directories(doctor_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(doctor_command PUBLIC snapshot_reader PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(doctor_command PROPERTIES UNITY_BUILD ON)

# It links no CUDA library, so it starts on a host where CUDA is broken or absent.
add_executable(gpuguard-doctor main.cpp)
target_link_libraries(gpuguard-doctor PRIVATE doctor_command)
set_target_properties(gpuguard-doctor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} SKIP_BUILD_RPATH ON)
# They only read the arguments and a small file, and their libraries are slow to optimise.
target_compile_options(doctor_command PRIVATE -O0)
target_compile_options(snapshot_reader PRIVATE -O0)

if(GPUGUARD_INSTALL)
  install(TARGETS gpuguard-doctor)
endif()
