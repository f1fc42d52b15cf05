#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/step_profile.hpp>

#include "pulse/stack_labels.hpp"

namespace pulse {

/// How much of the first and of the latest steps goes to PyTorch's hooks. A window samples only the longer
/// gaps between launches, and so misses most of many short hooks.
class hook_shares {
 public:
  void add(const stack_label& label) {
    if (first_.size() < first_ticks) first_.push_back(label.hook);
    latest_.push_back(label.hook);
    if (latest_.size() > latest_ticks) latest_.pop_front();
  }

  /// These take the place of the hooks that the windows have shown, once there are enough ticks.
  void put_into(gpuguard::recorded_slowdown& found, const stack_labels& labels) const {
    if (latest_.size() < latest_ticks) return;
    replace_hooks(found.first, first_, labels);
    replace_hooks(found.later, latest_, labels);
  }

 private:
  using ticks = std::deque<std::optional<std::uint32_t>>;
  static constexpr std::size_t first_ticks = 150;
  static constexpr std::size_t latest_ticks = 250;

  static void replace_hooks(gpuguard::step_profile& profile, const ticks& seen, const stack_labels& labels) {
    using namespace gpuguard::detail;
    std::map<std::uint32_t, double> shares;
    for (const std::optional<std::uint32_t>& line : seen) {
      if (line) shares[*line] += 1 / static_cast<double>(seen.size());
    }
    stdx::erase_if(profile.lines, [](const gpuguard::step_part& each) { return each.is_hook; });
    for (const auto& [line, share] : shares) {
      gpuguard::step_part& part = profile.lines.emplace_back();
      part.name = line == 0 ? calls_of_hooks : labels.line(line).second;
      part.source = labels.line(line).first;
      part.idle = scaled(profile.step, share);
      part.is_hook = true;
    }
  }

  ticks first_;
  ticks latest_;
};

}  // namespace pulse
