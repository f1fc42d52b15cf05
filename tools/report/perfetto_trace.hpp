#pragma once

#include <string>
#include <vector>

#include <gpuguard/recording.hpp>

namespace reporting {

/// It stands near the start of every such trace.
inline constexpr const char* perfetto_mark = "\"gpuguard_trace\"";

/// All of each recording, with its steps and blamed gaps, in the Trace Event Format that Perfetto opens.
std::string to_perfetto(const std::vector<gpuguard::recording>& ranks);

}  // namespace reporting
