# What the user docs promise. Take something out only with an upgrade step in CHANGELOG.md.
#   interface/, torch_interface.cpp   names, signatures and macros
#   defaults_test.cpp                 default values that are not constants
#   headers.txt                       what each header gives when included alone
#   outputs.txt, outputs_test.cpp     keys, columns, metrics, check ids, variables and the doctor's flags
#   stored_test.cpp                   snapshots and tuning caches, with their files in tests/fixtures
#   beside_test.cpp                   modules of two releases in one process
add_executable(released_tests
  beside_test.cpp compile_test.cpp defaults_test.cpp outputs_test.cpp stored_test.cpp ../tuning/stand_in_cudnn.cpp)
target_link_libraries(released_tests PRIVATE
  test_main snapshot_reader nlohmann_json::nlohmann_json stand_in_nvml CUDNN::cudnn)

get_directory_property(include_path DIRECTORY ../toolchains DEFINITION include_path)
target_compile_definitions(released_tests PRIVATE
  CXX_COMPILER="${CMAKE_CXX_COMPILER}" PROJECT_DIR="${PROJECT_SOURCE_DIR}" INCLUDE_PATH="${include_path}"
  NVML_INCLUDE_DIR="${NVML_INCLUDE_DIR}" FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures"
  STAND_INS="$<TARGET_FILE_DIR:stand_in_nvml>")
define_path(released_tests DOCTOR gpuguard-doctor)
define_path(released_tests GPUGUARD gpuguard-cli)
define_path(released_tests LIBRARY_FOR_SM80 library_for_sm80)
add_suites(released_tests released interface headers mpi torch defaults outputs doctor stored beside)

add_library(released_interface_for_lint OBJECT EXCLUDE_FROM_ALL interface.cpp module.cpp)
target_link_libraries(released_interface_for_lint PRIVATE CUDNN::cudnn)
target_include_directories(released_interface_for_lint SYSTEM PRIVATE ${NVML_INCLUDE_DIR})
target_compile_definitions(released_interface_for_lint PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
if(libtorch_FOUND)
  target_sources(released_interface_for_lint PRIVATE torch_interface.cpp)
  target_link_libraries(released_interface_for_lint PRIVATE libtorch::libtorch)
endif()
