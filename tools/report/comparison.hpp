#pragma once

// Compares two runs. It reads nothing but its arguments.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>

#include "report/analysed_run.hpp"
#include "report/step_noise.hpp"

namespace reporting {

/// This is how one `time_use` has changed.
struct moved_time {
  std::string kind;
  std::string subject;
  std::chrono::nanoseconds before{0};
  std::chrono::nanoseconds after{0};

  [[nodiscard]] std::chrono::nanoseconds delta() const { return after - before; }
};

struct moved_memory {
  std::string what;
  std::uint64_t before = 0;
  std::uint64_t after = 0;
};

struct host_difference {
  std::string what;
  std::string before;
  std::string after;
};

struct comparison {
  const analysed_run& before;
  const analysed_run& after;
  /// A share of the step. Without it, nothing fails.
  std::optional<double> max_regression;
  /// One is for the usual steps, and one for all. Both are for the same amount of work.
  step_change median = {};
  step_change mean = {};
  /// It is set where one host is clearly slower, to the later one's time for the same code over the earlier
  /// one's.
  std::optional<double> host_slowness = {};
  /// Its check is `regression`.
  gpuguard::finding verdict = {};
  /// Largest first.
  std::vector<moved_time> changes = {};
  /// The same by the lines of the user's code, with their GPU time and idle time. It is empty unless both
  /// runs have lines.
  std::vector<moved_time> lines = {};
  std::vector<host_difference> differences = {};
  /// What one of the files does not say of its host.
  std::vector<std::string> not_compared = {};

  /// How many of those changes come to half a percent of the step.
  [[nodiscard]] std::size_t notable(const std::vector<moved_time>& moved) const {
    std::size_t count = 0;
    while (count < moved.size() && 200 * std::chrono::abs(moved[count].delta()) >= before.why.step) ++count;
    return count;
  }

  /// With a limit, a verdict that cannot tell does not pass.
  [[nodiscard]] bool ok() const { return !max_regression || verdict.status == gpuguard::status::pass; }
};

/// The peak, and then each kind of holder that has moved by a hundredth of it. It is empty unless both runs
/// have memory.
std::vector<moved_memory> memory_changes(const comparison& result);

/// Both runs must have GPU work that takes some time.
comparison compare(const analysed_run& before, const analysed_run& after,
                   std::optional<double> max_regression);

}  // namespace reporting
