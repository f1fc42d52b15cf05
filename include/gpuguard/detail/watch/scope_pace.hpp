// Follows the timers' scopes, to tell when the program's steps have become slower.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/checks/pace_rules.hpp>
#include <gpuguard/detail/timing/thread_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A scope's totals, over all threads. The time and the work are of the passes that were measured.
struct scope_sums {
  double passes = 0;
  double measured = 0;
  double time = 0;
  /// Its items, else its FLOPs, else its bytes.
  double work = 0;
  int depth = 0;

  [[nodiscard]] scope_sums since(const scope_sums& then) const {
    return {passes - then.passes, measured - then.measured, time - then.time, work - then.work, depth};
  }
  [[nodiscard]] double whole_time() const { return measured > 0 ? time * passes / measured : 0; }
};

/// The key is the scope's path.
using sums_by_scope = std::map<std::string, scope_sums>;

/// It makes no CUDA call.
__attribute__((cold)) inline sums_by_scope read_scope_sums() {
  sums_by_scope all;
  for (thread_log* log : registry().logs()) {
    const std::lock_guard lock(log->mutex);
    std::vector<std::string> paths;
    for (const scope_node& node : log->nodes) {
      paths.push_back(node.parent != nullptr ? cat(paths[node.parent->position], "/", node.site->name)
                                             : node.site->name);
      const measurement& later = node.statistics.later;
      scope_sums& sums = all[paths.back()];
      sums.measured += static_cast<double>(node.statistics.spread.count());
      sums.passes += static_cast<double>(node.statistics.spread.count() + node.sampled_out.get());
      sums.time += static_cast<double>(later.time.count());
      sums.work += later.items > 0 ? static_cast<double>(later.items)
                                   : (later.flops > 0 ? later.flops : static_cast<double>(later.bytes));
      sums.depth = node.depth;
    }
  }
  return all;
}

/// The step is the time from one pass to the next of the scope that took most time at first, so whatever lies
/// between two passes counts too.
class scope_pace {
 public:
  [[nodiscard]] const finding& latest() const { return latest_; }

  /// Returns whether the verdict is news.
  __attribute__((cold)) bool update(sums_by_scope sums, std::chrono::nanoseconds now) {
    sums_by_scope added;
    for (const auto& [path, each] : sums) added[path] = each.since(before_[path]);
    const std::string step = !step_.empty() ? step_ : longest_scope(added);
    if (step.empty()) return false;
    const double passes = added[step].passes;
    const pace_sample sample{began_, now, now - began_, static_cast<std::uint64_t>(std::max(passes, 0.0))};
    // The timings may have been reset, and the time before the first pass is start-up.
    const bool starts_anew = passes < 0 || before_[step].passes == 0 || (passes == 0 && is_pause(now));
    if (!starts_anew && !is_long_enough(sample)) return false;
    before_ = std::move(sums);
    began_ = now;
    if (starts_anew) return false;
    step_ = step;
    for (auto& entry : added) entry.second.passes /= passes;
    history_.add(sample);
    if (history_.samples().size() <= 2) first_ = added;
    return judge(added);
  }

 private:
  /// One that comes rarely, as an epoch does, is no step.
  static std::string longest_scope(const sums_by_scope& added) {
    const std::pair<const std::string, scope_sums>* longest = nullptr;
    for (const auto& each : added) {
      if (each.second.passes >= 3 &&
          (longest == nullptr || each.second.whole_time() > longest->second.whole_time()))
        longest = &each;
    }
    return longest != nullptr ? longest->first : "";
  }

  [[nodiscard]] bool is_pause(std::chrono::nanoseconds now) const {
    return !history_.samples().empty() && now - began_ > 10 * step_of(history_.samples().back());
  }

  bool judge(const sums_by_scope& later) {
    const std::optional<pace_change> change = history_.slowdown();
    if (change && change->after >= told_ + told_ / 2) {
      told_ = change->after;
      latest_ = explain_change(*change, later);
      return latest_.status == status::warn;
    }
    if (!history_.knows_usual() || (told_.count() > 0 && !history_.is_as_usual())) return false;
    told_ = {};
    const finding steady = verdict(status::pass, cat("a pass of scope '", step_, "' comes every ",
                                                     duration_text(step_of(history_.samples().back()))));
    return std::exchange(latest_, steady).status == status::warn;
  }

  /// Of the scopes that have half of the growth, the innermost is named.
  finding explain_change(const pace_change& change, const sums_by_scope& later) {
    const auto growth = static_cast<double>((change.after - change.before).count());
    const auto text = [](double time) {
      return duration_text(std::chrono::nanoseconds(static_cast<std::int64_t>(time)));
    };
    const auto mean_work = [](const scope_sums& each) {
      return each.measured > 0 ? each.work / each.measured : 0;
    };
    std::string cause = "the added time lies outside the scopes, or is spread over them";
    int depth = -1;
    for (const auto& [path, now] : later) {
      const scope_sums& then = first_[path];
      if (2 * (now.whole_time() - then.whole_time()) < growth) continue;
      const double work = mean_work(then) > 0 ? mean_work(now) / mean_work(then) : 1;
      if (does_work_explain(work, now.whole_time() / then.whole_time())) {
        return verdict(status::pass, cat(pace_change_text(change), ": scope '", path, "' has ",
                                         fixed(work, 2), "x the work"));
      }
      if (now.depth <= depth) continue;
      depth = now.depth;
      cause = cat("scope '", path, "' has gone from ", text(then.whole_time()), " to ",
                  text(now.whole_time()), " a step");
    }
    return verdict(status::warn, cat(pace_change_text(change), ": ", cause),
                   cat("a step runs from one pass of scope '", step_, "' to the next"),
                   "`gpuguard run` names the line or the kernel; if the work itself has grown, give the "
                   "scope its items");
  }

  std::string step_;
  sums_by_scope before_;
  std::chrono::nanoseconds began_{0};
  /// Its passes are those of one step.
  sums_by_scope first_;
  pace_history history_;
  std::chrono::nanoseconds told_{0};
  finding latest_ = verdict(status::skipped, "too few passes of a timer's scope have been seen");
};

GPUGUARD_DETAIL_END_INTERNAL
