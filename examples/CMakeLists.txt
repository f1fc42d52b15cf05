add_executable(quick_start quick_start.cpp)
target_link_libraries(quick_start PRIVATE library_with_runtime)

add_library(convnet STATIC
  train_convnet/convolution.cpp train_convnet/dataset.cpp train_convnet/network.cpp train_convnet/trainer.cpp)
target_include_directories(convnet PUBLIC train_convnet)
target_link_libraries(convnet PUBLIC library_with_runtime CUDNN::cudnn)

add_library(train_convnet_main OBJECT train_convnet/main.cpp)
target_link_libraries(train_convnet_main PUBLIC convnet)

# The kernels stay out of the library, so that the tests can build them for the wrong GPU.
add_executable(train_convnet train_convnet/kernels.cu)
target_link_libraries(train_convnet PRIVATE train_convnet_main)

if(libtorch_FOUND)
  add_executable(train_libtorch train_libtorch.cpp)
  target_link_libraries(train_libtorch PRIVATE library_with_runtime libtorch::libtorch)
  # All of its work is inside libtorch, whose headers are slow to optimise.
  target_compile_options(train_libtorch PRIVATE -O0)
  # The runtime that libtorch uses, rather than a second one.
  set_target_properties(train_libtorch PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
endif()
