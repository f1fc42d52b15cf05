# Shares the tests' kernel of known length.
add_executable(gpu_bench
  timers.cpp training.cpp pinned_allocation.cpp copies.cpp prefetch.cpp
  ${PROJECT_SOURCE_DIR}/tests/support/gpu_work.cu ${PROJECT_SOURCE_DIR}/examples/train_convnet/kernels.cu)
target_link_libraries(gpu_bench PRIVATE convnet benchmark::benchmark_main)

add_executable(host_bench scan.cpp merge.cpp)
target_link_libraries(host_bench PRIVATE library_with_runtime benchmark::benchmark_main)

add_executable(preflight_bench preflight.cpp)
target_link_libraries(preflight_bench PRIVATE library_with_runtime CUDNN::cudnn)

add_executable(convolution_bench convolutions.cpp)
target_link_libraries(convolution_bench PRIVATE library_with_runtime CUDNN::cudnn nlohmann_json::nlohmann_json)

add_custom_target(benchmarks DEPENDS gpu_bench host_bench preflight_bench convolution_bench)

# Only its compile time is measured. It is here for scripts/lint.
add_library(without_gpuguard_for_lint OBJECT EXCLUDE_FROM_ALL quick_start_without_gpuguard.cpp)
target_link_libraries(without_gpuguard_for_lint PRIVATE headers)

foreach(target gpu_bench host_bench convolution_bench)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
endforeach()

add_library(loop_harness STATIC loops/harness.cpp)
target_link_libraries(loop_harness PUBLIC library_with_runtime)
# So that a finding can name its line.
target_compile_options(loop_harness INTERFACE -g)

add_executable(loops_in_cuda loops/in_cuda.cu)
target_link_libraries(loops_in_cuda PRIVATE loop_harness)
add_dependencies(benchmarks loops_in_cuda)

if(CUDNN_FRONTEND_INCLUDE_DIR AND NVRTC_LIBRARY AND TARGET CUDA::cublas)
  add_executable(loops_in_cublas loops/in_cublas.cu loops/fused_attention.cpp)
  target_include_directories(loops_in_cublas SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
  set_source_files_properties(loops/fused_attention.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g0")
  target_link_libraries(loops_in_cublas PRIVATE loop_harness CUDA::cublas CUDNN::cudnn ${NVRTC_LIBRARY})
  add_dependencies(benchmarks loops_in_cublas)
endif()

add_executable(memory_in_cuda ${PROJECT_SOURCE_DIR}/tests/programs/memory/in_cuda.cpp)
target_link_libraries(memory_in_cuda PRIVATE library_with_runtime)
target_compile_options(memory_in_cuda PRIVATE -g)
add_dependencies(benchmarks memory_in_cuda)
