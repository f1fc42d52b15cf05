#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/driver/context.hpp>
#include <gpuguard/detail/driver/graph_lifetime.hpp>
#include <gpuguard/detail/erase_if.hpp>
#include <gpuguard/detail/progress/progress_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The GPU writes the number of each marker that it passes into one of these. It is in host memory, so it can
/// still be read when every CUDA call fails.
using marker_word = std::atomic<std::uint32_t>;

struct scope_pass {
  /// Null: no scope.
  const std::string* name = nullptr;
  std::uint64_t call = 0;
};

/// The start or end of a scope on a stream.
struct marker {
  /// They ascend through the process. The lower half is never 0.
  std::uint64_t number = 0;
  scope_pass own;
  bool is_end = false;
  /// The innermost scope that the GPU is in, once it has passed this.
  scope_pass then_inside;
};

/// The markers of one thread on one stream, or the two of a scope in a graph.
struct marker_lane {
  context owner;
  pthread_t thread{};
  driver_api::id stream_id = 0;
  /// It may be used only while a scope is open.
  cudaStream_t stream = nullptr;
  /// Of the graph that it was captured into, if any.
  driver_api::id capture = 0;
  graph_lifetime graph;
  /// Of its word, among its context's.
  std::size_t place = 0;
  marker_word* word = nullptr;
  void* word_on_gpu = nullptr;

  /// The starts of the scopes that the host has not left.
  std::vector<marker> open;
  /// Issued, and not seen to be passed. Those of a graph stay, as each replay passes them again.
  std::vector<marker> ahead;
  marker passed;
  marker last_end;
  bool is_being_asked = false;
  /// What the driver last said of its stream.
  bool is_busy = false;
  int fault = 0;

  /// Returns whether the GPU has passed a marker since the last call. It clears the word, as every replay of
  /// a graph writes the same numbers.
  bool catch_up() {
    const std::uint32_t written = word->exchange(0);
    std::size_t reached = 0;
    while (reached < ahead.size() && static_cast<std::uint32_t>(ahead[reached].number) != written) ++reached;
    if (reached == ahead.size()) return false;
    passed = ahead[reached];
    for (std::size_t i = 0; i <= reached; ++i) {
      if (ahead[i].is_end) last_end = ahead[i];
    }
    if (capture == 0) erase_where(ahead, [this](const marker& each) { return each.number <= passed.number; });
    return true;
  }

  marker& newest() { return ahead.empty() ? passed : ahead.back(); }

  /// Its context has ended.
  void forget_work() {
    ahead.clear();
    passed = {};
    is_busy = false;
    fault = 0;
  }

  [[nodiscard]] bool is_spare() const {
    return open.empty() && !is_being_asked && (capture != 0 ? graph.ended() : ahead.empty());
  }

  /// Whether the GPU has a marker still to come to.
  [[nodiscard]] bool is_behind() const {
    return capture == 0 ? !ahead.empty() : ahead.size() == 2 && passed.then_inside.name != nullptr;
  }

  [[nodiscard]] gpu_item item_for(const scope_pass& pass) const {
    gpu_item item{*pass.name};
    item.is_scope = true;
    if (capture == 0) {
      item.stream = stream_id;
      item.call = pass.call;
    }
    return item;
  }

  /// It must be behind, or have an open scope.
  [[nodiscard]] gpu_item position() const {
    const bool is_ahead = is_behind() && passed.then_inside.name == nullptr;
    gpu_item item =
        item_for(!is_behind() ? open.back().own : (is_ahead ? ahead.front().own : passed.then_inside));
    item.is_ahead = is_ahead;
    item.is_open = !is_behind();
    return item;
  }
};

GPUGUARD_DETAIL_END_INTERNAL
