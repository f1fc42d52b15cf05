cmake_minimum_required(VERSION 3.23)
project(consumer LANGUAGES CXX)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(gpuguard GIT_REPOSITORY ${GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gpuguard)
  if(TARGET train_convnet OR TARGET gpuguard-doctor OR CMAKE_BUILD_TYPE)
    message(FATAL_ERROR "gpuguard's own programs or settings reached the consumer")
  endif()
else()
  find_package(gpuguard 0.1 REQUIRED)
endif()

add_executable(consumer ${PROGRAM})
target_link_libraries(consumer PRIVATE gpuguard::gpuguard)

add_executable(compiled_consumer EXCLUDE_FROM_ALL ${PROGRAM})
target_link_libraries(compiled_consumer PRIVATE gpuguard::compiled)

# CMake refuses to export a library whose dependencies it cannot name.
add_library(exported INTERFACE)
target_link_libraries(exported INTERFACE gpuguard::compiled)
install(TARGETS exported EXPORT exported)
install(EXPORT exported DESTINATION lib/cmake)
