#include "report/like_work.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

#include "report/step_noise.hpp"

namespace reporting {
namespace {

using namespace gpuguard::detail;
using gpuguard::time_span;

/// One kernel, or one kind of copy, in one run.
struct kernel_use {
  /// They cover the whole recording, in order.
  std::vector<nanoseconds> starts;
  /// It runs in most steps.
  bool is_regular = false;
  double launches_in_a_step = 0;
  /// It is a share of the GPU's time in the judged steps.
  double share = 0;
  double mean_length = 0;
};

using kernel_uses = std::map<std::string, kernel_use>;

std::size_t count_within(const std::vector<nanoseconds>& starts, time_span span) {
  return static_cast<std::size_t>(std::lower_bound(starts.begin(), starts.end(), span.end) -
                                  std::lower_bound(starts.begin(), starts.end(), span.start));
}

kernel_uses kernels_of(const analysed_run& analysed) {
  kernel_uses uses;
  std::map<std::tuple<gpuguard::work_kind, gpuguard::text_id>, kernel_use*> known;
  const span_set judged(analysed.steps);
  double total = 0;
  for (gpuguard::gpu_work each : analysed.run.work) {
    if (static_cast<int>(each.gpu) != analysed.why.gpu) continue;
    // Pinning its memory makes a copy no other work.
    each.pageable = false;
    kernel_use*& use = known[{each.kind, each.name}];
    if (use == nullptr) use = &uses[name_of(analysed.run, each)];
    const auto length = static_cast<double>(each.time.length().count());
    use->starts.push_back(each.time.start);
    use->mean_length += length;
    if (!judged.holds(each.time.start)) continue;
    use->share += length;
    total += length;
  }
  const time_span loop{analysed.all_steps.front().start, analysed.all_steps.back().end};
  for (auto& [name, use] : uses) {
    std::sort(use.starts.begin(), use.starts.end());
    use.mean_length /= static_cast<double>(use.starts.size());
    use.share = total > 0 ? use.share / total : 0;
    std::size_t launches = 0;
    std::size_t steps = 0;
    if (use.share > 0) {
      for (const time_span& step : analysed.steps) {
        const std::size_t count = count_within(use.starts, step);
        launches += count;
        steps += count > 0 ? 1 : 0;
      }
    }
    use.is_regular = 4 * steps >= 3 * analysed.steps.size();
    use.launches_in_a_step = use.is_regular
                                 ? static_cast<double>(launches) / static_cast<double>(analysed.steps.size())
                                 : static_cast<double>(count_within(use.starts, loop)) /
                                       static_cast<double>(analysed.all_steps.size());
  }
  return uses;
}

/// A kernel that one run launches in each step, and the other at all.
struct shared_kernel {
  const kernel_use* before;
  const kernel_use* after;

  [[nodiscard]] bool is_regular_in_both() const { return before->is_regular && after->is_regular; }
  [[nodiscard]] double weight() const {
    return std::max(before->is_regular ? before->share : 0, after->is_regular ? after->share : 0);
  }
  /// It is the launches in a step after, over those before.
  [[nodiscard]] double ratio() const {
    constexpr double hardly_any = 1e-9;
    return std::max(after->launches_in_a_step, hardly_any) / std::max(before->launches_in_a_step, hardly_any);
  }
};

template <class Condition>
double weight_where(const std::vector<shared_kernel>& kernels, Condition holds_for) {
  double weight = 0;
  for (const shared_kernel& each : kernels) weight += holds_for(each) ? each.weight() : 0;
  return weight;
}

/// What one side's step spends on the kernels that both launch in each step.
double time_in_both(const std::vector<shared_kernel>& kernels, const kernel_use* shared_kernel::*side) {
  double time = 0;
  for (const shared_kernel& each : kernels)
    time += each.is_regular_in_both() ? (each.*side)->launches_in_a_step * (each.*side)->mean_length : 0;
  return time;
}

double median_ratio(std::vector<shared_kernel> kernels, double whole_weight) {
  std::sort(kernels.begin(), kernels.end(),
            [](const auto& a, const auto& b) { return a.ratio() < b.ratio(); });
  double weight = 0;
  for (const shared_kernel& each : kernels) {
    weight += each.weight();
    if (2 * weight >= whole_weight) return each.ratio();
  }
  return 1;
}

std::size_t count_regular(const kernel_uses& uses) {
  return static_cast<std::size_t>(
      std::count_if(uses.begin(), uses.end(), [](const auto& entry) { return entry.second.is_regular; }));
}

/// A change to a program replaces some kernels, and leaves the rest, such as the loss's and the optimizer's,
/// as often as they were. Other programs share general kernels too, but at any rate.
bool launch_alike(const std::vector<shared_kernel>& shared, std::size_t fewest_regular, double whole_weight) {
  std::size_t in_both = 0;
  std::size_t equally_often = 0;
  for (const shared_kernel& each : shared) {
    in_both += each.is_regular_in_both() ? 1 : 0;
    equally_often += each.is_regular_in_both() && is_near(each.ratio(), 1, 1.25) ? 1 : 0;
  }
  // Kernels that one run launches only now and then show that its step is a part of the other's.
  const double regular =
      weight_where(shared, [](const shared_kernel& each) { return each.is_regular_in_both(); });
  return equally_often > 0 && 2 * equally_often >= in_both && 10 * equally_often >= fewest_regular &&
         4 * regular >= whole_weight;
}

/// The share of one run's steps that is in regular kernels which the other's steps lack.
double share_missing(const kernel_uses& from, const kernel_uses& in) {
  double share = 0;
  for (const auto& [name, use] : from) {
    const auto other = in.find(name);
    if (use.is_regular && (other == in.end() || other->second.share == 0)) share += use.share;
  }
  return share;
}

/// Cuts the run with the smaller steps by the kernel that the other's step launches least often.
std::vector<time_span> cut_like(const kernel_use& in_larger, const kernel_use& in_smaller,
                                const analysed_run& smaller) {
  const auto launches = static_cast<std::size_t>(std::max(1.0, std::round(in_larger.launches_in_a_step)));
  const std::vector<nanoseconds>& starts = in_smaller.starts;
  // Start-up is left out, unless that leaves too little.
  std::size_t first = count_within(starts, {nanoseconds::min(), smaller.all_steps.front().start});
  if (first + 2 * launches >= starts.size()) first = 0;
  std::vector<time_span> steps;
  for (; first + launches < starts.size(); first += launches) {
    if (starts[first + launches] > starts[first]) steps.push_back({starts[first], starts[first + launches]});
  }
  return steps;
}

work_match as_multiple(const analysed_run& before, const analysed_run& after, double ratio,
                       const std::vector<shared_kernel>& agreeing) {
  const bool has_grown = ratio > 1;
  const auto in_larger = [has_grown](const shared_kernel& each) {
    return has_grown ? each.after : each.before;
  };
  const shared_kernel& landmark =
      *std::min_element(agreeing.begin(), agreeing.end(), [&](const auto& a, const auto& b) {
        return std::tuple(!in_larger(a)->is_regular, in_larger(a)->launches_in_a_step, -a.weight()) <
               std::tuple(!in_larger(b)->is_regular, in_larger(b)->launches_in_a_step, -b.weight());
      });
  work_match match{work_match::kind::multiple, {}, before.all_steps, after.all_steps};
  std::vector<time_span>& cut = has_grown ? match.before : match.after;
  cut = cut_like(*in_larger(landmark), has_grown ? *landmark.before : *landmark.after,
                 has_grown ? before : after);
  if (cut.empty()) return {work_match::kind::unlike, "one run's step is only a part of the other's"};
  const double times =
      static_cast<double>((has_grown ? before : after).all_steps.size()) / static_cast<double>(cut.size());
  const double factor = has_grown ? ratio : 1 / ratio;
  match.reason = cat("a step of the ", has_grown ? "later" : "earlier", " run holds the work of about ",
                     fixed(factor < 1e6 ? factor : times, factor < 10 ? 1 : 0), " steps of the other");
  return match;
}

}  // namespace

work_match match_work(const analysed_run& before, const analysed_run& after) {
  const kernel_uses earlier = kernels_of(before);
  const kernel_uses later = kernels_of(after);
  std::vector<shared_kernel> shared;
  for (const auto& [name, use] : earlier) {
    const auto other = later.find(name);
    if (other != later.end() && (use.is_regular || other->second.is_regular))
      shared.push_back({&use, &other->second});
  }
  const double whole = weight_where(shared, [](const shared_kernel&) { return true; });
  if (whole == 0) return {work_match::kind::unlike, "the two runs' steps have no kernel in common"};

  const bool is_tied = launch_alike(shared, std::min(count_regular(earlier), count_regular(later)), whole);
  const double ratio = median_ratio(shared, whole);
  std::vector<shared_kernel> agreeing;
  for (const shared_kernel& each : shared) {
    // A kernel that has become much longer does more in each launch.
    if (is_near(each.ratio(), ratio, 1.5) && is_near(each.before->mean_length, each.after->mean_length, 1.5))
      agreeing.push_back(each);
  }
  const double agreed = weight_where(agreeing, [](const shared_kernel&) { return true; });
  if (!is_tied && !is_near(ratio, 1, 1.25) && 3 * agreed >= 2 * whole && agreed >= 0.5)
    return as_multiple(before, after, ratio, agreeing);
  if (!is_tied) return {work_match::kind::unlike, "the two runs' steps launch few kernels equally often"};
  // So it is when a recording holds only validation, which has no backward pass. A tuner's trials are no
  // loss.
  const double lost = before.why.find("jit") == nullptr && share_missing(later, earlier) < 0.1
                          ? share_missing(earlier, later)
                          : 0;
  if (lost > 0.5)
    return {work_match::kind::unlike,
            "the later run's steps lack most of the earlier run's work, and have nothing in its place"};
  if (lost > 0.1 &&
      time_in_both(shared, &shared_kernel::after) > 1.1 * time_in_both(shared, &shared_kernel::before))
    return {work_match::kind::unlike,
            "the later run's steps lack some of the earlier run's work, and the rest has become slower"};
  return {};
}

}  // namespace reporting
