# Adds gpuguard::compiled. The consumer's own compiler builds it, so it fits that program's standard library and
# toolkit. Nothing is built unless a target links it.

cmake_policy(VERSION 3.23)

function(gpuguard_add_compiled_target source)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(TARGET gpuguard::compiled OR NOT (CXX IN_LIST languages OR CUDA IN_LIST languages))
    return()
  endif()
  add_library(gpuguard_compiled STATIC EXCLUDE_FROM_ALL ${source})
  if(NOT CXX IN_LIST languages)
    set_source_files_properties(${source} PROPERTIES LANGUAGE CUDA)
  endif()
  target_compile_definitions(gpuguard_compiled PUBLIC GPUGUARD_COMPILED)
  target_link_libraries(gpuguard_compiled PUBLIC gpuguard::gpuguard)
  set_target_properties(gpuguard_compiled PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

  # Imported, so that a library which links it can be exported.
  add_library(gpuguard::compiled INTERFACE IMPORTED GLOBAL)
  target_link_libraries(gpuguard::compiled INTERFACE gpuguard_compiled)
endfunction()

gpuguard_add_compiled_target(${CMAKE_CURRENT_LIST_DIR}/gpuguard.cpp)
