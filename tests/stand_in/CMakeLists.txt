# Some tests call the driver tens of millions of times.
if(NOT GPUGUARD_SANITIZE)
  add_compile_options(-O1)
endif()

# Libraries under the driver's and NVML's own names, so that gpuguard's dlopen finds them.
function(add_stand_in_driver target directory)
  add_library(${target} SHARED
    simulation.cpp faults.cpp driver_devices.cpp driver_streams.cpp driver_memory.cpp driver_kernels.cpp runtime.cpp)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${directory})
  # RPATH, unlike RUNPATH, outranks a real driver on LD_LIBRARY_PATH.
  target_link_options(${target} INTERFACE LINKER:--disable-new-dtags)
endfunction()

add_stand_in_driver(stand_in_driver ${CMAKE_CURRENT_BINARY_DIR}/lib)
add_stand_in_driver(stand_in_driver_tsan ${CMAKE_CURRENT_BINARY_DIR}/tsan)
target_compile_options(stand_in_driver_tsan PUBLIC -fsanitize=thread -g1)
target_link_options(stand_in_driver_tsan PUBLIC -fsanitize=thread)

add_library(stand_in_nvml SHARED nvml.cpp)
set_target_properties(stand_in_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
target_include_directories(stand_in_nvml SYSTEM PUBLIC ${NVML_INCLUDE_DIR})
target_link_libraries(stand_in_nvml PUBLIC stand_in_driver)
target_compile_options(stand_in_nvml PUBLIC -Wno-deprecated-declarations)

add_library(stand_in_libtorch SHARED libtorch.cpp)
# Versioned, as Debian's is.
set_target_properties(stand_in_libtorch PROPERTIES OUTPUT_NAME torch_cpu SOVERSION 1.13)

add_library(stand_in_cupti SHARED cupti.cpp)
set_target_properties(stand_in_cupti PROPERTIES
  OUTPUT_NAME cupti SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
target_link_libraries(stand_in_cupti PRIVATE stand_in_driver)
target_include_directories(stand_in_cupti SYSTEM PUBLIC ${CUPTI_INCLUDE_DIR})
