#include "report/comparison.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/record/recording_format.hpp>

#include "report/host_pace.hpp"
#include "report/regression.hpp"

namespace reporting {
namespace {

using namespace gpuguard::detail;

std::vector<moved_time> what_moved(const analysed_run& before, const analysed_run& after) {
  std::map<std::pair<std::string, std::string>, moved_time> by_subject;
  const auto entry = [&](const time_use& use) -> moved_time& {
    return by_subject.try_emplace({use.kind, use.subject}, moved_time{use.kind, use.subject}).first->second;
  };
  for (const time_use& use : before.uses) entry(use).before += use.time;
  for (const time_use& use : after.uses) entry(use).after += use.time;
  std::vector<moved_time> changes;
  for (const auto& [subject, moved] : by_subject) {
    if (moved.delta().count() != 0) changes.push_back(moved);
  }
  stdx::stable_sort(changes, [](const moved_time& a, const moved_time& b) {
    return std::chrono::abs(a.delta()) > std::chrono::abs(b.delta());
  });
  return changes;
}

/// An empty text is not known.
std::vector<std::pair<const char*, std::string>> host_facts(const analysed_run& analysed) {
  const gpuguard::recording& run = analysed.run;
  gpuguard::device_snapshot card;
  for (const gpuguard::device_snapshot& each : run.gpus) {
    if (each.ordinal == analysed.why.gpu) card = each;
  }
  const gpuguard::recorded_software& software = run.software;
  const auto text = [](const auto& known, auto format) { return known ? format(*known) : std::string(); };
  return {{"host", run.host},
          {"GPU", card.name},
          {"GPUs in the job", cat(analysed.why.others.size() + 1)},
          {"top clock", text(card.max_sm_clock_mhz, [](int mhz) { return cat(mhz, " MHz"); })},
          {"power limit", text(card.power_limit_w, [](double watts) { return fixed(watts, 0) + " W"; })},
          {"driver", software.driver},
          {"the driver's CUDA", text(software.driver_cuda_version, cuda_version_text)},
          {"cuDNN", text(software.cudnn_version,
                         [](int version) { return version == 0 ? "none" : cudnn_version_text(version); })},
          {"benchmark mode",
           text(software.benchmark_mode, [](bool on) { return std::string(on ? "on" : "off"); })},
          {"framework", framework_name(run.framework)}};
}

void compare_hosts(comparison& result) {
  const auto before = host_facts(result.before);
  const auto after = host_facts(result.after);
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (before[i].second.empty() || after[i].second.empty()) {
      result.not_compared.emplace_back(before[i].first);
    } else if (before[i].second != after[i].second) {
      result.differences.push_back({before[i].first, before[i].second, after[i].second});
    }
  }
  const std::optional<host_pace> earlier = pace_of(result.before);
  const std::optional<host_pace> later = pace_of(result.after);
  if (earlier && later) result.host_slowness = host_slowness(*earlier, *later);
  if (result.host_slowness)
    result.differences.push_back(
        {"the host's time in a launch", duration_text(earlier->in_launch), duration_text(later->in_launch)});
}

}  // namespace

comparison compare(const analysed_run& before, const analysed_run& after,
                   std::optional<double> max_regression) {
  comparison result{before, after, max_regression};
  result.changes = what_moved(before, after);
  compare_hosts(result);
  judge_regression(result);
  return result;
}

}  // namespace reporting
