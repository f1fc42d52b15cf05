# The pulse within the job, which only records.
add_tool_library(pulse_sampling -O2 known_kernels.cpp sampler.cpp)
target_link_libraries(pulse_sampling PUBLIC pulse_parts)

add_tool_library(pulse_parts -O1 part.cpp)
target_link_libraries(pulse_parts PUBLIC tools_common)

# What the command makes of it: steps, the account, and the view of a whole job.
add_tool_library(pulse_following -O2 step_counter.cpp window_steps.cpp stack_labels.cpp accountant.cpp
  followed_process.cpp job_view.cpp)
target_link_libraries(pulse_following PUBLIC pulse_parts PRIVATE symbolizer)
