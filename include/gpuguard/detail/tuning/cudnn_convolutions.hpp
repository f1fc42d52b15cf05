// A cuDNN convolution as a problem for the tuner.

#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/cudnn.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/tuning/candidates.hpp>
#include <gpuguard/detail/tuning/cudnn_calls.hpp>

// cuDNN's calls for the three passes, under the same names and argument order.

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct convolution_call {
  cudnnHandle_t handle;
  convolution_descriptors of;
  void* input = nullptr;
  void* filter = nullptr;
  void* output = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  const void* one = nullptr;
  const void* zero = nullptr;
};

/// More than any pass has algorithms, each in two math types.
inline constexpr int most_rankings = 32;

struct forward_pass {
  using algorithm = cudnnConvolutionFwdAlgo_t;
  using ranking = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr const char* name = "forward";
  static constexpr int algorithms = CUDNN_CONVOLUTION_FWD_ALGO_COUNT;

  static cudnnStatus_t guess(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnGetConvolutionForwardAlgorithm_v7(c.handle, c.of.input, c.of.filter, c.of.convolution,
                                                  c.of.output, most_rankings, count, ranked);
  }
  static cudnnStatus_t find(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnFindConvolutionForwardAlgorithmEx(c.handle, c.of.input, c.input, c.of.filter, c.filter,
                                                  c.of.convolution, c.of.output, c.output, most_rankings,
                                                  count, ranked, c.workspace, c.workspace_bytes);
  }
  static cudnnStatus_t workspace(const convolution_call& c, algorithm chosen, std::size_t* bytes) {
    return cudnnGetConvolutionForwardWorkspaceSize(c.handle, c.of.input, c.of.filter, c.of.convolution,
                                                   c.of.output, chosen, bytes);
  }
  static cudnnStatus_t run(const convolution_call& c, algorithm chosen) {
    return cudnnConvolutionForward(c.handle, c.one, c.of.input, c.input, c.of.filter, c.filter,
                                   c.of.convolution, chosen, c.workspace, c.workspace_bytes, c.zero,
                                   c.of.output, c.output);
  }
};

struct backward_data_pass {
  using algorithm = cudnnConvolutionBwdDataAlgo_t;
  using ranking = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr const char* name = "backward data";
  static constexpr int algorithms = CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT;

  static cudnnStatus_t guess(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnGetConvolutionBackwardDataAlgorithm_v7(c.handle, c.of.filter, c.of.output, c.of.convolution,
                                                       c.of.input, most_rankings, count, ranked);
  }
  static cudnnStatus_t find(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnFindConvolutionBackwardDataAlgorithmEx(c.handle, c.of.filter, c.filter, c.of.output, c.output,
                                                       c.of.convolution, c.of.input, c.input, most_rankings,
                                                       count, ranked, c.workspace, c.workspace_bytes);
  }
  static cudnnStatus_t workspace(const convolution_call& c, algorithm chosen, std::size_t* bytes) {
    return cudnnGetConvolutionBackwardDataWorkspaceSize(c.handle, c.of.filter, c.of.output, c.of.convolution,
                                                        c.of.input, chosen, bytes);
  }
  static cudnnStatus_t run(const convolution_call& c, algorithm chosen) {
    return cudnnConvolutionBackwardData(c.handle, c.one, c.of.filter, c.filter, c.of.output, c.output,
                                        c.of.convolution, chosen, c.workspace, c.workspace_bytes, c.zero,
                                        c.of.input, c.input);
  }
};

struct backward_filter_pass {
  using algorithm = cudnnConvolutionBwdFilterAlgo_t;
  using ranking = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr const char* name = "backward filter";
  static constexpr int algorithms = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT;

  static cudnnStatus_t guess(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnGetConvolutionBackwardFilterAlgorithm_v7(c.handle, c.of.input, c.of.output, c.of.convolution,
                                                         c.of.filter, most_rankings, count, ranked);
  }
  static cudnnStatus_t find(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnFindConvolutionBackwardFilterAlgorithmEx(
        c.handle, c.of.input, c.input, c.of.output, c.output, c.of.convolution, c.of.filter, c.filter,
        most_rankings, count, ranked, c.workspace, c.workspace_bytes);
  }
  static cudnnStatus_t workspace(const convolution_call& c, algorithm chosen, std::size_t* bytes) {
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(c.handle, c.of.input, c.of.output, c.of.convolution,
                                                          c.of.filter, chosen, bytes);
  }
  static cudnnStatus_t run(const convolution_call& c, algorithm chosen) {
    return cudnnConvolutionBackwardFilter(c.handle, c.one, c.of.input, c.input, c.of.output, c.output,
                                          c.of.convolution, chosen, c.workspace, c.workspace_bytes, c.zero,
                                          c.of.filter, c.filter);
  }
};

using extents = std::array<int, CUDNN_DIM_MAX>;

inline std::string extents_text(const extents& values, int count) {
  std::string text;
  for (int i = 0; i < std::min<int>(count, CUDNN_DIM_MAX); ++i)
    append_item(text, cat(values[static_cast<std::size_t>(i)]), "x");
  return text;
}

inline std::string type_text(cudnnDataType_t type) {
  if (type == CUDNN_DATA_FLOAT) return "f32";
  if (type == CUDNN_DATA_DOUBLE) return "f64";
  if (type == CUDNN_DATA_HALF) return "f16";
  return type == CUDNN_DATA_BFLOAT16 ? "bf16" : cat("type", static_cast<int>(type));
}

inline std::string tensor_text(cudnnTensorDescriptor_t tensor, call_site where) {
  cudnnDataType_t type{};
  int rank = 0;
  extents sizes{};
  extents strides{};
  GPUGUARD_DETAIL_CUDNN(where, cudnnGetTensorNdDescriptor, tensor, CUDNN_DIM_MAX, &type, &rank, sizes.data(),
                        strides.data());
  return cat(type_text(type), " ", extents_text(sizes, rank), " by ", extents_text(strides, rank));
}

/// All that a convolution's speed depends on.
struct convolution_facts {
  convolution_facts(const convolution_descriptors& problem, call_site where) {
    if (problem.input == nullptr || problem.filter == nullptr || problem.convolution == nullptr ||
        problem.output == nullptr) {
      reject("tuning a convolution needs all four descriptors, and one is null", where);
    }
    shape = cat(tensor_text(problem.input, where), " to ", tensor_text(problem.output, where));
    cudnnTensorFormat_t layout{};
    int rank = 0;
    extents sizes{};
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetFilterNdDescriptor, problem.filter, CUDNN_DIM_MAX, &type, &layout,
                          &rank, sizes.data());
    layer = cat(type_text(type), " ", extents_text(sizes, rank), " layout ", static_cast<int>(layout), " ",
                operation_text(problem.convolution, where));
  }

  cudnnDataType_t type{};
  cudnnMathType_t math{};
  /// What stays the same when the input's size changes.
  std::string layer;
  std::string shape;

 private:
  std::string operation_text(cudnnConvolutionDescriptor_t convolution, call_site where) {
    int rank = 0;
    int groups = 0;
    extents padding{};
    extents strides{};
    extents dilation{};
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t sum{};
    // It refuses a request for more dimensions than a convolution can have.
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetConvolutionNdDescriptor, convolution, CUDNN_DIM_MAX - 2, &rank,
                          padding.data(), strides.data(), dilation.data(), &mode, &sum);
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetConvolutionGroupCount, convolution, &groups);
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetConvolutionMathType, convolution, &math);
    return cat("pad ", extents_text(padding, rank), " stride ", extents_text(strides, rank), " dilation ",
               extents_text(dilation, rank), " groups ", groups, " mode ", static_cast<int>(mode), " sum ",
               type_text(sum), " math ", static_cast<int>(math));
  }
};

/// cuDNN's search times each algorithm once, which finds the few worth timing properly. Both run on memory of
/// our own.
template <class Pass>
class convolution_problem final : public tuning_problem {
 public:
  using plan = convolution_plan<typename Pass::algorithm>;

  static plan tune(tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
                   call_site where) {
    convolution_problem problem(tuning.options(), handle, descriptors, where);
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
      const bool admitted =
          stdx::any_of(finalists, [&](const candidate& other) { return other.name == name; });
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
      return stdx::any_of(ranked, [algorithm](const auto& entry) {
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

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionFwdAlgo_t> tune_forward(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors, source_location where) {
  return detail::convolution_problem<detail::forward_pass>::tune(tuning, handle, descriptors,
                                                                 detail::call_site(where));
}

GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionBwdDataAlgo_t> tune_backward_data(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors, source_location where) {
  return detail::convolution_problem<detail::backward_data_pass>::tune(tuning, handle, descriptors,
                                                                       detail::call_site(where));
}

GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionBwdFilterAlgo_t> tune_backward_filter(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors, source_location where) {
  return detail::convolution_problem<detail::backward_filter_pass>::tune(tuning, handle, descriptors,
                                                                         detail::call_site(where));
}

GPUGUARD_DETAIL_END_INTERFACE
