#pragma once

#include <optional>
#include <string>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Compiling, loading and tuning pay only if their result is used again.
[[nodiscard]] inline std::optional<loss> judge_jit(const step_facts& facts) {
  std::uint64_t steps_affected = 0;
  for (const time_span& step : facts.windows) steps_affected += facts.fresh.shows_in(step) ? 1 : 0;
  const bool tunes = 2 * facts.on_new_code.overlap(facts.fresh.tuning) > facts.on_new_code.total();
  constexpr fixes for_compiling{
      "load or compile each kernel once, before the loop, and keep it",
      "pad or bucket the inputs to a few shapes, or use torch.compile(dynamic=True); TORCH_LOGS=recompiles "
      "says what changed",
      "pad or bucket the inputs to a few shapes, and call jax.jit once, outside the loop; jax_log_compiles "
      "says what changed",
      "make each kernel once, outside the loop, and pass what changes as an argument, not in its source"};
  constexpr fixes for_tuning{
      "pad or bucket the inputs to a few shapes, or pick algorithms by heuristic",
      "pad or bucket the inputs to a few shapes, or set torch.backends.cudnn.benchmark = False",
      for_compiling.jax, "pad or bucket the inputs to a few shapes"};
  const char* what = tunes ? "tuning" : "compiling or loading kernels";
  return loss{facts.per_step(facts.on_new_code.total()), cat(what, " goes on after the first steps"),
              cat(tunes ? "kernels are timed against each other" : "new code is loaded", " in ",
                  steps_affected, " of ", counted(facts.windows.size(), "step")),
              (tunes ? for_tuning : for_compiling).in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
