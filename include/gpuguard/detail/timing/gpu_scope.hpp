#pragma once

#include <mutex>
#include <optional>

#include <gpuguard/detail/driver/side_branch.hpp>
#include <gpuguard/detail/timing/open_scope.hpp>
#include <gpuguard/detail/timing/timing_switches.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What both GPU timers do: find the stream's context, keep out of captures, and record two events.
class gpu_scope {
 public:
  gpu_scope(open_scope& place, const scope_settings& settings) : work(work_of(settings)), place_(place) {
    work.issued = host_clock::now();
  }

  /// Enters the site's node for the stream's device. Returns whether events can be recorded; if not, the pass
  /// has been counted as a miss.
  bool prepare(scope_site& site, cudaStream_t stream, bool may_join_capture) {
    stream_ = stream;
    context owner;
    const call_status found = find_context(stream, owner);
    if (found.failed()) {
      place_.enter(site, no_device);
      return fail(found);
    }
    const context_scope current(owner);
    began_in_ = capture_state_of(stream);
    call_status taken;
    const std::optional<miss> refusal = take_events(owner, site.kind, may_join_capture, taken);
    place_.enter(site, events.pool->device());
    note_stream();
    if (refusal) return give_up(*refusal);
    if (taken.failed()) return fail(taken);
    if (in_graph()) {
      graph_ = graph_lifetime(stream);
      capture_ = capture_id_of(stream);
    }
    return true;
  }

  bool record_start() { return started_ || record(events.start); }

  /// Returns false, having counted a miss, if the device was reset or a capture began or ended meanwhile.
  bool can_finish() {
    if (!events.pool->owner().alive()) return give_up(miss::context_lost);
    const context_scope current(events.pool->owner());
    const bool unchanged =
        capture_state_of(stream_) == began_in_ && (!in_graph() || capture_id_of(stream_) == capture_);
    return unchanged || give_up(miss::in_capture);
  }

  bool record_stop() { return in_graph() ? record_on_side_branch(events.stop) : record(events.stop); }

  /// Leaves the recorded events to be read later.
  void hand_over() {
    const std::lock_guard lock(log().mutex);
    if (!graph_) return log().add_pending(node(), std::move(events), work);
    replay_watch watch(node(), std::move(events), work, graph_);
    if (watch.arm().failed()) node().statistics.add(miss::cuda_error);
    log().watch_replays(std::move(watch));
  }

  /// This and `fail` count a miss, and return false for the caller to pass on.
  bool give_up(miss reason) {
    const std::lock_guard lock(log().mutex);
    node().statistics.add(reason);
    if (graph_) {
      log().watch_replays(replay_watch(node(), std::move(events), {}, graph_));
    } else if (events.pool != nullptr) {
      events.give_back();
    }
    return false;
  }

  bool fail(const call_status& status) {
    warn_of_timer_failure(status);
    return give_up(miss::cuda_error);
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] bool in_graph() const { return began_in_ == capture_state::capturing; }

  /// Its start may be set before `prepare`, to the event that ended the phase before.
  gpu_interval events;
  measurement work;

 private:
  [[nodiscard]] thread_log& log() const { return place_.log(); }
  [[nodiscard]] scope_node& node() const { return place_.node(); }

  /// Returns why the pass must go unmeasured, if it must. `owner` must be current.
  std::optional<miss> take_events(const context& owner, timer_kind kind, bool may_join_capture,
                                  call_status& taken) {
    const std::lock_guard lock(log().mutex);
    event_pool& pool = log().pool_for(owner);
    // The device may have changed since the phase before, and a graph must not share an event with a stream.
    if (events.pool != &pool || began_in_ != capture_state::none) events.start.reset();
    started_ = events.start != nullptr;
    events.pool = &pool;
    if (!started_) events.issued = work.issued;
    const bool joins_capture = in_graph() && may_join_capture && log().can_watch_replays();
    if (began_in_ != capture_state::none && !joins_capture) return miss::in_capture;
    if (kind == timer_kind::async && !log().has_room(work.issued)) return miss::too_many_pending;
    if (!started_) taken = pool.take(events.start);
    if (!taken.failed()) taken = pool.take(events.stop);
    return std::nullopt;
  }

  bool record(const shared_event& event) {
    const context_scope current(events.pool->owner());
    const int code = in_graph()
                         ? driver().event_record_with_flags(event.get(), stream_, cu::event_record_external)
                         : driver().event_record(event.get(), stream_);
    return code == cu::success || fail({code, "cuEventRecord"});
  }

  bool record_on_side_branch(const shared_event& event) {
    const context_scope current(events.pool->owner());
    const side_branch branch(stream_);
    return record(event);
  }

  void note_stream() {
    node().context = events.pool->owner().handle;
    events.stream_tag = node().stream_tag = reinterpret_cast<std::uintptr_t>(stream_);
    const scope_node* outer = node().parent;
    while (outer != nullptr && outer->site->kind == timer_kind::host) outer = outer->parent;
    if (outer != nullptr && (outer->stream_tag != events.stream_tag || outer->device != node().device)) {
      node().beside_parent = true;
    }

    driver_api::id id = 0;
    events.stream_id.reset();
    if (is_tracing() && began_in_ == capture_state::none && driver().stream_id(stream_, &id) == cu::success) {
      events.stream_id = id;
    }
  }

  open_scope& place_;
  cudaStream_t stream_ = nullptr;
  capture_state began_in_ = capture_state::none;
  graph_lifetime graph_;
  driver_api::id capture_ = 0;
  bool started_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
