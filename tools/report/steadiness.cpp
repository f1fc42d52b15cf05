#include "report/steadiness.hpp"

#include <chrono>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/steps.hpp>

namespace reporting {

using namespace std::chrono_literals;
using namespace gpuguard::detail;

bool has_main_loop(const gpuguard::recording& run) {
  if (run.work.empty()) return false;
  const timeline line(run, run.work.back().gpu);
  const found_steps steps = find_steps(line, jit_spans(line));
  if (steps.steady.empty()) return false;

  const std::size_t before = line.work_before(steps.steady.front().start);
  const std::size_t since = line.work.size() - line.work_before(steps.steady.back().end);
  const std::size_t within = line.work.size() - since - before;
  // Once the oldest records are gone, the loop may have run from the start.
  const bool fills_the_log = run.dropped_records > 0 && 4 * within > line.work.size();
  const nanoseconds covered = fills_the_log ? steps.steady.back().end : span_set(steps.steady).total();
  // A loop that has ended was start-up, such as the drawing of the first weights.
  if (2 * since > within && (!fills_the_log || steps.steady.size() >= 3)) return false;
  if (steps.is_incomplete) return covered >= 120s;
  // A compiler's and a tuner's own loops are start-up too, unless they never end.
  if (steps.keeps_compiling) return covered >= 60s;
  // Nothing says that such a loop is not validation.
  if (steps.kind == gpuguard::step_kind::repetition || steps.kind == gpuguard::step_kind::uncertain)
    return covered >= 10s && (fills_the_log || steps.steady.size() >= 3);
  // Work that came first may come back, as rollouts do.
  if (covered < 3s || (within < 2 * before && covered < 15s && steps.mark.empty())) return false;
  return fills_the_log || steps.steady.size() >= (covered > 15s ? 3U : (covered > 6s ? 5U : 10U));
}

}  // namespace reporting
