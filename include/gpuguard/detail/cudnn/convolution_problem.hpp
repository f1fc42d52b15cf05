#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/cudnn/convolution_plan.hpp>
#include <gpuguard/detail/cudnn/convolution_facts.hpp>
#include <gpuguard/detail/cudnn/passes.hpp>
#include <gpuguard/detail/cudnn/workspace.hpp>
#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/text/unicode.hpp>
#include <gpuguard/detail/tuning/limits.hpp>
#include <gpuguard/detail/tuning/solver_calls.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// cuDNN's search times each algorithm once, which finds the few worth timing properly. Both run on memory of
/// our own.
template <class Pass>
class convolution_problem final : public tuning_problem {
 public:
  using plan = convolution_plan<typename Pass::algorithm>;

  static plan tune(solver_handle& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
                   call_site where) {
    convolution_problem problem(tuning.options, handle, descriptors, where);
    const tuning_key key{cat("convolution ", Pass::name, " ", problem.facts_.layer), problem.facts_.shape,
                         cudnn_platform()};
    const plan_origin origin = solve(tuning, key, problem.stream_, problem, where);
    problem.chosen_.origin = origin;
    return problem.chosen_;
  }

  /// Determinism needs no second look: it is part of the key.
  bool adopt(const std::string& name) override {
    for (int number = 0; number < Pass::algorithms; ++number) {
      const auto algorithm = static_cast<typename Pass::algorithm>(number);
      if (name != name_of(algorithm)) continue;
      const std::optional<plan> usable = plan_for(algorithm, true);
      if (usable) chosen_ = *usable;
      return usable.has_value();
    }
    return false;
  }

  void adopt_heuristic() override { chosen_ = guesses().front(); }

  void search(const race_function& race) override {
    const std::vector<plan> guessed = guesses();
    scratch_memory scratch;
    if (!take_operands(scratch)) return;
    const search_workspace workspace = take_workspace(scratch, guessed);
    if (workspace.memory == nullptr) return;
    call_.workspace = workspace.memory;
    call_.workspace_bytes = workspace.bytes;

    std::vector<candidate> finalists;
    const auto admit = [&](const plan& each) {
      const std::string name = name_of(each.algorithm);
      const bool admitted = holds_any(finalists, [&](const candidate& other) { return other.name == name; });
      if (admitted || each.workspace_bytes > call_.workspace_bytes) return;
      finalists.push_back({name, [this, each] { return run(each); }});
    };
    admit(guessed.front());
    // Where the search fails, all that the heuristic lists are timed.
    std::vector<plan> found;
    const bool searched = rank(Pass::find, found) == CUDNN_STATUS_SUCCESS && !found.empty();
    constexpr std::size_t most_finalists = 4;
    for (const plan& each : searched ? found : guessed) {
      if (!searched || finalists.size() < most_finalists) admit(each);
    }
    race(finalists, workspace.meets_all);
  }

 private:
  convolution_problem(const tuner_options& options, cudnnHandle_t handle,
                      const convolution_descriptors& descriptors, call_site where)
      : options_(options),
        facts_(descriptors, where),
        stream_(stream_of(handle, where)),
        call_{handle, descriptors},
        where_(where) {}

  static std::string name_of(typename Pass::algorithm algorithm) {
    return cat("algorithm ", static_cast<int>(algorithm));
  }

  /// The workspace is asked for apart: a ranking's may be for another math type than the descriptor's.
  [[nodiscard]] std::optional<plan> plan_for(typename Pass::algorithm algorithm, bool deterministic) const {
    std::size_t bytes = 0;
    if (Pass::workspace(call_, algorithm, &bytes) != CUDNN_STATUS_SUCCESS ||
        !permits(options_, bytes, deterministic))
      return std::nullopt;
    return plan{algorithm, bytes};
  }

  /// cuDNN lists an algorithm once for each math type. Ours is the descriptor's, so those entries come first.
  template <class Ranker>
  cudnnStatus_t rank(Ranker ranker, std::vector<plan>& permitted) const {
    std::vector<typename Pass::ranking> ranked(most_rankings);
    int count = 0;
    const cudnnStatus_t status = ranker(call_, &count, ranked.data());
    ranked.resize(status == CUDNN_STATUS_SUCCESS ? static_cast<std::size_t>(count) : 0);
    const auto varies = [&ranked](typename Pass::algorithm algorithm) {
      return holds_any(ranked, [algorithm](const auto& entry) {
        return entry.algo == algorithm && entry.status == CUDNN_STATUS_SUCCESS &&
               entry.determinism != CUDNN_DETERMINISTIC;
      });
    };
    for (const bool own_math : {true, false}) {
      for (const auto& entry : ranked) {
        if (entry.status != CUDNN_STATUS_SUCCESS || (entry.mathType == facts_.math) != own_math) continue;
        if (const auto usable = plan_for(entry.algo, !varies(entry.algo))) permitted.push_back(*usable);
      }
    }
    return status;
  }

  [[nodiscard]] std::vector<plan> guesses() const {
    std::vector<plan> guessed;
    check(rank(Pass::guess, guessed), "asking cuDNN's heuristic", where_);
    if (guessed.empty())
      reject(printable(cat("cuDNN has no ", Pass::name, " algorithm for ", facts_.layer, ": ", facts_.shape,
                           limits_text(options_))),
             where_);
    return guessed;
  }

  /// Returns false if the device has no room.
  bool take_operands(scratch_memory& scratch) {
    std::array<std::size_t, 3> bytes{};
    GPUGUARD_DETAIL_CUDNN(where_, cudnnGetTensorSizeInBytes, call_.of.input, bytes.data());
    GPUGUARD_DETAIL_CUDNN(where_, cudnnGetFilterSizeInBytes, call_.of.filter, &bytes[1]);
    GPUGUARD_DETAIL_CUDNN(where_, cudnnGetTensorSizeInBytes, call_.of.output, &bytes[2]);
    const std::array<void**, 3> operands{&call_.input, &call_.filter, &call_.output};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      *operands[i] = scratch.take(bytes[i]);
      if (*operands[i] == nullptr) return false;
      // A small, normal number in every floating-point type.
      constexpr unsigned char filling = 0x2C;
      require({driver().fill_async(*operands[i], filling, bytes[i], stream_), "cuMemsetD8Async"}, where_);
    }
    return true;
  }

  /// With no more workspace than the application will give it: cuDNN can pick another kernel when it has
  /// more.
  [[nodiscard]] bool run(const plan& each) const {
    const std::array<double, 2> doubles{1, 0};
    const std::array<float, 2> floats{1, 0};
    const bool is_double = facts_.type == CUDNN_DATA_DOUBLE;
    convolution_call call = call_;
    call.workspace_bytes = each.workspace_bytes;
    call.one = is_double ? static_cast<const void*>(doubles.data()) : floats.data();
    call.zero = is_double ? static_cast<const void*>(&doubles[1]) : &floats[1];
    return Pass::run(call, each.algorithm) == CUDNN_STATUS_SUCCESS;
  }

  const tuner_options& options_;
  convolution_facts facts_;
  cudaStream_t stream_;
  convolution_call call_;
  call_site where_;
  plan chosen_;
};

GPUGUARD_DETAIL_END_INTERNAL
