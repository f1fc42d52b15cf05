#pragma once

#include <chrono>
#include <cstdint>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/steps.hpp>

namespace inject {

/// Whether more of the same would change the verdict. `elapsed` is the time since the recording began.
inline bool has_steady_steps(const gpuguard::recording& run, std::chrono::nanoseconds elapsed) {
  using namespace std::chrono_literals;
  using namespace gpuguard::detail;
  if (run.work.empty()) return false;
  const timeline line(run, run.work.back().gpu);
  const found_steps steps = find_steps(line, jit_spans(line));
  if (steps.steady.empty()) return false;

  const nanoseconds covered = span_set(steps.steady).total();
  const std::size_t since = line.work.size() - line.work_before(steps.steady.back().end);
  const std::size_t within = line.work.size() - since - line.work_before(steps.steady.front().start);
  // A loop that has ended was start-up, such as the drawing of the first weights.
  if (2 * since > within) return false;
  // So are a compiler's and a tuner's own loops, unless they never end.
  const nanoseconds long_enough = steps.keeps_compiling ? 60s : 3s;
  const bool fills_the_log = run.dropped_records > 0 && 2 * within > line.work.size();
  if (fills_the_log) return elapsed >= long_enough;
  return covered >= long_enough && steps.steady.size() >= (covered > 15s ? 5U : 10U);
}

}  // namespace inject
