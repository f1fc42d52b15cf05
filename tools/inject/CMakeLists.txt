# What `gpuguard run` has the driver load into the command.
add_library(gpuguard-inject MODULE entry.cpp windows.cpp other_profilers.cpp nvtx_ranges.cpp)
target_link_libraries(gpuguard-inject PRIVATE library)
set_target_properties(gpuguard-inject PROPERTIES
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_options(gpuguard-inject PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete LINKER:--gc-sections)
if(NOT GPUGUARD_SANITIZE)
  target_compile_options(gpuguard-inject PRIVATE $<$<CONFIG:Release>:-O2>)
  # The command may bring an older C++ library than ours, as conda does.
  include(CheckLinkerFlag)
  check_linker_flag(CXX -static-libstdc++ has_static_libstdcxx)
  target_link_options(gpuguard-inject PRIVATE $<$<BOOL:${has_static_libstdcxx}>:-static-libstdc++>)
endif()

if(GPUGUARD_INSTALL)
  install(TARGETS gpuguard-inject DESTINATION ${CMAKE_INSTALL_LIBDIR}/gpuguard)
endif()
