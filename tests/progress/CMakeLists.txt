# Under the name of the driver's compiler, so that it shows on a thread's stack.
add_library(stand_in_compiler SHARED stand_in_compiler.cpp)
set_target_properties(stand_in_compiler PROPERTIES OUTPUT_NAME nvidia-ptxjitcompiler)

add_executable(pretend_hangs pretend_hangs.cpp)
target_link_libraries(pretend_hangs PRIVATE stand_in_cupti stand_in_driver stand_in_compiler)
target_compile_options(pretend_hangs PRIVATE -g1)

add_executable(progress_tests rule_test.cpp state_file_test.cpp saved_states_test.cpp hang_after_test.cpp
  tracker_test.cpp)
target_link_libraries(progress_tests PRIVATE test_main hang_states hang_tracking)
target_compile_definitions(progress_tests PRIVATE
  FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures" SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
  STAND_INS="$<TARGET_FILE_DIR:stand_in_nvml>")
add_dependencies(progress_tests stand_in_nvml)
define_path(progress_tests PRETEND_HANGS pretend_hangs)
define_path(progress_tests GPUGUARD gpuguard-cli)
add_suites(progress_tests progress rule files saved_states stalls no_alarm endings)
if(NOT GPUGUARD_SANITIZE)
  add_suites(progress_tests progress python)
endif()
# Its jobs stay within a limit of a second only if other suites leave them a core.
set_tests_properties(progress.no_alarm PROPERTIES RUN_SERIAL ON)
