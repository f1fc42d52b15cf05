#include "report/host_pace.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

#include "report/step_noise.hpp"

namespace reporting {

using namespace gpuguard::detail;

std::optional<host_pace> pace_of(const analysed_run& analysed) {
  const gpuguard::recording& run = analysed.run;
  std::vector<call_kind> kinds;
  kinds.reserve(run.texts.size());
  for (const std::string& text : run.texts) kinds.push_back(kind_of_call(text));
  const span_set judged(analysed.steps);
  std::map<std::uint32_t, std::vector<gpuguard::time_span>> by_thread;
  double calls = 0;
  for (const gpuguard::host_call& call : run.calls) {
    const call_kind kind = kinds[static_cast<std::size_t>(call.name)];
    if (kind == call_kind::recording || !judged.holds(call.time.start)) continue;
    ++calls;
    if (kind == call_kind::launch) by_thread[call.thread].push_back(call.time);
  }
  std::vector<nanoseconds> within;
  std::vector<nanoseconds> between;
  for (auto& [thread, launches] : by_thread) {
    std::sort(launches.begin(), launches.end(), [](auto a, auto b) { return a.start < b.start; });
    for (std::size_t i = 1; i < launches.size(); ++i) {
      within.push_back(launches[i].length());
      between.push_back(std::max(launches[i].start - launches[i - 1].end, nanoseconds(0)));
    }
  }
  constexpr std::size_t fewest_launches = 50;
  if (within.size() < fewest_launches) return std::nullopt;
  // A launch into a full queue waits for the GPU, so only the quicker ones show the host.
  return host_pace{quantile(within, 0.25), quantile(between, 0.5),
                   calls / static_cast<double>(analysed.steps.size())};
}

std::optional<double> host_slowness(const host_pace& before, const host_pace& after) {
  constexpr double clearly = 1.05;
  const double driver = share_of(after.in_launch, before.in_launch);
  // A loop in C++ may do next to nothing between its launches.
  const double program =
      10 * before.between_launches > before.in_launch || 10 * after.between_launches > after.in_launch
          ? share_of(after.between_launches, before.between_launches)
          : driver;
  if (!is_near(before.calls_in_a_step, after.calls_in_a_step, 1.1) ||
      !is_near(std::abs(driver - 1), std::abs(program - 1), 3))
    return std::nullopt;
  if (std::min(driver, program) < clearly && std::max(driver, program) > 1 / clearly) return std::nullopt;
  return share_of(after.in_launch + after.between_launches, before.in_launch + before.between_launches);
}

}  // namespace reporting
