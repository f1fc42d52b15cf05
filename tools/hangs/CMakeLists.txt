# Following launches and threads inside the job.
add_tool_library(hang_tracking -O2 progress_listener.cpp work_tracker.cpp host_threads.cpp)
target_link_libraries(hang_tracking PUBLIC stacks pulse_sampling)

# The state files, which the job writes and the command reads and judges. A large job has thousands.
add_tool_library(hang_states -O1 state_file.cpp state_folder.cpp observe.cpp job_rule.cpp)
target_link_libraries(hang_states PUBLIC tools_common PRIVATE symbolizer nlohmann_json::nlohmann_json)
