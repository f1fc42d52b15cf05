# GCC's symbolizer. Debian and Ubuntu install it with the compiler. Defines libbacktrace::libbacktrace.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libbacktrace.a OUTPUT_VARIABLE beside_compiler)
get_filename_component(beside_compiler "${beside_compiler}" DIRECTORY)
find_library(libbacktrace_LIBRARY libbacktrace.a HINTS ${beside_compiler})
find_file(libbacktrace_HEADER backtrace.h HINTS ${beside_compiler}/include)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(libbacktrace REQUIRED_VARS libbacktrace_LIBRARY libbacktrace_HEADER)
if(libbacktrace_FOUND AND NOT TARGET libbacktrace::libbacktrace)
  # The rest of GCC's own headers must stay out of another compiler's sight.
  configure_file(${libbacktrace_HEADER} ${PROJECT_BINARY_DIR}/libbacktrace/backtrace.h COPYONLY)
  add_library(libbacktrace::libbacktrace STATIC IMPORTED)
  set_target_properties(libbacktrace::libbacktrace PROPERTIES
    IMPORTED_LOCATION ${libbacktrace_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/libbacktrace)
endif()
