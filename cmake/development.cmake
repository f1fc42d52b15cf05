# Settings for building gpuguard's own programs. None of them reaches a project that uses the library.

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
# Where scripts/ puts what it had to fetch.
list(APPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/usr ${PROJECT_SOURCE_DIR}/.deps/nvidia/cudnn
  ${PROJECT_SOURCE_DIR}/.deps/pytorch/torch)

# Debian's package files point at /usr/include, wherever they are unpacked.
if(EXISTS ${PROJECT_SOURCE_DIR}/.deps/usr/include)
  include_directories(SYSTEM ${PROJECT_SOURCE_DIR}/.deps/usr/include)
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES all-major CACHE STRING "CUDA architectures")
endif()
set(CMAKE_CXX_STANDARD 17 CACHE STRING "C++ standard")
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(gpuguard_warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${gpuguard_warnings}>")
# g++ otherwise collects its garbage from 128 MB on, which is a tenth of its time on our larger files.
set(gcc_large_heap --param=ggc-min-heapsize=1000000)
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:${gcc_large_heap}>)

set(GPUGUARD_SANITIZE "" CACHE STRING "A value for -fsanitize=; then build the target cpu_tests")
if(GPUGUARD_SANITIZE)
  # Unoptimised, as that compiles several times sooner.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${GPUGUARD_SANITIZE};-fno-sanitize-recover=all;-O0;-g1>")
  # gpuguard calls NVIDIA's libraries through declarations of its own, with `int` for their enums. clang++ objects where
  # the callee is instrumented too, as only the stand-ins are.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fno-sanitize=function>)
  # binutils 2.40's addr2line takes ten seconds over these programs in clang++'s DWARF 5.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fdebug-default-version=4>)
  add_link_options(-fsanitize=${GPUGUARD_SANITIZE})
endif()

# gpuguard's own programs link one of two targets. `library` brings no CUDA runtime: the doctor needs none, and
# most tests have a stand-in.
add_library(headers INTERFACE)
target_include_directories(headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(headers INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

option(GPUGUARD_HEADER_ONLY "Build gpuguard's own programs in header-only mode, which takes far longer" OFF)
if(GPUGUARD_HEADER_ONLY)
  add_library(library ALIAS headers)
else()
  gpuguard_write_sources(sources)
  add_library(library STATIC EXCLUDE_FROM_ALL ${sources})
  target_compile_definitions(library PUBLIC GPUGUARD_COMPILED)
  target_link_libraries(library PUBLIC headers)
  set_target_properties(library PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  # Drops what calls the runtime from the programs that have none.
  target_compile_options(library PRIVATE -ffunction-sections -fdata-sections)
  if(NOT GPUGUARD_SANITIZE)
    # As most users build it. Everything waits for it, and -O3 takes half as long again.
    target_compile_options(library PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
  target_link_options(library INTERFACE $<HOST_LINK:LINKER:--gc-sections>)
endif()
add_library(library_with_runtime INTERFACE)
target_link_libraries(library_with_runtime INTERFACE library gpuguard::gpuguard)

# For a module that exports what exports.map beside it lists, and that is never unloaded.
function(load_into_foreign_programs target)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete LINKER:--gc-sections)
  if(NOT GPUGUARD_SANITIZE)
    # The program may bring an older C++ library than ours, as conda does.
    include(CheckLinkerFlag)
    check_linker_flag(CXX -static-libstdc++ has_static_libstdcxx)
    target_link_options(${target} PRIVATE $<$<BOOL:${has_static_libstdcxx}>:-static-libstdc++>)
  endif()
endfunction()

# Sets build_<part> from GPUGUARD_BUILD_<part>. AUTO leaves the part out where a package is missing, so that
# installing the headers never needs one.
macro(gpuguard_part part)
  cmake_parse_arguments(arg "" "" NEEDS ${ARGN})
  set(GPUGUARD_BUILD_${part} AUTO CACHE STRING "ON, OFF or AUTO")
  set(build_${part} ${GPUGUARD_BUILD_${part}})
  foreach(package IN LISTS arg_NEEDS)
    if(GPUGUARD_BUILD_${part} STREQUAL AUTO)
      find_package(${package} QUIET)
      if(NOT ${package}_FOUND)
        message(STATUS "gpuguard: ${part} left out: ${package} was not found (scripts/test fetches what the tests need)")
        set(build_${part} OFF)
      endif()
    elseif(GPUGUARD_BUILD_${part})
      find_package(${package} REQUIRED)
    endif()
  endforeach()
endmacro()
