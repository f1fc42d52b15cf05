#include "cli/options.hpp"

#include <array>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include <gpuguard/detail/base/text.hpp>

#include "common/input.hpp"

namespace doctor {
namespace {

using gpuguard::compute_capability;
using gpuguard::detail::holds, gpuguard::detail::lower_case, gpuguard::detail::split;

struct gpu_family {
  compute_capability capability;
  /// Words that only the names of these GPUs have.
  std::string_view models;
};

constexpr std::array<gpu_family, 13> gpu_families{{
    {{3, 7}, "k80"},
    {{6, 0}, "p100"},
    {{6, 1}, "p4 p40 1050 1060 1070 1080"},
    {{7, 0}, "v100 v100s"},
    {{7, 5}, "t4 1650 1660 2060 2070 2080"},
    {{8, 0}, "a30 a100 a800"},
    {{8, 6}, "a2 a10 a10g a16 a40 a2000 a4000 a4500 a5000 a5500 a6000 3050 3060 3070 3080 3090"},
    {{8, 9}, "l4 l20 l40 l40s ada 4050 4060 4070 4080 4090"},
    {{9, 0}, "h20 h100 h200 h800 gh200"},
    {{10, 0}, "b100 b200 gb200"},
    {{10, 3}, "b300 gb300"},
    {{12, 0}, "5050 5060 5070 5080 5090"},
    {{12, 1}, "gb10"},
}};

std::vector<compute_capability> gpus_named_in(const std::string& text) {
  std::vector<compute_capability> found;
  for (const std::string& word : split(gpuguard::detail::replace_all(lower_case(text), "rtx", " "), " -_")) {
    for (const gpu_family& family : gpu_families) {
      if (holds(split(family.models, " "), word)) found.push_back(family.capability);
    }
  }
  return found;
}

/// Empty unless each word is one.
std::vector<compute_capability> capabilities_in(const std::string& text) {
  std::vector<compute_capability> found;
  for (const std::string& word : split(text, " \t")) {
    const auto capability = gpuguard::parse_compute_capability(word);
    if (!capability) return {};
    found.push_back(*capability);
  }
  return found;
}

}  // namespace

std::chrono::milliseconds time_option(const std::string& flag, const std::string& text) {
  const auto time = gpuguard::detail::parse_duration(text);
  if (!time)
    throw common::input_error(flag + " " + text + " is not a time: " + gpuguard::detail::duration_advice);
  return *time;
}

std::uint64_t size_option(const std::string& flag, const std::string& text) {
  char* rest = nullptr;
  double bytes = std::strtod(text.c_str(), &rest);
  const std::string unit = lower_case(gpuguard::detail::trim(rest));
  const std::size_t prefix =
      unit.empty() ? std::string_view::npos : std::string_view("kmgtpe").find(unit.front());
  const std::string ending = prefix == std::string_view::npos ? unit : unit.substr(1);
  const bool is_binary = prefix != std::string_view::npos && (ending == "i" || ending == "ib");
  bytes *= std::pow(is_binary ? 1024 : 1000, static_cast<double>(prefix + 1));
  const bool is_size =
      rest != text.c_str() && (is_binary || ending.empty() || ending == "b") && bytes >= 0 && bytes < 1e19;
  if (!is_size)
    throw common::input_error(flag + " " + text + " is not a size: write it as 40GiB, 1.5G or 500MB");
  // No GPU is short of so few bytes, so the check would pass whatever was meant.
  if (unit.empty() && bytes > 0 && bytes < 1e6)
    throw common::input_error(flag + " " + text + " needs a unit, as in " + text + "GiB");
  return static_cast<std::uint64_t>(bytes);
}

std::vector<compute_capability> target_option(const std::vector<std::string>& texts) {
  std::vector<compute_capability> targets;
  for (const std::string& text : texts) {
    std::vector<std::string> items = split(text, ";\"'");
    if (items.empty()) items.push_back(text);
    for (const std::string& item : items) {
      std::vector<compute_capability> found = capabilities_in(item);
      if (found.empty()) found = gpus_named_in(item);
      if (found.empty()) {
        throw common::input_error(
            "--target " + item +
            " is not a compute capability or a known GPU: write it as 9.0, 90 or sm_90, or as in H100");
      }
      for (const compute_capability target : found) {
        if (!holds(targets, target)) targets.push_back(target);
      }
    }
  }
  return targets;
}

}  // namespace doctor
