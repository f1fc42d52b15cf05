# These run twice: on a real GPU, and on the stand-in driver, which the first run keeps honest.
add_library(device_tests OBJECT
  async_timer_test.cpp sync_timer_test.cpp graph_test.cpp lifetime_test.cpp threads_test.cpp
  pinned_buffer_test.cpp pinned_pool_test.cpp copy_test.cpp prefetch_ring_test.cpp tuner_test.cpp hang_test.cpp)
target_link_libraries(device_tests PRIVATE test_support)
add_library(exit_with_work_pending OBJECT exit_with_work_pending.cpp)
add_library(cut_short OBJECT cut_short.cpp)
set(suites async_timer sync_timer graphs lifetime threads pinned_buffer pinned_pool varying_sizes copy prefetch_ring tuner
  hangs)

function(add_device_tests backend main)
  add_executable(exit_on_${backend})
  target_link_libraries(exit_on_${backend} PRIVATE exit_with_work_pending ${ARGN})
  add_executable(cut_short_on_${backend})
  target_link_libraries(cut_short_on_${backend} PRIVATE cut_short ${ARGN})
  add_executable(device_tests_on_${backend} exit_test.cpp)
  target_link_libraries(device_tests_on_${backend} PRIVATE device_tests ${main} ${ARGN})
  define_path(device_tests_on_${backend} EXIT_WITH_WORK_PENDING exit_on_${backend})
  define_path(device_tests_on_${backend} CUT_SHORT cut_short_on_${backend})
  add_suites(device_tests_on_${backend} ${backend} ${suites})
endfunction()

add_device_tests(gpu gpu_test_main gpu_work library_with_runtime)
target_sources(device_tests_on_gpu PRIVATE short_kernel_test.cpp)
add_device_tests(stand_in test_main stand_in_driver)

add_executable(device_tests_on_tsan threads_test.cpp prefetch_ring_test.cpp)
target_link_libraries(device_tests_on_tsan PRIVATE test_main stand_in_driver_tsan)
# So that the library is instrumented too, and only once.
make_header_only(device_tests_on_tsan)
set_target_properties(device_tests_on_tsan PROPERTIES UNITY_BUILD ON)
add_sanitized_suites(device_tests_on_tsan tsan threads prefetch_ring)

if(COMPUTE_SANITIZER)
  # The tests make CUDA calls fail on purpose, so only memory errors count.
  add_test(NAME gpu.compute_sanitizer COMMAND ${COMPUTE_SANITIZER} --report-api-errors=no --error-exitcode=1
    $<TARGET_FILE:device_tests_on_gpu> --test-suite=pinned_buffer,pinned_pool,copy,prefetch_ring,threads)
  set_tests_properties(gpu.compute_sanitizer PROPERTIES LABELS gpu RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "skipped: no GPU")
endif()
