#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/preflight/finding.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A mean step. Each instant counts once: as compute, else communication, else copy, else idle.
struct step_budget {
  std::chrono::nanoseconds compute{0};
  std::chrono::nanoseconds communication{0};
  std::chrono::nanoseconds copy{0};
  std::chrono::nanoseconds idle{0};

  [[nodiscard]] constexpr std::chrono::nanoseconds total() const noexcept {
    return compute + communication + copy + idle;
  }
};

/// It warns from a tenth of the step.
struct step_finding : finding {
  /// An estimate of what the fix would gain in each step.
  std::chrono::nanoseconds saving{0};
};

/// Over all the steps that were judged.
struct kernel_total {
  std::string name;
  std::uint64_t calls = 0;
  std::chrono::nanoseconds time{0};
};

/// Over all the steps that were judged, with the scopes inside it.
struct scope_total {
  std::string name;
  /// How many scopes lie round it.
  int depth = 0;
  std::uint64_t calls = 0;
  /// Of the kernels that were launched in it.
  std::chrono::nanoseconds kernel_time{0};
  /// Of its kernels, copies and fills together.
  std::chrono::nanoseconds gpu_time{0};
  /// How long the GPU stood idle before its work.
  std::chrono::nanoseconds idle{0};
};

struct start_up_cost {
  /// "context", "compiling", "module loading", "tuning", "allocation", "GPU work" or "host".
  std::string what;
  std::chrono::nanoseconds time{0};
};

struct explanation {
  std::string host;
  std::optional<int> rank;
  /// Empty if no GPU work was recorded. The one finding, `recording`, then says why.
  std::optional<int> gpu;
  std::string gpu_name;
  /// 0 if nothing repeats: the whole span then counts as one step.
  std::uint64_t steps = 0;
  /// The median.
  std::chrono::nanoseconds step{0};
  step_budget budget;
  /// Largest saving first.
  std::vector<step_finding> findings;
  /// Longest first.
  std::vector<kernel_total> kernels;
  /// Each is followed by those inside it.
  std::vector<scope_total> scopes;
  /// What came before the steady steps.
  std::vector<start_up_cost> start_up;
  /// An estimate of what recording added to each step. No finding is blamed for it.
  std::chrono::nanoseconds own_cost{0};
  std::uint64_t lost_records = 0;
  /// The checks that the recording holds no readings for.
  std::vector<std::string> not_measured;
  /// How the steps were found, and what was left out.
  std::vector<std::string> notes;
  /// The other GPUs and ranks.
  std::vector<explanation> others;

  /// The share of the step that is not idle.
  [[nodiscard]] double gpu_busy() const noexcept {
    const auto whole = static_cast<double>(budget.total().count());
    return whole > 0 ? 1 - static_cast<double>(budget.idle.count()) / whole : 0;
  }

  /// Null if that check found nothing.
  [[nodiscard]] const step_finding* find(std::string_view check) const noexcept {
    for (const step_finding& each : findings) {
      if (each.check == check) return &each;
    }
    return nullptr;
  }

  /// True if nothing failed, here or in `others`. Only strictness makes a finding fail.
  [[nodiscard]] bool ok() const noexcept {
    bool none_failed = true;
    for (const step_finding& each : findings) none_failed = none_failed && each.status != status::fail;
    for (const explanation& other : others) none_failed = none_failed && other.ok();
    return none_failed;
  }
};

GPUGUARD_DETAIL_END_INTERFACE
