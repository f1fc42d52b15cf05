# Reading the stacks of other threads.
add_tool_library(stacks -O2 thread_stacks.cpp)
target_link_libraries(stacks PUBLIC tools_common)
