#pragma once

#include <chrono>
#include <optional>

#include <gpuguard/detail/driver/graph_lifetime.hpp>
#include <gpuguard/detail/timing/event_pool.hpp>
#include <gpuguard/detail/timing/scope_tree.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A scope that was captured into a graph. Each replay records its events anew, and nothing tells us when:
/// a replay is new if its start has moved against a reference event of ours.
class replay_watch {
 public:
  replay_watch(scope_node& scope, gpu_interval events, const measurement& work, graph_lifetime graph)
      : node_(&scope), events_(std::move(events)), work_(work), graph_(std::move(graph)) {
    scope.is_in_graph = true;
  }

  [[nodiscard]] const context& owner() const { return events_.pool->owner(); }

  [[nodiscard]] bool graph_ended() const { return graph_.ended(); }

  /// Until this is called, the watch only keeps the graph's events alive.
  call_status arm() {
    const context_scope current(owner());
    const capture_safe_scope capture_safe;
    const call_status status = events_.pool->take(reference_);
    return status.failed() ? status : move_reference();
  }

  /// Waits for the replay that was launched last.
  void wait() const {
    if (!owner().alive()) return;
    const context_scope current(owner());
    const capture_safe_scope capture_safe;
    driver().event_synchronize(events_.stop.get());
  }

  /// Counts the latest replay, if it has finished and has not been counted.
  void poll() {
    if (!reference_) return;
    const context_scope current(owner());
    std::chrono::nanoseconds started{0};
    std::chrono::nanoseconds started_again{0};
    measurement pass = work_;
    if (time_between(reference_, events_.start, started) != cu::success || started.count() <= 0 ||
        started == last_start_) {
      return;
    }
    if (time_between(events_.start, events_.stop, pass.time) != cu::success || pass.time.count() < 0) return;
    // Another thread may have launched the graph between the two readings.
    if (time_between(reference_, events_.start, started_again) != cu::success || started_again != started) {
      return;
    }

    last_start_ = started;
    pass.issued = host_clock::now();
    node_->statistics.add(pass);
    ++node_->statistics.replays;
    // A float of milliseconds would in time blur one replay into the next.
    if (started > std::chrono::seconds(10)) move_reference();
  }

 private:
  call_status move_reference() {
    last_start_.reset();
    cudaStream_t stream = events_.pool->side_stream();
    return {stream != nullptr ? driver().event_record(reference_.get(), stream) : cu::invalid_context,
            "cuEventRecord"};
  }

  scope_node* node_;
  gpu_interval events_;
  measurement work_;
  graph_lifetime graph_;
  shared_event reference_;
  std::optional<std::chrono::nanoseconds> last_start_;
};

GPUGUARD_DETAIL_END_INTERNAL
