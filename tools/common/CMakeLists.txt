# What any of the tools may need: messages, files that options name, and processes.
add_tool_library(tools_common -O1 find_program.cpp output_file.cpp processes.cpp subprocess.cpp)
