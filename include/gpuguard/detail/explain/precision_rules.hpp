// Arithmetic in more bits than the GPU is fast at.

#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include <gpuguard/detail/explain/losses.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Double precision is an accident where the rest of the program does without it, or where a network is
/// trained. A simulation that is all in float64 means it.
[[nodiscard]] inline loss judge_float64(const step_facts& facts, const kernel_group& doubles,
                                        const cycle_rates& rates) {
  const framework used = facts.line.run.framework;
  const bool is_mixed = stdx::any_of(facts.judged, [&facts](const timed_work* each) {
    const std::string& name = facts.line.run.text(each->name);
    // CuPy names a kernel after all of its types, and calls a Python number "float".
    if (starts_with(name, "cupy_")) return contains_any(name, {"float32", "float16"});
    // Its arrays say more than a number that it is given, or a word in its name.
    if (contains_any(name, {"double*", "double const*"})) return false;
    return each->traits.type && each->traits.type != arithmetic::float64 &&
           each->time.length() > std::chrono::microseconds(10);
  });
  // XLA's own kernels have no types in their names.
  if (!is_mixed && used != framework::jax && !facts.line.run.program.has_optimizer) return {};
  // Only JAX takes to TF32 without being told.
  const double rate =
      std::max(rates[arithmetic::float32], used == framework::jax ? rates[arithmetic::tf32] : 0);
  const auto in_float32 = [left = rates[arithmetic::float64] / rate](const timed_work& each,
                                                                     nanoseconds length) {
    return each.traits.type == arithmetic::float64
               ? shortened_to(length, is_matrix(each.traits.kind) ? left : 0.5)
               : length;
  };
  return {with_lengths(facts, in_float32),
          "a part of the work is done in float64",
          group_text(facts, doubles),
          doubles.places,
          {seen::to_float32}};
}

/// The program has chosen 16 bits, and keeps the rest in float32 on purpose.
inline bool is_mostly_half(const step_facts& facts) {
  const kernel_group matrices =
      kernels_where(facts, [](const timed_work& each) { return is_matrix(each.traits.kind); });
  // Tensor cores do several times the work in the same time.
  return matrices.share_where([](const timed_work& each) { return each.traits.type == arithmetic::half; }) >
         0.1;
}

/// Products and convolutions of float32, as they would run in `target`.
inline std::function<void(what_if&)> with_products_in(const step_facts& facts, const cycle_rates& rates,
                                                      arithmetic target) {
  const bool is_half = target == arithmetic::half;
  const framework used = facts.line.run.framework;
  const auto faster = [&facts, rates, target, is_half, used](const timed_work& each, nanoseconds length) {
    // Tensor cores stay further from their peak than plain arithmetic does.
    constexpr double shortfall = 1.1;
    // Autocast keeps much of the other work in float32, and adds casts.
    if (!is_matrix(each.traits.kind))
      return is_half && used == framework::jax && each.kind == work_kind::kernel &&
                     !each.is(kernel_kind::collective)
                 ? shortened_to(length, 0.6)
                 : length;
    if (facts.attention.is_fallback(each) || !each.traits.type || each.traits.type == arithmetic::float64)
      return length;
    const arithmetic now = each.traits.lacks_tensor_cores ? arithmetic::float32 : *each.traits.type;
    return each.traits.type < arithmetic::half && now < target
               ? shortened_to(length, shortfall * rates[now] / rates[target])
               : length;
  };
  // Autocast launches a cast for each weight and for its gradient, unless a compiler has merged them.
  const bool casts = is_half && used == framework::pytorch &&
                     !signs_of_program(facts).has_any({seen::compiled, seen::graphs});
  return both(with_lengths(facts, faster), [casts](what_if& change) {
    if (casts) change[host_use::launching] *= 1.3;
  });
}

/// TF32 is one line and costs the host nothing, so PyTorch is told to use 16 bits only where they gain more.
inline arithmetic best_precision(const step_facts& facts, const cycle_rates& rates,
                                 const kernel_group& slow) {
  const bool has_tf32 = rates[arithmetic::tf32] > 1.5 * rates[arithmetic::float32];
  // cuDNN may use TF32 by default, and has not.
  if (!has_tf32 ||
      slow.share_where([](const timed_work& each) { return each.is(kernel_kind::convolution); }) > 0.5)
    return arithmetic::half;
  if (facts.line.run.framework != framework::pytorch || is_mostly_half(facts)) return arithmetic::tf32;
  const auto step_in = [&](arithmetic target) {
    what_if change = facts.unrecorded();
    with_products_in(facts, rates, target)(change);
    return facts.step_if(change);
  };
  return share_of(step_in(arithmetic::half), step_in(arithmetic::tf32)) < 0.95 ? arithmetic::half
                                                                               : arithmetic::tf32;
}

/// Tensor cores multiply matrices several times as fast, in fewer bits.
[[nodiscard]] inline std::optional<loss> judge_precision(const step_facts& facts) {
  const auto is_float32 = [&facts](const timed_work& each) {
    return is_matrix(each.traits.kind) && !facts.attention.is_fallback(each) &&
           (each.traits.type == arithmetic::tf32 ||
            (each.traits.lacks_tensor_cores && each.traits.type != arithmetic::half));
  };
  const kernel_group all = kernels_where(facts, is_float32);
  const kernel_group slow = kernels_where(
      facts, [&](const timed_work& each) { return is_float32(each) && each.traits.lacks_tensor_cores; });
  const kernel_group doubles =
      kernels_where(facts, [](const timed_work& each) { return each.traits.type == arithmetic::float64; });
  if (all.calls + doubles.calls == 0) return loss{};
  const device_snapshot* card = facts.line.card();
  if (card == nullptr || !card->capability) return std::nullopt;
  if (card->capability->major < 7) return loss{};
  // A later GPU is taken to gain as little as any since Ampere.
  const cycle_rates rates = facts.peaks.rates.value_or(cycle_rates{{4, 256, 256, 512, 0}});
  if (doubles.time > slow.time) return judge_float64(facts, doubles, rates);
  if (rates[arithmetic::half] == 0) return loss{};

  const bool is_on_tensor_cores = 10 * slow.time < facts.steady.total() && 2 * slow.time < all.time;
  const arithmetic target = is_on_tensor_cores ? arithmetic::half : best_precision(facts, rates, slow);
  if (target == arithmetic::half && is_mostly_half(facts)) return loss{};
  const kernel_group& shown = is_on_tensor_cores ? all : slow;
  loss found{with_products_in(facts, rates, target),
             is_on_tensor_cores ? "matrix work runs in TF32, and not in 16 bits"
                                : "matrix work runs without the GPU's tensor cores",
             group_text(facts, shown),
             shown.places,
             {target == arithmetic::half ? seen::to_half : seen::to_tf32}};
  found.figures[0] = card->capability->major < 8 ? "float16" : "bfloat16";
  found.is_trade_off = is_on_tensor_cores;
  return found;
}

GPUGUARD_DETAIL_END_INTERNAL
