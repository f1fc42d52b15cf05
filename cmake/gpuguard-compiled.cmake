# Adds gpuguard::compiled. The consumer's own compiler builds it, so it fits that program's standard library and
# toolkit. Nothing is built unless a target links it.

cmake_policy(VERSION 3.23)

# One source for each feature: they compile side by side, and a program links only those that it uses.
function(gpuguard_write_sources result)
  set(sources "")
  foreach(feature base checks cluster explain files memory record timing tuning watch)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/gpuguard_sources/${feature}.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "#include <gpuguard/detail/${feature}/impl.hpp>\n")
    list(APPEND sources ${source})
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

function(gpuguard_add_compiled_target)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(TARGET gpuguard::compiled OR NOT (CXX IN_LIST languages OR CUDA IN_LIST languages))
    return()
  endif()
  gpuguard_write_sources(sources)
  add_library(gpuguard_compiled STATIC EXCLUDE_FROM_ALL ${sources})
  if(NOT CXX IN_LIST languages)
    set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
  endif()
  target_compile_definitions(gpuguard_compiled PUBLIC GPUGUARD_COMPILED)
  target_link_libraries(gpuguard_compiled PUBLIC gpuguard::gpuguard)
  set_target_properties(gpuguard_compiled PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

  # Imported, so that a library which links it can be exported.
  add_library(gpuguard::compiled INTERFACE IMPORTED GLOBAL)
  target_link_libraries(gpuguard::compiled INTERFACE gpuguard_compiled)
endfunction()

gpuguard_add_compiled_target()
