add_library(library_for_sm80 MODULE ../binaries/kernel.cu)
set_target_properties(library_for_sm80 PROPERTIES CUDA_ARCHITECTURES 80-real)

add_executable(unit_tests
  core_test.cpp declarations_test.cpp system_declarations_test.cpp probes_test.cpp host_probes_test.cpp
  timer_limits_test.cpp timing_reports_test.cpp host_memory_test.cpp failing_calls_test.cpp deadlines_test.cpp
  last_report_test.cpp ranks_test.cpp function_patch_test.cpp)
# These two bring in foreign headers and their macros.
set_source_files_properties(declarations_test.cpp system_declarations_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(unit_tests PRIVATE test_main stand_in_nvml nlohmann_json::nlohmann_json)
define_path(unit_tests LIBRARY_FOR_SM80 library_for_sm80)
define_path(unit_tests STAND_IN_LIBTORCH stand_in_libtorch)
add_suites(unit_tests unit core probes host_probes loaded_library benchmark_mode timer_limits timing_reports host_memory
  failing_calls deadlines last_report ranks function_patch)
# It calls exit from a signal handler on purpose, as users do.
set_tests_properties(unit.last_report PROPERTIES ENVIRONMENT TSAN_OPTIONS=report_signal_unsafe=0)
# A sanitizer's own records would swamp the memory that it measures.
if(NOT GPUGUARD_SANITIZE)
  # A program of its own, so that its millions of scopes run no unoptimised copy of an inline function.
  add_executable(flat_memory_tests flat_memory_test.cpp)
  target_link_libraries(flat_memory_tests PRIVATE test_main stand_in_driver)
  target_compile_options(flat_memory_tests PRIVATE -O1)
  add_suites(flat_memory_tests unit flat_memory)
endif()
