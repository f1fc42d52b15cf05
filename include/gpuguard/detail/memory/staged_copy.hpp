#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <vector>

#include <gpuguard/detail/driver/event.hpp>
#include <gpuguard/detail/memory/pinned_block.hpp>
#include <gpuguard/detail/memory/workers.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Spins at first, since most waits last microseconds; then sleeps, since a stream may be stalled for long.
class patient_wait {
 public:
  void reset() { since_ = {}; }
  void pause() {
    const auto now = std::chrono::steady_clock::now();
    if (since_.time_since_epoch().count() == 0) since_ = now;
    if (now - since_ < std::chrono::milliseconds(2)) {
      sched_yield();
    } else {
      constexpr unsigned pause_us = 50;
      ::usleep(pause_us);
    }
  }

 private:
  std::chrono::steady_clock::time_point since_;
};

/// How a copy is cut up.
struct staging_plan {
  std::size_t chunk_bytes;
  std::size_t chunks;
  std::size_t slots;
  unsigned helpers;

  staging_plan(std::size_t bytes, unsigned threads)
      : chunk_bytes(std::clamp(round_up(bytes / (std::size_t{8} * threads), smallest_chunk), smallest_chunk,
                               largest_chunk)),
        chunks((bytes + chunk_bytes - 1) / chunk_bytes),
        slots(std::min(chunks, largest_ring / chunk_bytes)),
        helpers(static_cast<unsigned>(std::min<std::size_t>(threads, (chunks + 1) / 2))) {}

  [[nodiscard]] std::size_t ring_bytes() const { return slots * chunk_bytes; }

  static constexpr std::size_t smallest_chunk = std::size_t{128} << 10U;
  static constexpr std::size_t largest_chunk = std::size_t{256} << 10U;
  static constexpr std::size_t largest_ring = std::size_t{32} << 20U;
};

/// One copy between ordinary memory and the device, through a ring of pinned slots. Workers move chunks
/// between the memory and the ring. The calling thread makes every CUDA call, so any stream will do, its own
/// default too.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): against false sharing
class staged_copy {
 public:
  /// The stream's context must be current, and captures guarded.
  staged_copy(std::byte* to, const std::byte* from, std::size_t bytes, bool to_device,
              const staging_plan& plan, std::byte* ring, cudaStream_t stream, const context& owner)
      : to_(to),
        from_(from),
        bytes_(bytes),
        to_device_(to_device),
        plan_(plan),
        ring_(ring),
        stream_(stream),
        owner_(owner),
        moved_(plan.slots),
        movable_(to_device ? plan.slots : 0) {}

  /// On return the ordinary memory is done with. An upload may still be reading the ring.
  call_status run() {
    const helpers workers(plan_.helpers, [this] {
      patient_wait wait;
      while (claimed_.load(std::memory_order_relaxed) < plan_.chunks &&
             !abandoned_.load(std::memory_order_relaxed)) {
        move_or_pause(wait);
      }
    });
    patient_wait wait;
    while (!status_.failed() && (to_device_ ? issued_ : moved_in_order_) < plan_.chunks) {
      if (advance()) {
        wait.reset();
      } else if (workers.at_work() == 0) {
        // They have yet to wake, or are all busy with another copy.
        move_or_pause(wait);
      } else {
        wait.pause();
      }
    }
    abandoned_ = true;
    return status_;
  }

 private:
  struct transfer {
    shared_event done;
    std::size_t end;
  };

  // Few and long transfers keep the link full; each has a fixed cost of some microseconds.
  static constexpr std::size_t most_in_flight = 3;
  static constexpr std::size_t longest_transfer = std::size_t{8} << 20U;

  [[nodiscard]] std::byte* slot_of(std::size_t chunk) const {
    return ring_ + chunk % plan_.slots * plan_.chunk_bytes;
  }
  [[nodiscard]] std::size_t offset_of(std::size_t chunk) const {
    return std::min(bytes_, chunk * plan_.chunk_bytes);
  }

  void move_or_pause(patient_wait& wait) {
    std::size_t chunk = claimed_.load(std::memory_order_relaxed);
    if (chunk >= std::min(plan_.chunks, movable_.load(std::memory_order_acquire))) return wait.pause();
    if (!claimed_.compare_exchange_weak(chunk, chunk + 1, std::memory_order_relaxed)) return;
    const std::size_t at = offset_of(chunk);
    std::memcpy(to_device_ ? slot_of(chunk) : to_ + at, to_device_ ? from_ + at : slot_of(chunk),
                offset_of(chunk + 1) - at);
    moved_[chunk % plan_.slots].store(chunk + 1, std::memory_order_release);
    wait.reset();
  }

  /// Returns whether anything happened.
  bool advance() {
    const std::size_t moved_before = moved_in_order_;
    while (moved_in_order_ < plan_.chunks &&
           moved_[moved_in_order_ % plan_.slots].load(std::memory_order_acquire) == moved_in_order_ + 1) {
      ++moved_in_order_;
    }
    const bool retired = retire_transfer();
    return issue_transfer() || retired || moved_in_order_ != moved_before;
  }

  bool retire_transfer() {
    if (in_flight_.empty()) return false;
    const int code = driver().event_query(in_flight_.front().done.get());
    if (code == cu::not_ready) return false;
    if (code != cu::success) return succeeded({code, "cuEventQuery"});
    // An upload has emptied its slots; a download has filled them.
    movable_.store(in_flight_.front().end + (to_device_ ? plan_.slots : 0), std::memory_order_release);
    spare_events_.push_back(std::move(in_flight_.front().done));
    in_flight_.pop_front();
    return true;
  }

  bool issue_transfer() {
    // Once the workers need no more slots, an upload has no reason to wait for the stream.
    const bool all_staged = to_device_ && moved_in_order_ == plan_.chunks;
    if (status_.failed() || (in_flight_.size() >= most_in_flight && !all_staged)) return false;
    const std::size_t ready =
        to_device_ ? moved_in_order_ : std::min(plan_.chunks, moved_in_order_ + plan_.slots);
    // A download starts and ends with short transfers, so that the workers can start early and finish soon.
    const std::size_t ramp =
        to_device_ ? plan_.chunks : std::max<std::size_t>(1, std::min(issued_, (plan_.chunks - issued_) / 3));
    const std::size_t end = std::min({ready, round_up(issued_ + 1, plan_.slots),
                                      issued_ + std::min(ramp, longest_transfer / plan_.chunk_bytes)});
    if (end <= issued_) return false;

    const std::size_t at = offset_of(issued_);
    const int code =
        driver().copy_async(to_device_ ? to_ + at : slot_of(issued_),
                            to_device_ ? slot_of(issued_) : from_ + at, offset_of(end) - at, stream_);
    issued_ = end;
    return succeeded({code, "cuMemcpyAsync"}) && (all_staged || mark(end));
  }

  bool mark(std::size_t end) {
    if (spare_events_.empty() &&
        !succeeded(make_event(owner_, cu::event_disable_timing, spare_events_.emplace_back()))) {
      return false;
    }
    in_flight_.push_back({std::move(spare_events_.back()), end});
    spare_events_.pop_back();
    return succeeded({driver().event_record(in_flight_.back().done.get(), stream_), "cuEventRecord"});
  }

  bool succeeded(const call_status& status) {
    if (status.failed()) status_ = status;
    return !status.failed();
  }

  std::byte* const to_;
  const std::byte* const from_;
  const std::size_t bytes_;
  const bool to_device_;
  const staging_plan plan_;
  std::byte* const ring_;
  CUstream_st* const stream_;
  const context owner_;

  /// For each slot, one more than the last chunk that was moved through it.
  std::vector<std::atomic<std::size_t>> moved_;
  alignas(64) std::atomic<std::size_t> movable_;
  std::atomic<std::size_t> claimed_{0};
  std::atomic<bool> abandoned_{false};

  alignas(64) std::size_t moved_in_order_ = 0;
  std::size_t issued_ = 0;
  std::deque<transfer> in_flight_;
  std::vector<shared_event> spare_events_;
  call_status status_;
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
