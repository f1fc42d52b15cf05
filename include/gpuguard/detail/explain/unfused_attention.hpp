// Finds the kernels of attention that writes its scores to memory: a product, a softmax and a product.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/work_costs.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Each stream's kernels and its copies on the GPU, in their order.
inline std::map<std::uint32_t, std::vector<const timed_work*>> work_by_stream(const timeline& line) {
  std::map<std::uint32_t, std::vector<const timed_work*>> streams;
  for (const timed_work& each : line.work) {
    if (each.kind == work_kind::kernel || each.kind == work_kind::device_copy)
      streams[each.stream].push_back(&each);
  }
  return streams;
}

class unfused_attention {
 public:
  unfused_attention(const timeline& line, const work_costs& costs, const span_set& steps,
                    std::size_t step_count)
      : line_(line), costs_(costs), is_part_(line.work.size()) {
    std::size_t found = 0;
    for (const auto& entry : work_by_stream(line)) found += mark_in(entry.second, steps);
    // A classifier's softmax lies between two products too, but only once in a step.
    if (2 * found < 3 * step_count && !has_shapes_) is_part_.assign(is_part_.size(), false);
    mark_fallbacks();
  }

  [[nodiscard]] bool holds(const timed_work& work) const { return is_part_[line_.place_of(work)]; }

  /// `scaled_dot_product_attention` has found no fused kernel for its inputs.
  [[nodiscard]] bool is_fallback(const timed_work& work) const {
    return fallbacks_.count(forward_of(work)) == 1;
  }

 private:
  using kernels = std::vector<const timed_work*>;

  static bool is_between(const timed_work& each) {
    return each.kind == work_kind::device_copy ||
           (is_one_pass(each.traits.kind) && !each.is(kernel_kind::normalisation));
  }

  /// Where the shapes are known, the product must be one for each head.
  [[nodiscard]] bool may_be_of_heads(const timed_work& each) const {
    const operation* called = costs_[each].of;
    return each.is(kernel_kind::product) && (called == nullptr || ends_with(called->name, "bmm"));
  }

  /// Returns the softmax among the kernels between two products, or what stands for it; null if there is
  /// none.
  [[nodiscard]] const timed_work* softmax_between(const kernels& all, std::size_t before,
                                                  std::size_t after) const {
    const timed_work* exponential = nullptr;
    const timed_work* rows = nullptr;
    nanoseconds on_rows{0};
    for (std::size_t i = before + 1; i < after; ++i) {
      const std::string& name = line_.run.text(all[i]->name);
      if (all[i]->is(kernel_kind::softmax)) return all[i];
      // CuPy, and JAX outside jit, take a softmax apart.
      if (starts_with(name, "cupy_exp_") || (all[i]->traits.is_generated && contains(name, "exponential")))
        exponential = all[i];
      if (exponential != nullptr && all[i]->is(kernel_kind::reduction)) return exponential;
      if (!all[i]->traits.is_generated || !is_row_fusion(name)) continue;
      rows = all[i];
      on_rows += rows->time.length();
    }
    // A layer's products take longer than its normalisation. Those of attention only write or read the
    // scores, which its softmax does both of.
    return share_of(on_rows, std::max(all[before]->time.length(), all[after]->time.length())) > 1.3 ? rows
                                                                                                    : nullptr;
  }

  /// The backward pass has a second product on each side.
  void mark_neighbour(const kernels& all, std::size_t from, int direction) {
    constexpr int furthest = 4;
    for (int distance = 1; distance <= furthest; ++distance) {
      const std::size_t place = from + static_cast<std::size_t>(std::ptrdiff_t{direction} * distance);
      if (place >= all.size() || is_between(*all[place])) continue;
      if (may_be_of_heads(*all[place])) is_part_[line_.place_of(*all[place])] = true;
      return;
    }
  }

  /// Returns how many it has found within the steps.
  std::size_t mark_in(const kernels& all, const span_set& steps) {
    constexpr std::size_t most_between = 32;
    std::size_t found = 0;
    for (std::size_t after = 0, before = 0; after < all.size(); ++after) {
      if (is_between(*all[after])) continue;
      const std::size_t first = std::exchange(before, after);
      if (after - first > most_between || !may_be_of_heads(*all[first]) || !may_be_of_heads(*all[after]))
        continue;
      const timed_work* softmax = softmax_between(all, first, after);
      if (softmax == nullptr) continue;
      for (std::size_t i = first; i <= after; ++i) is_part_[line_.place_of(*all[i])] = true;
      if (contains(lower_case(line_.run.text(softmax->name)), "backward")) {
        mark_neighbour(all, first, -1);
        mark_neighbour(all, after, 1);
      }
      found += steps.holds(softmax->time.start) ? 1 : 0;
      has_shapes_ = has_shapes_ || costs_[*all[first]].of != nullptr;
    }
    return found;
  }

  /// The stack that called the operator of the work, or of its forward pass.
  [[nodiscard]] stack_id forward_of(const timed_work& work) const {
    const stack_node& node = line_.stacks[work.stack];
    if (node.backward != stack_id::none) return line_.stacks[node.backward].caller;
    return node.name == "aten::scaled_dot_product_attention" ? node.caller : stack_id::none;
  }

  /// The fallback also copies its inputs, and casts them to float32.
  void mark_fallbacks() {
    for (const timed_work& each : line_.work) {
      if (each.is(kernel_kind::softmax) && line_.stacks[each.stack].backward == stack_id::none)
        fallbacks_.insert(forward_of(each));
    }
    fallbacks_.erase(stack_id::none);
    for (std::size_t i = 0; i < is_part_.size() && !fallbacks_.empty(); ++i)
      is_part_[i] = is_part_[i] || is_fallback(line_.work[i]);
  }

  const timeline& line_;
  const work_costs& costs_;
  std::vector<bool> is_part_;
  std::set<stack_id> fallbacks_;
  bool has_shapes_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
