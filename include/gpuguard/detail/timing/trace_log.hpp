// The passes that are kept for a trace, and the events that time them.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/timing/scope_tree.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One thread's spare timing events in one context.
class event_pool {
 public:
  /// `owner` must be current.
  explicit event_pool(const context& owner) : owner_(owner) { driver().context_device(&device_); }

  [[nodiscard]] const context& owner() const { return owner_; }
  [[nodiscard]] int device() const { return device_; }

  /// `owner()` must be current.
  call_status take(shared_event& event) {
    if (!spare_.empty()) {
      event = std::move(spare_.back());
      spare_.pop_back();
      return {};
    }
    return make_event(owner_, 0, event);
  }

  /// An event that ends one phase and begins the next comes back with its last user.
  void give_back(shared_event& event) {
    if (event.use_count() == 1) spare_.push_back(std::move(event));
    event.reset();
  }

  /// A stream of our own, for marking time where the application's stream is being captured.
  cudaStream_t side_stream() {
    if (side_stream_ == nullptr) driver().stream_create(&side_stream_, cu::stream_non_blocking);
    return side_stream_;
  }

 private:
  context owner_;
  int device_ = 0;
  std::vector<shared_event> spare_;
  cudaStream_t side_stream_ = nullptr;
};

/// A scope's two events, from their recording to their read-out.
struct gpu_interval {
  event_pool* pool = nullptr;
  shared_event start;
  shared_event stop;
  /// The start event was recorded no earlier than this.
  std::chrono::steady_clock::time_point issued;
  /// It is only ever compared, because the stream may be long gone.
  std::uintptr_t stream_tag = 0;
  /// Known only while a trace is being recorded.
  std::optional<driver_api::id> stream_id;

  void give_back() {
    pool->give_back(start);
    pool->give_back(stop);
  }
};

struct trace_span {
  const scope_site* site;
  int device;
  /// A stream's id, or on the host a thread's.
  std::uint64_t track;
  /// Since the host clock's epoch; while in the log, GPU spans count from their context's first event.
  std::chrono::nanoseconds start;
  std::chrono::nanoseconds length;
  driver_api::id context_id;
};

struct trace {
  std::vector<trace_span> spans;
  std::uint64_t dropped = 0;
  std::map<std::uint64_t, std::string> stream_names;
  std::map<std::uint64_t, std::string> thread_names;
};

/// The most recent passes of every scope, on one time axis.
class trace_log {
 public:
  static constexpr const char* shared_name = "trace log";
  static constexpr std::size_t most_spans = 250'000;

  void add_host_span(const scope_node& node, const measurement& pass) {
    const std::lock_guard lock(mutex_);
    add({node.site, no_device, thread_id(), pass.issued.time_since_epoch(), pass.time, 0});
  }

  /// Both events must have passed, and their context be current.
  void add_gpu_span(const scope_node& node, const gpu_interval& interval, const measurement& pass) {
    const std::lock_guard lock(mutex_);
    const driver_api::id context_id = interval.pool->owner().id;
    gpu_clock& clock = clocks_[context_id];
    if (!clock.anchor) clock.anchor = interval.start;
    std::chrono::nanoseconds since_anchor{0};
    if (time_between(clock.anchor, interval.start, since_anchor) != cu::success) {
      ++trace_.dropped;
      return;
    }
    const std::chrono::nanoseconds start = clock.anchor_time + since_anchor;
    // CUDA gives a float of milliseconds, which blurs as the anchor ages.
    if (since_anchor > std::chrono::seconds(1)) {
      interval.pool->give_back(clock.anchor);
      clock.anchor = interval.start;
      clock.anchor_time = start;
    }
    // No event runs before it is issued, and one on an idle stream runs at once: the largest gap is the
    // offset.
    clock.to_host = std::max(clock.to_host, interval.issued.time_since_epoch() - start);
    add({node.site, node.device, interval.stream_id.value_or(0), start, pass.time, context_id});
  }

  void name_stream(std::uint64_t id, std::string_view name) { set_name(trace_.stream_names, id, name); }
  void name_thread(std::uint64_t id, std::string_view name) { set_name(trace_.thread_names, id, name); }

  void reset() {
    const std::lock_guard lock(mutex_);
    trace_.spans.clear();
    trace_.dropped = 0;
    oldest_ = 0;
  }

  [[nodiscard]] trace read() {
    const std::lock_guard lock(mutex_);
    trace copy = trace_;
    for (std::size_t i = 0; i < copy.spans.size(); ++i)
      copy.spans[i] = trace_.spans[(oldest_ + i) % most_spans];
    for (trace_span& span : copy.spans) {
      if (span.device != no_device) span.start += clocks_[span.context_id].to_host;
    }
    return copy;
  }

 private:
  struct gpu_clock {
    shared_event anchor;
    std::chrono::nanoseconds anchor_time{0};
    std::chrono::nanoseconds to_host = std::chrono::nanoseconds::min();
  };

  void add(const trace_span& span) {
    // It never moves, as a signal may interrupt this. Pages that are not used cost nothing.
    trace_.spans.reserve(most_spans);
    if (trace_.spans.size() < most_spans) return trace_.spans.push_back(span);
    trace_.spans[oldest_] = span;
    oldest_ = (oldest_ + 1) % most_spans;
    ++trace_.dropped;
  }

  void set_name(std::map<std::uint64_t, std::string>& names, std::uint64_t id, std::string_view name) {
    const std::lock_guard lock(mutex_);
    names[id] = name.substr(0, scope_tree::longest_name);
    // Ids grow, so the smallest is the most likely to be out of use.
    if (names.size() > scope_tree::most_sites) names.erase(names.begin());
  }

  interruptible_mutex mutex_;
  trace trace_;
  std::size_t oldest_ = 0;
  std::map<driver_api::id, gpu_clock> clocks_;
};

GPUGUARD_DETAIL_END_INTERNAL
