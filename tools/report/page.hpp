#pragma once

// One HTML file that needs no network. It stays under 2 MB.

#include <string>

#include "report/comparison.hpp"

namespace reporting {

/// It stands near the start of every page.
inline constexpr const char* page_mark = R"(<meta name="generator" content="gpuguard">)";

std::string to_html(const analysed_run& analysed);
std::string to_html(const comparison& result);

}  // namespace reporting
