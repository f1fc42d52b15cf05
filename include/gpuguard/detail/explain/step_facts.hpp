#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <gpuguard/detail/explain/claimed_time.hpp>
#include <gpuguard/detail/explain/host_state.hpp>
#include <gpuguard/detail/explain/idle_blame.hpp>
#include <gpuguard/detail/explain/steps.hpp>
#include <gpuguard/explain/explanation.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// All that the rules know of one GPU's steps. It must have some work.
class step_facts {
 public:
  step_facts(const recording& run, std::uint32_t gpu) : line(run, gpu) {}

  const timeline line;
  const new_code fresh{line};
  const found_steps steps = find_steps(line, fresh);
  /// The steady steps, or the whole span as one.
  const std::vector<time_span> windows = steps.steady.empty() ? whole_span() : steps.steady;
  const span_set steady{windows};
  const std::vector<idle_gap> gaps = find_gaps(line);

  /// `steady` in three parts, so that no instant is blamed twice.
  const span_set on_new_code = within(steady, time_on_new_code(line, gaps, fresh, windows));
  const span_set on_unfolding = within(steady.without(on_new_code), time_on_unfolded_convolutions(line));
  const span_set judged = steady.without(on_new_code).without(on_unfolding);

  const span_set computing = line.work_spans([](const timed_work& each) {
    return each.kind == work_kind::kernel && each.role != kernel_kind::collective;
  });
  const span_set communicating =
      line.work_spans([](const timed_work& each) { return each.role == kernel_kind::collective; });
  const span_set waiting = line.call_spans({call_kind::wait, call_kind::copy});
  const step_budget budget = add_up_budget();
  const idle_blame idle =
      idle_accountant(line, judged, steps.steady.size(), budget.total()).account_for(gaps);
  const host_state host = read_host_state(line, windows);

  [[nodiscard]] nanoseconds per_step(nanoseconds total) const {
    return total / static_cast<nanoseconds::rep>(windows.size());
  }
  [[nodiscard]] double per_step(std::uint64_t count) const {
    return static_cast<double>(count) / static_cast<double>(windows.size());
  }

  /// The idle time of a step for which the host was late.
  [[nodiscard]] nanoseconds host_late() const {
    nanoseconds sum{0};
    for (const cause_account& account : idle.causes) sum += account.cost;
    return per_step(sum);
  }

  /// The part of `host_late` in which the host had no core to run on.
  [[nodiscard]] nanoseconds starved() const {
    return std::min(host_late(),
                    scaled(budget.total(), std::max(host.waiting_for_core.value_or(0), host.over_quota)));
  }

  /// These two leave out what the host's state is blamed for.
  [[nodiscard]] nanoseconds idle_saving(idle_cause cause) const {
    return scaled(per_step(idle[cause].cost), 1 - share_of(starved(), host_late()));
  }
  [[nodiscard]] nanoseconds kernel_saving(nanoseconds total) const {
    return scaled(per_step(total), (1 - host.slowed.value_or(0)) * (1 - host.taken_by_others.value_or(0)));
  }

 private:
  static span_set within(const span_set& outer, const span_set& any) {
    return any.without(any.without(outer));
  }

  [[nodiscard]] std::vector<time_span> whole_span() const {
    const nanoseconds start = line.work.front().time.start;
    return {{start, line.busy.spans().empty() ? start : line.busy.spans().back().end}};
  }

  [[nodiscard]] step_budget add_up_budget() const {
    const nanoseconds compute = steady.overlap(computing);
    const nanoseconds kernels = steady.overlap(computing.with(communicating));
    const nanoseconds busy = steady.overlap(line.busy);
    return {per_step(compute), per_step(kernels - compute), per_step(busy - kernels),
            per_step(steady.total() - busy)};
  }
};

GPUGUARD_DETAIL_END_INTERNAL
