#pragma once

// Values as people type and paste them. Each function throws `input_error`.

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>

namespace doctor {

std::chrono::milliseconds time_option(const std::string& flag, const std::string& text);

std::uint64_t size_option(const std::string& flag, const std::string& text);

/// Each text is a list of compute capabilities, or names a GPU.
std::vector<gpuguard::compute_capability> target_option(const std::vector<std::string>& texts);

}  // namespace doctor
