# What `gpuguard run` has the driver load into the command.
add_library(gpuguard-inject MODULE entry.cpp windows.cpp hand_over.cpp service.cpp own_rank.cpp library_loads.cpp
  nvtx_ranges.cpp progress_monitor.cpp)
target_link_libraries(gpuguard-inject PRIVATE hang_tracking hang_states)
set_target_properties(gpuguard-inject PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
load_into_foreign_programs(gpuguard-inject)
if(NOT GPUGUARD_SANITIZE)
  target_compile_options(gpuguard-inject PRIVATE $<$<CONFIG:Release>:-O2>)
endif()

if(GPUGUARD_INSTALL)
  install(TARGETS gpuguard-inject DESTINATION ${CMAKE_INSTALL_LIBDIR}/gpuguard)
endif()
