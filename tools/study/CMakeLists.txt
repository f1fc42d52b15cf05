# What is made from explanations: comparisons, the page, and Perfetto's trace.
file(READ page.css css)
file(READ charts.js charts)
file(READ page.js page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.css charts.js page.js)
file(CONFIGURE OUTPUT page_sources.hpp @ONLY CONTENT
  "constexpr const char* page_css = R\"css(@css@)css\";\nconstexpr const char* page_script = R\"js(@charts@@page@)js\";\n")

add_library(study STATIC analysed_run.cpp step_noise.cpp like_work.cpp host_pace.cpp regression.cpp comparison.cpp
  comparison_formats.cpp step_timeline.cpp page.cpp
  perfetto_trace.cpp)
target_include_directories(study PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(study PUBLIC library PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(study PROPERTIES UNITY_BUILD ON POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
if(NOT GPUGUARD_SANITIZE)
  target_compile_options(study PRIVATE $<$<CONFIG:Release>:-O1>)
endif()
