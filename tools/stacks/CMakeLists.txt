# Reading the stacks of other threads.
add_tool_library(stacks -O2 thread_stacks.cpp)
target_link_libraries(stacks PUBLIC tools_common)

# Naming the frames of machine code.
add_tool_library(symbolizer -O1 symbolizer.cpp)
find_package(libbacktrace QUIET)
if(libbacktrace_FOUND)
  target_link_libraries(symbolizer PRIVATE libbacktrace::libbacktrace)
  target_compile_definitions(symbolizer PRIVATE HAS_LIBBACKTRACE)
endif()
