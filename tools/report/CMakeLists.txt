# What is made from verdicts: comparisons, the HTML report, Perfetto's trace and Prometheus's metrics.
file(READ page.css css)
file(READ charts.js charts)
file(READ page.js page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.css charts.js page.js)
file(CONFIGURE OUTPUT page_sources.hpp @ONLY CONTENT
  "constexpr const char* page_css = R\"css(@css@)css\";\nconstexpr const char* page_script = R\"js(@charts@@page@)js\";\n")

add_tool_library(reports -O2 steadiness.cpp source_text.cpp flame_graph.cpp analysed_run.cpp step_noise.cpp like_work.cpp host_pace.cpp regression.cpp comparison.cpp
  comparison_formats.cpp step_timeline.cpp page.cpp perfetto_trace.cpp)
target_link_libraries(reports PRIVATE nlohmann_json::nlohmann_json)

add_tool_library(metrics -O0 prometheus.cpp)
target_link_libraries(metrics PUBLIC tools_common)
