// The kernels that keep a GPU busy for longer than their work needs.

#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/chains.hpp>
#include <gpuguard/detail/explain/losses.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Old recordings and traces lack some of a GPU's figures. These are about the least of its generation, which
/// understates every loss.
inline gpu_peaks least_peaks(const step_facts& facts) {
  gpu_peaks peaks = facts.peaks;
  const device_snapshot* card = facts.line.card();
  const int capability =
      card != nullptr && card->capability && !contains(card->name, "MIG") ? card->capability->number() : 0;
  const bool is_large = capability == 70 || capability == 80 || (capability >= 90 && capability < 110);
  if (peaks.processors <= 0) peaks.processors = is_large ? 78 : 14;
  if (peaks.bytes_per_second <= 0)
    peaks.bytes_per_second = is_large ? (capability >= 90 ? 2e12 : 9e11) : 2e11;
  return peaks;
}

inline nanoseconds time_for_bytes(double bytes, const gpu_peaks& peaks) {
  constexpr double longest = 1e15;
  return nanoseconds(static_cast<nanoseconds::rep>(std::min(1e9 * bytes / peaks.bytes_per_second, longest)));
}

/// The operator and the shapes that take most of a group's time; empty if none are known.
inline std::string shapes_text(const step_facts& facts, const kernel_group& group) {
  std::map<const operation*, nanoseconds> times;
  for (const timed_work* each : group.work) times[facts.costs[*each].of] += each->time.length();
  times.erase(nullptr);
  std::pair<nanoseconds, std::string> most;
  for (const auto& [called, time] : times)
    most = std::max(most, {time, cat(called->name, " of ", called->shapes)});
  return most.second.empty() ? "" : "; most is " + most.second;
}

/// Kernels that are gone need not be launched.
inline std::function<void(what_if&)> with_fewer_launches(const step_facts& facts, std::uint64_t gone) {
  const auto kernels = std::count_if(facts.judged.begin(), facts.judged.end(),
                                     [](const timed_work* each) { return each->kind == work_kind::kernel; });
  const double left = 1 - static_cast<double>(gone) / std::max(static_cast<double>(kernels), 1.0);
  return [left](what_if& change) { change[host_use::launching] *= std::max(left, 0.0); };
}

/// A fused kernel makes the same products, but never writes the scores to memory.
[[nodiscard]] inline std::optional<loss> judge_attention(const step_facts& facts) {
  const kernel_group parts =
      kernels_where(facts, [&facts](const timed_work& each) { return facts.attention.holds(each); });
  if (parts.calls == 0) return loss{};
  const auto fused = [&facts](const timed_work& each, nanoseconds length) {
    if (!facts.attention.holds(each)) return length;
    // Without tensor cores it was the arithmetic, and not the memory, that the products waited for.
    return each.is(kernel_kind::product) ? shortened_to(length, each.traits.lacks_tensor_cores ? 0.75 : 0.6)
                                         : nanoseconds(0);
  };
  std::string scores;
  for (const timed_work* each : parts.work) {
    const operation* called = facts.costs[*each].of;
    if (scores.empty() && called != nullptr && each->is(kernel_kind::softmax)) scores = called->shapes;
  }
  const auto is_mostly_in = [&](library_part part) {
    return parts.share_where(
               [&](const timed_work& each) { return facts.libraries.is_in(each.place, part); }) > 0.5;
  };
  const bool is_fallback =
      parts.share_where([&facts](const timed_work& each) { return facts.attention.is_fallback(each); }) > 0.5;
  loss found{both(with_lengths(facts, fused), with_fewer_launches(facts, parts.calls * 3 / 4)),
             is_fallback ? "scaled_dot_product_attention has fallen back to unfused attention"
                         : "attention runs unfused",
             cat("it writes its scores", scores.empty() ? "" : " of " + scores.substr(0, scores.find(", ")),
                 " to memory, in ", fixed(facts.per_step(parts.calls), 0), " kernels a step that take ",
                 duration_text(facts.per_step(parts.time))),
             parts.places};
  found.signs.set(seen::sdpa_fallback, is_fallback);
  found.signs.set(seen::eager_attention, is_mostly_in(library_part::eager_attention));
  found.signs.set(seen::returns_weights, is_mostly_in(library_part::multi_head_attention));
  return found;
}

/// The size that is a row's length in most of the misaligned products; 0 if their shapes do not show one.
inline std::uint64_t odd_size_in(const step_facts& facts, const kernel_group& products) {
  std::map<std::uint64_t, nanoseconds> times;
  for (const timed_work* each : products.work) {
    const operation* called = facts.costs[*each].of;
    for (std::size_t i = 0; i < 2 && called != nullptr && is_product(called->name); ++i) {
      const operand& factor = (*called)[called->first_factor() + i];
      const auto size = static_cast<std::uint64_t>(factor.from_end(0));
      if (factor.type != nullptr && size * static_cast<std::uint64_t>(factor.type->bytes) % 16 != 0)
        times[size] += each->time.length();
    }
  }
  const auto most = std::max_element(times.begin(), times.end(),
                                     [](const auto& a, const auto& b) { return a.second < b.second; });
  return most != times.end() ? most->first : 0;
}

/// The fast kernels load 16 bytes at a time. From Hopper on, other rows also get an older generation's
/// kernels.
[[nodiscard]] inline std::optional<loss> judge_alignment(const step_facts& facts) {
  const device_snapshot* card = facts.line.card();
  const int generation = card != nullptr && card->capability ? card->capability->major : 0;
  const auto is_misaligned = [&facts,
                              has_tensor_cores = facts.peaks.rates && (*facts.peaks.rates)[arithmetic::half] >
                                                                          0](const timed_work& each) {
    // Before Ampere, such a product of 16 bits does without tensor cores.
    return each.is(kernel_kind::product) && !facts.attention.holds(each) &&
           (each.traits.aligned_bytes < 16 ||
            (has_tensor_cores && each.traits.lacks_tensor_cores && each.traits.type == arithmetic::half));
  };
  const kernel_group products = kernels_where(facts, is_misaligned);
  if (products.calls == 0) return loss{};
  const auto aligned = [&facts, is_misaligned, generation, peaks = least_peaks(facts)](const timed_work& each,
                                                                                       nanoseconds length) {
    if (!is_misaligned(each)) return length;
    const double bytes = each.traits.lacks_tensor_cores ? 2 : each.traits.aligned_bytes;
    // Each doubling of the loads' width gains about half as much again.
    const double left = std::pow(bytes / 16, generation == 9 || generation == 10 ? 0.78 : 0.5);
    return std::min(length, std::max(shortened_to(length, left),
                                     scaled(time_for_bytes(facts.costs[each].bytes, peaks), 1.5)));
  };
  const std::uint64_t size = odd_size_in(facts, products);
  loss found{with_lengths(facts, aligned),
             cat(size > 0 ? cat("a size of ", size) : "an odd size", " keeps products off the fast kernels"),
             group_text(facts, products) + shapes_text(facts, products), products.places};
  const std::uint64_t multiple = size < 256 ? 8 : 64;
  found.figures = {cat(size), cat((size + multiple - 1) / multiple * multiple)};
  found.signs.set(seen::odd_size, size > 0);
  found.signs.set(seen::odd_vocabulary, size > 0 && products.share_where([&facts](const timed_work& each) {
    const stack_node& node = facts.line.stacks[each.place];
    return ends_with(facts.line.stacks[node.module].name, ".lm_head") &&
           starts_with(facts.line.stacks[node.through].file, "transformers/");
  }) > 0.5);
  return found;
}

/// Each kernel of a chain reads from memory what the one before has just written.
[[nodiscard]] inline std::optional<loss> judge_fusion(const step_facts& facts) {
  const auto chains = std::make_shared<const kernel_chains>(facts);
  const auto left_of = [&facts, chains, is_fused = has_fused_optimizer(facts)](const timed_work& each) {
    return chains->left_of(each) * (is_fused ? 1 : left_when_fused(facts, each));
  };
  const kernel_group spared = kernels_where(facts, [&](const timed_work& each) { return left_of(each) < 1; });
  // Where the GPU has time to spare, it is the launches that cost, and `launch_bound` says so.
  if (spared.calls == 0 || 20 * spared.time < facts.steady.total() ||
      2 * facts.budget.idle > facts.budget.total())
    return loss{};
  const double in_optimizer =
      spared.share_where([](const timed_work& each) { return each.phase == phase::optimizer; });
  std::string evidence;
  if (in_optimizer < 0.9)
    evidence = cat("elementwise kernels and casts that could be a part of their neighbours take ",
                   duration_text(facts.per_step(scaled(spared.time, 1 - in_optimizer))));
  if (in_optimizer > 0.1)
    append_item(
        evidence,
        cat("the optimizer's passes take ", duration_text(facts.per_step(scaled(spared.time, in_optimizer)))),
        "; ");
  const auto merged = [left_of](const timed_work& each, nanoseconds length) {
    return scaled(length, left_of(each));
  };
  loss found{both(with_lengths(facts, merged), with_fewer_launches(facts, spared.calls)),
             "kernels that could be one each make their own pass over memory",
             evidence,
             spared.places,
             {seen::mostly_chains, seen::unjitted}};
  const auto share_in = [&](bool (*is_in)(const step_facts&, stack_id)) {
    return spared.share_where(
        [&](const timed_work& each) { return each.phase != phase::optimizer && is_in(facts, each.place); });
  };
  found.signs.set(seen::in_optimizer, in_optimizer > 0.15);
  found.signs.set(seen::in_model, share_in(is_in_model) > 0.25);
  found.signs.set(seen::in_loose_code, share_in(is_loose_code) > 0.25);
  return found;
}

/// A block runs on one SM, so a kernel with few blocks leaves the other SMs idle. It is 1 for any other work.
class gpu_fill {
 public:
  explicit gpu_fill(const step_facts& facts) : facts_(facts), processors_(least_peaks(facts).processors) {
    std::vector<time_span> shared;
    nanoseconds busy_until = nanoseconds::min();
    for (const timed_work& each : facts.line.work) {
      if (each.kind != work_kind::kernel || each.is_resident) continue;
      if (each.time.start < busy_until)
        shared.push_back({each.time.start, std::min(each.time.end, busy_until)});
      busy_until = std::max(busy_until, each.time.end);
    }
    shared_ = span_set(std::move(shared));
  }

  /// A kernel that has others beside it leaves them the room.
  double operator()(const timed_work& each) const {
    const double fill = static_cast<double>(each.shape.blocks) / processors_;
    const bool counts = fill > 0 && fill < 0.5 && each.phase != phase::optimizer &&
                        !each.is(kernel_kind::collective) && !each.is_resident &&
                        2 * shared_.overlap(each.time) < each.time.length() && !facts_.attention.holds(each);
    return counts ? fill : 1;
  }

 private:
  const step_facts& facts_;
  int processors_;
  span_set shared_{std::vector<time_span>()};
};

[[nodiscard]] inline std::optional<loss> judge_underfilled(const step_facts& facts) {
  if (!stdx::any_of(facts.judged, [](const timed_work* each) { return each->shape.blocks > 0; }))
    return std::nullopt;
  const gpu_peaks peaks = least_peaks(facts);
  const auto fill = std::make_shared<const gpu_fill>(facts);
  const auto spread = [&facts, fill, peaks](const timed_work& each, nanoseconds length) {
    const double share = (*fill)(each);
    return share == 1 ? length
                      : std::min(length, std::max(shortened_to(length, share),
                                                  2 * time_for_bytes(facts.costs[each].bytes, peaks)));
  };
  const kernel_group slow = kernels_where(facts, [&](const timed_work& each) {
    return 2 * spread(each, each.time.length()) < each.time.length();
  });
  const kernel_group small =
      kernels_where(facts, [&fill](const timed_work& each) { return (*fill)(each) < 1; });
  // Kernels that are too short to gain from more blocks could still do more work in the same time.
  const bool is_whole_step = 10 * slow.time < facts.steady.total() && 2 * small.time > facts.steady.total();
  const kernel_group& group = is_whole_step ? small : slow;
  if (group.calls == 0) return loss{};
  double mean_fill = 0;
  for (const timed_work* each : group.work)
    mean_fill += (*fill)(*each) * share_of(each->time.length(), group.time);
  const auto batched = [fill](const timed_work& each, nanoseconds length) {
    return scaled(length, (*fill)(each));
  };
  loss found{is_whole_step ? with_lengths(facts, batched) : with_lengths(facts, spread),
             is_whole_step ? "the step's kernels are too small to fill the GPU"
                           : "a kernel leaves most of the GPU empty",
             cat(group_text(facts, group), "; they have about ", fixed(mean_fill * peaks.processors, 0),
                 " blocks", facts.peaks.processors > 0 ? cat(" for ", peaks.processors, " SMs") : "",
                 shapes_text(facts, group)),
             group.places};
  found.is_trade_off = is_whole_step;
  found.figures = {fixed(std::floor(1 / std::max(mean_fill, 1e-3)), 0), cat(4 * peaks.processors)};
  found.signs.set(seen::in_matrix_kernels, is_whole_step || group.share_where([](const timed_work& each) {
    return is_matrix(each.traits.kind) || each.is(kernel_kind::attention) ||
           each.is(kernel_kind::light_product);
  }) > 0.5);
  // CuPy needs the whole grid to wait for a reduction that other work follows.
  found.signs.set(seen::fused_reduction, group.share_where([&facts](const timed_work& each) {
    return each.launch != nullptr && contains(facts.line.run.text(each.launch->name), "Cooperative");
  }) > 0.5);
  return found;
}

inline bool is_indexing_backward(const step_facts& facts, const timed_work& each) {
  return each.is(kernel_kind::scatter) && contains(facts.line.run.text(each.name), "indexing_backward");
}

/// An operator that visits each element once cannot need many times as long as its bytes take.
[[nodiscard]] inline std::optional<loss> judge_slow_operator(const step_facts& facts) {
  // Another process's turns stretch any kernel.
  if (facts.host.taken_by_others > 0.1) return std::nullopt;
  const gpu_peaks peaks = least_peaks(facts);
  nanoseconds longest_indexing{0};
  for (const timed_work* each : facts.judged) {
    if (each->is(kernel_kind::gather) &&
        contains_any(facts.line.run.text(each->name), {"index_elementwise", "vectorized_gather"}))
      longest_indexing = std::max(longest_indexing, each->time.length());
  }
  // It is 0 where nothing tells.
  const auto least_time = [&facts, peaks, longest_indexing](const timed_work& each) {
    const bool is_scatter = each.is(kernel_kind::scatter);
    if ((!is_scatter && !is_one_pass(each.traits.kind)) || each.traits.type == arithmetic::float64)
      return nanoseconds(0);
    if (const double bytes = facts.costs[each].bytes; bytes > 0 || !is_scatter)
      return time_for_bytes(bytes, peaks);
    // A grid of many waves has a thread for every few elements.
    constexpr double bytes_per_thread = 64;
    if (each.shape.blocks > 16U * static_cast<unsigned>(peaks.processors))
      return time_for_bytes(bytes_per_thread * each.shape.blocks * each.shape.threads, peaks);
    // The backward pass of an indexing moves the bytes that the indexing did.
    return is_indexing_backward(facts, each) ? longest_indexing : nanoseconds(0);
  };
  const auto is_long = [&facts, least_time,
                        fill = std::make_shared<const gpu_fill>(facts)](const timed_work& each) {
    if (each.time.length() < std::chrono::microseconds(50)) return false;
    const nanoseconds least = least_time(each);
    return least.count() > 0 && each.time.length() > 10 * least && !facts.attention.holds(each) &&
           ((*fill)(each) == 1 || each.is(kernel_kind::scatter));
  };
  // A kernel that is long in only a few steps was interrupted.
  std::map<std::pair<stack_id, text_id>, std::size_t> times_long;
  for (const timed_work* each : facts.judged) {
    if (is_long(*each)) ++times_long[{each->stack, each->name}];
  }
  const auto is_slow = [is_long, times_long, steps = facts.windows.size()](const timed_work& each) {
    const auto known = times_long.find({each.stack, each.name});
    return known != times_long.end() && 4 * known->second > 3 * steps && is_long(each);
  };
  const kernel_group slow = kernels_where(facts, is_slow);
  if (slow.calls == 0) return loss{};
  nanoseconds least{0};
  for (const timed_work* each : slow.work) least += least_time(*each);
  const auto usual = [is_slow, least_time](const timed_work& each, nanoseconds length) {
    return is_slow(each) ? std::min(length, std::max(shortened_to(length, 0), 3 * least_time(each))) : length;
  };
  loss found{
      with_lengths(facts, usual),
      cat("an operator takes ", fixed(share_of(slow.time, least), 0), " times as long as its bytes allow"),
      group_text(facts, slow) + shapes_text(facts, slow), slow.places};
  found.signs.set(seen::indexing_backward, slow.share_where([&facts](const timed_work& each) {
    return is_indexing_backward(facts, each);
  }) > 0.5);
  found.signs.set(seen::atomics, slow.share_where([](const timed_work& each) {
    return each.is(kernel_kind::scatter);
  }) > 0.5);
  return found;
}

GPUGUARD_DETAIL_END_INTERNAL
