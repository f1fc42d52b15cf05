# Writes <gpuguard/gpuguard.hpp> and all that it includes as one file, which serves both modes.
# usage: cmake -DOUTPUT=gpuguard.hpp -P cmake/single_header.cmake

cmake_minimum_required(VERSION 3.23)
if(NOT OUTPUT)
  message(FATAL_ERROR "name the file to write: cmake -DOUTPUT=gpuguard.hpp -P ${CMAKE_CURRENT_LIST_FILE}")
endif()
set(include_dir ${CMAKE_CURRENT_LIST_DIR}/../include)

# Each header goes in the place of its first include. Only definitions are included under a condition, and those
# are left for the second half of the file.
function(expand header result)
  set(text "")
  get_property(seen GLOBAL PROPERTY seen_${header})
  if(NOT seen)
    set_property(GLOBAL PROPERTY seen_${header} TRUE)
    file(READ ${include_dir}/${header} text)
    string(REPLACE "#pragma once\n" "// ${header}\n" text "${text}")
    string(REPLACE "#include <gpuguard/detail/base/implementation.hpp>\n" "" text "${text}")
    string(REGEX REPLACE "#if GPUGUARD_DETAIL_HEADER_ONLY\n(#(include|elif) [^\n]+\n)+#endif\n" "" text "${text}")
    string(REGEX MATCHALL "#include <gpuguard/[^>]+>" includes "${text}")
    foreach(include IN LISTS includes)
      string(REGEX REPLACE ".*<(.*)>" "\\1" included ${include})
      expand(${included} expanded)
      string(REPLACE "${include}\n" "${expanded}" text "${text}")
    endforeach()
  endif()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

expand(gpuguard/gpuguard.hpp interface)
set(features base checks timing memory tuning watch cluster)
# For scripts/lint, which wants all of the library in one file.
if(WITH_OPT_IN_CODE)
  list(APPEND features files record explain)
endif()
set(definitions "")
foreach(feature IN LISTS features)
  expand(gpuguard/detail/${feature}/impl.hpp text)
  string(APPEND definitions "${text}")
endforeach()
file(WRITE ${OUTPUT} "// gpuguard in one file, written by cmake/single_header.cmake. Do not edit.
// SPDX-License-Identifier: Apache-2.0

#ifndef GPUGUARD_DETAIL_SINGLE_INTERFACE
#define GPUGUARD_DETAIL_SINGLE_INTERFACE

${interface}
#endif

#if (!GPUGUARD_DETAIL_COMPILED || defined(GPUGUARD_IMPLEMENTATION)) && !defined(GPUGUARD_DETAIL_SINGLE_DEFINITIONS)
#define GPUGUARD_DETAIL_SINGLE_DEFINITIONS

${definitions}
#endif
")
