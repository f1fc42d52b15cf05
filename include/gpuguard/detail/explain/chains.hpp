// Finds the runs of kernels that each make one pass over memory, and that a compiler would merge.

#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include <gpuguard/detail/explain/step_facts.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Outside jit, each of JAX's primitives is a program of its own, whose one kernel needs no number.
inline bool is_lone_primitive(const step_facts& facts, const timed_work& work) {
  const std::vector<timed_work>& all = facts.line.work;
  const std::string& name = facts.line.run.text(work.name);
  return work.traits.is_generated && without_number(name).size() == name.size() &&
         (&work == &all.front() || (&work - 1)->call != work.call) &&
         (&work == &all.back() || (&work + 1)->call != work.call);
}

class kernel_chains {
 public:
  explicit kernel_chains(const step_facts& facts) : facts_(facts), left_(facts.line.work.size(), 1) {
    // A compiler merges only so many, a longer run is often a loop over tensors, and no step merges with the
    // next.
    const std::size_t longest = std::clamp<std::size_t>(facts.judged.size() / facts.windows.size(), 1, 16);
    for (const auto& entry : work_by_stream(facts.line)) {
      for (const timed_work* each : entry.second) {
        const bool is_link = can_merge(*each);
        if (!is_link || chain_.size() == longest || !follows_on(*each)) close();
        if (is_link) chain_.push_back(each);
      }
      close();
    }
  }

  /// The share of its time that is left once its chain is merged.
  [[nodiscard]] double left_of(const timed_work& work) const { return left_[facts_.line.place_of(work)]; }

 private:
  static bool is_pointwise(const timed_work* work) {
    return work->kind == work_kind::device_copy || work->is(kernel_kind::pointwise) ||
           work->is(kernel_kind::copy);
  }

  [[nodiscard]] bool can_merge(const timed_work& work) const {
    const framework used = facts_.line.run.framework;
    if (work.phase == phase::optimizer || facts_.attention.holds(work) ||
        facts_.line.stacks[work.stack].is_in_compile_wrapper)
      return false;
    if (used == framework::jax) return is_one_pass(work.traits.kind) && is_lone_primitive(facts_, work);
    if (work.traits.is_generated || (work.traits.is_own && used != framework::cuda)) return false;
    if (used == framework::pytorch) return is_one_pass(work.traits.kind) || is_pointwise(&work);
    return work.kind == work_kind::kernel && is_pointwise(&work);
  }

  /// Of the program's own kernels, only the launch shapes show that they go over the same elements.
  [[nodiscard]] bool follows_on(const timed_work& work) const {
    if (chain_.empty()) return true;
    const timed_work& last = *chain_.back();
    return work.phase == last.phase &&
           (!work.traits.is_own || (work.shape.blocks == last.shape.blocks && work.shape.shared_bytes == 0));
  }

  /// Pointwise kernels become one, which lasts about as long as the longest of them. Beside a reduction or a
  /// normalisation they become a part of that, which must still read their other inputs.
  void close() {
    constexpr float left_beside_reduction = 0.3F;
    // One kernel that runs again and again may be a stencil, or go over other tensors each time.
    if (stdx::any_of(chain_, [this](const timed_work* each) { return each->name != chain_.front()->name; })) {
      const timed_work* longest = *std::max_element(
          chain_.begin(), chain_.end(),
          [](const timed_work* a, const timed_work* b) { return a->time.length() < b->time.length(); });
      for (const timed_work* each : chain_) {
        if (each != longest && is_pointwise(each))
          left_[facts_.line.place_of(*each)] = is_pointwise(longest) ? 0 : left_beside_reduction;
      }
    }
    chain_.clear();
  }

  const step_facts& facts_;
  std::vector<float> left_;
  std::vector<const timed_work*> chain_;
};

/// The share that a fused optimizer would leave of this kernel's time. It is 1 unless the kernel is a pass of
/// one of PyTorch's optimizers that has a fused form. Adam makes seven passes in place of one, and SGD three.
inline double left_when_fused(const step_facts& facts, const timed_work& work) {
  constexpr double of_adam = 0.35;
  constexpr double of_sgd = 0.6;
  if (work.phase != phase::optimizer || work.kind != work_kind::kernel || work.traits.is_generated) return 1;
  const std::string& name = facts.line.run.text(work.name);
  if (contains(name, "Fused")) return 1;
  if (facts.libraries.is_in(work.stack, library_part::adam)) return of_adam;
  if (facts.libraries.is_in(work.stack, library_part::sgd)) return of_sgd;
  // Without stacks, the passes that only Adam makes tell.
  return facts.line.stacks[work.stack].own == stack_id::none &&
                 contains_any(name, {"LerpFunctor", "PointwiseOpScalar", "Sqrt<", "ScalarListFunctor"})
             ? of_adam
             : 1;
}

/// A fused Adam still counts its steps in a kernel of its own.
inline bool has_fused_optimizer(const step_facts& facts) {
  return stdx::any_of(facts.judged, [&facts](const timed_work* each) {
    return each->is(kernel_kind::optimizer) &&
           contains_any(facts.line.run.text(each->name), {"FusedAdam", "FusedSgd"});
  });
}

/// Where the stacks do not tell, work is taken to be the model's.
inline bool is_in_model(const step_facts& facts, stack_id stack) {
  const stack_node& node = facts.line.stacks[stack];
  if (node.phase == phase::optimizer || facts.libraries.is_in(stack, library_part::metrics)) return false;
  return node.module != stack_id::none || node.is_in_compile_wrapper || node.own == stack_id::none;
}

inline bool is_loose_code(const step_facts& facts, stack_id stack) {
  const stack_node& node = facts.line.stacks[stack];
  return !is_in_model(facts, stack) && node.phase != phase::optimizer && node.phase != phase::data &&
         !node.is_through_package;
}

GPUGUARD_DETAIL_END_INTERNAL
