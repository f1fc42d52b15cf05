# The library behind the Python package. It needs no Python to build, and serves every version.
add_library(gpuguard-python MODULE contexts.cpp preflight.cpp scopes.cpp recordings.cpp)
target_link_libraries(gpuguard-python PRIVATE recording_reader reports nlohmann_json::nlohmann_json)
set_target_properties(gpuguard-python PROPERTIES UNITY_BUILD ON)
load_into_foreign_programs(gpuguard-python)
if(NOT GPUGUARD_SANITIZE)
  target_compile_options(gpuguard-python PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_options(gpuguard-python PRIVATE LINKER:--no-undefined)
endif()

# The package is an install prefix with these at its top.
install(TARGETS gpuguard-python DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY gpuguard/ DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)

# A launcher in Python would ignore SIGPIPE before it could see whether the job should. So pip gets the programs
# themselves, and the library where they look for it.
if(building_wheel)
  install(TARGETS gpuguard-cli gpuguard-doctor DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS gpuguard-inject DESTINATION ${SKBUILD_DATA_DIR}/lib/gpuguard)
endif()
