add_executable(doctor_tests replay_test.cpp files_test.cpp cudnn_test.cpp monitoring_test.cpp)
target_link_libraries(doctor_tests PRIVATE test_main snapshot_reader nlohmann_json::nlohmann_json)
target_compile_definitions(doctor_tests PRIVATE
  FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures" STAND_INS="$<TARGET_FILE_DIR:stand_in_nvml>"
  DRIVER_STUB="${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so" REAL_CUDNN="${CUDNN_LIBRARY}"
  CXX_COMPILER="${CMAKE_CXX_COMPILER}")
add_dependencies(doctor_tests stand_in_nvml)
define_path(doctor_tests DOCTOR gpuguard-doctor)
define_path(doctor_tests LIBRARY_FOR_SM80 library_for_sm80)
define_path(doctor_tests TRAIN_CONVNET train_convnet)
add_suites(doctor_tests doctor replay files cudnn_imitations cudnn_real monitoring)
