# Tests that only a real GPU can answer.

function(add_misbuilt_example suffix architecture)
  add_executable(train_convnet_${suffix} ${PROJECT_SOURCE_DIR}/examples/train_convnet/kernels.cu)
  target_link_libraries(train_convnet_${suffix} PRIVATE train_convnet_main)
  set_target_properties(train_convnet_${suffix} PROPERTIES
    CUDA_ARCHITECTURES ${architecture} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endfunction()
add_misbuilt_example(sm75 75-real)
add_misbuilt_example(sm80 80-real)
add_misbuilt_example(ptx 75-virtual)

add_executable(fork_after_preflight fork_after_preflight.cpp)
target_link_libraries(fork_after_preflight PRIVATE library_with_runtime)

add_library(slow_to_compile MODULE slow_to_compile.cu)
set_target_properties(slow_to_compile PROPERTIES CUDA_ARCHITECTURES 75-virtual)
add_executable(planted_hangs planted_hangs.cu)
set_target_properties(planted_hangs PROPERTIES CUDA_ARCHITECTURES "75;90-real")
# So that a finding can name its line.
target_compile_options(planted_hangs PRIVATE -g)
target_link_libraries(planted_hangs PRIVATE gpu_work library_with_runtime)

add_executable(gpu_tests
  example_test.cpp probes_test.cpp nsight_test.cpp forked_capture_test.cpp tuned_convolution_test.cpp
  under_load_test.cpp green_context_test.cpp recorder_test.cpp xid_test.cpp hang_test.cpp)
target_compile_definitions(gpu_tests PRIVATE NSYS="${NSYS}")
target_link_libraries(gpu_tests PRIVATE gpu_test_main gpu_work CUDNN::cudnn)
define_path(gpu_tests GPUGUARD gpuguard-cli)
define_path(gpu_tests PLANTED_HANGS planted_hangs)
define_path(gpu_tests SLOW_TO_COMPILE slow_to_compile)
define_path(gpu_tests QUICK_START quick_start)
define_path(gpu_tests TRAIN_CONVNET train_convnet)
define_path(gpu_tests FORK_AFTER_PREFLIGHT fork_after_preflight)
add_dependencies(gpu_tests train_convnet_sm75 train_convnet_sm80 train_convnet_ptx)
add_suites(gpu_tests gpu example probes nsight forked_capture tuned_convolutions under_load green_context recorder xid
  hang_after)

find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${PROJECT_SOURCE_DIR}/.deps/frontend/include)
find_library(NVRTC_LIBRARY nvrtc HINTS ${CUDAToolkit_LIBRARY_DIR})
if(CUDNN_FRONTEND_INCLUDE_DIR AND NVRTC_LIBRARY)
  add_executable(frontend_tests tuned_graph_test.cpp)
  target_include_directories(frontend_tests SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
  target_compile_options(frontend_tests PRIVATE -O0)
  target_link_libraries(frontend_tests PRIVATE gpu_test_main CUDNN::cudnn ${NVRTC_LIBRARY})
  add_suites(frontend_tests gpu tuned_graphs)
else()
  add_absent_suite(gpu.tuned_graphs "cudnn-frontend or NVRTC was not found: set CUDNN_FRONTEND_INCLUDE_DIR")
endif()

add_library(foreign_kernel OBJECT foreign_kernel.cu)
set_target_properties(foreign_kernel PROPERTIES CUDA_ARCHITECTURES 75-real)
add_executable(kernel_tests kernel_test.cu)
set_target_properties(kernel_tests PROPERTIES CUDA_ARCHITECTURES 75)
target_link_libraries(kernel_tests PRIVATE foreign_kernel gpu_test_main)
add_suites(kernel_tests gpu kernels foreign_kernels)
