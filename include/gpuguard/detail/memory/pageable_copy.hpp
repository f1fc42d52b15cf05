// Copying pageable memory through pinned chunks, on several threads.

#pragma once

#include <cuda_runtime_api.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <limits>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include <gpuguard/memory.hpp>

#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/memory/pinned_pages.hpp>
#include <gpuguard/detail/memory/pinned_pool.hpp>
#include <gpuguard/detail/memory/workers.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What the driver knows of an address. All zero for pageable memory.
struct pointer_facts {
  unsigned memory_type = 0;
  unsigned is_managed = 0;
  driver_api::id allocation = 0;
  bool is_known = false;

  explicit pointer_facts(const void* address) {
    std::array<int, 3> wanted{cu::pointer_memory_type, cu::pointer_is_managed, cu::pointer_buffer_id};
    std::array<void*, 3> answers{&memory_type, &is_managed, &allocation};
    is_known = may_call_cuda() &&
               driver().pointer_attributes(3, wanted.data(), answers.data(), address) == cu::success;
  }

  [[nodiscard]] bool is_ordinary() const { return is_known && memory_type == 0; }
  [[nodiscard]] bool is_pinned() const { return memory_type == cu::memory_type_host && is_managed == 0; }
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

/// Keeps a waiting thread awake at first, since most waits last microseconds. A stream may be stalled for
/// long.
class patient_wait {
 public:
  void reset() { since_ = {}; }

  /// Returns false, without sleeping, while the wait is young.
  bool sleep_if_long() {
    const auto now = std::chrono::steady_clock::now();
    if (since_.time_since_epoch().count() == 0) since_ = now;
    if (now - since_ < std::chrono::milliseconds(2)) return false;
    constexpr unsigned pause_us = 50;
    ::usleep(pause_us);
    return true;
  }

 private:
  std::chrono::steady_clock::time_point since_;
};

/// Moves what this core has written on to the cache that all cores share. The device reads a core's own cache
/// at under half speed, and slower still once that core sleeps.
inline void share_cache_lines([[maybe_unused]] const std::byte* data, [[maybe_unused]] std::size_t bytes) {
#ifdef __x86_64__
  // CLDEMOTE, in bytes for old assemblers. A processor without it does nothing.
  for (std::size_t at = 0; at < bytes; at += 64)
    asm volatile(".byte 0x0f, 0x1c, 0x07" : : "D"(data + at) : "memory");
#endif
}

/// The host's half of a staged copy: chunks that any thread may claim, and move between pageable memory and a
/// ring of pinned slots. A worker may hold on to it after the copy, and then finds nothing to claim.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): against false sharing
class chunk_queue {
 public:
  chunk_queue(std::byte* to, const std::byte* from, std::size_t bytes, bool to_device,
              const staging_plan& plan, std::byte* ring)
      : to_(to),
        from_(from),
        bytes_(bytes),
        to_device_(to_device),
        plan_(plan),
        ring_(ring),
        moved_(plan.slots),
        movable_(to_device ? plan.slots : 0) {}

  [[nodiscard]] std::byte* slot_of(std::size_t chunk) const {
    return ring_ + chunk % plan_.slots * plan_.chunk_bytes;
  }
  [[nodiscard]] std::size_t offset_of(std::size_t chunk) const {
    return std::min(bytes_, chunk * plan_.chunk_bytes);
  }
  [[nodiscard]] bool has_moved(std::size_t chunk) const {
    return moved_[chunk % plan_.slots].load(std::memory_order_acquire) == chunk + 1;
  }
  [[nodiscard]] std::size_t claimed() const { return claimed_.load(std::memory_order_relaxed); }

  /// The slots of all chunks before `end` are ready.
  void open_up_to(std::size_t end) { movable_.store(end, std::memory_order_release); }

  /// Lets no further chunk be claimed, and returns how many were.
  std::size_t close() { return claimed_.exchange(plan_.chunks); }

  /// Returns false if there was none to claim.
  bool move_one() {
    std::size_t chunk = claimed();
    do {
      if (chunk >= std::min(plan_.chunks, movable_.load(std::memory_order_acquire))) return false;
    } while (!claimed_.compare_exchange_weak(chunk, chunk + 1, std::memory_order_relaxed));
    const std::size_t at = offset_of(chunk);
    const std::size_t bytes = offset_of(chunk + 1) - at;
    std::memcpy(to_device_ ? slot_of(chunk) : to_ + at, to_device_ ? from_ + at : slot_of(chunk), bytes);
    // Until the last round of the ring, later chunks push this one out at no cost.
    if (to_device_ && chunk + plan_.slots >= plan_.chunks) share_cache_lines(slot_of(chunk), bytes);
    moved_[chunk % plan_.slots].store(chunk + 1, std::memory_order_release);
    return true;
  }

  /// A worker's part. One that lost its core in mid-chunk would hold up the copy for a whole time slice, so
  /// it offers the core between chunks, before the scheduler takes it.
  void help() {
    constexpr std::chrono::milliseconds turn{1};
    patient_wait wait;
    for (auto began = std::chrono::steady_clock::now(); claimed() < plan_.chunks;) {
      if (move_one()) {
        wait.reset();
        if (std::chrono::steady_clock::now() - began < turn) continue;
      }
      if (!wait.sleep_if_long()) sched_yield();
      began = std::chrono::steady_clock::now();
    }
  }

 private:
  std::byte* const to_;
  const std::byte* const from_;
  const std::size_t bytes_;
  const bool to_device_;
  const staging_plan plan_;
  std::byte* const ring_;

  /// Each slot holds one more than the last chunk that was moved through it.
  std::vector<std::atomic<std::size_t>> moved_;
  alignas(64) std::atomic<std::size_t> movable_;
  std::atomic<std::size_t> claimed_{0};
};

/// One copy between pageable memory and the device, through a ring of pinned slots. Workers move chunks
/// between the memory and the ring. The calling thread makes every CUDA call, so any stream will do, its own
/// default too.
class staged_copy {
 public:
  /// The stream's context must be current, and captures guarded.
  staged_copy(std::byte* to, const std::byte* from, std::size_t bytes, bool to_device,
              const staging_plan& plan, std::byte* ring, cudaStream_t stream, const context& owner)
      : to_(to),
        from_(from),
        to_device_(to_device),
        plan_(plan),
        stream_(stream),
        owner_(owner),
        chunks_(stdx::make_shared<chunk_queue>(to, from, bytes, to_device, plan, ring)) {}

  /// On return the pageable memory is done with. An upload may still be reading the ring.
  call_status run() {
    const helpers workers(plan_.helpers, [chunks = chunks_] { chunks->help(); });
    // It never yields: on a busy host, the core would be gone for milliseconds.
    patient_wait wait;
    while (!status_.failed() && (to_device_ ? issued_ : moved_in_order_) < plan_.chunks) {
      if (advance() || chunks_->move_one()) {
        wait.reset();
      } else {
        wait.sleep_if_long();
      }
    }
    for (const std::size_t claimed = chunks_->close(); moved_in_order_ < claimed; wait.sleep_if_long())
      count_moved();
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

  /// Each of these returns whether anything happened.
  bool advance() {
    const bool moved = count_moved();
    const bool retired = retire_transfer();
    return issue_transfer() || retired || moved;
  }

  bool count_moved() {
    const std::size_t before = moved_in_order_;
    while (moved_in_order_ < plan_.chunks && chunks_->has_moved(moved_in_order_)) ++moved_in_order_;
    return moved_in_order_ != before;
  }

  bool retire_transfer() {
    if (in_flight_.empty()) return false;
    const int code = driver().event_query(in_flight_.front().done.get());
    if (code == cu::not_ready) return false;
    if (code != cu::success) return succeeded({code, "cuEventQuery"});
    // An upload has emptied its slots; a download has filled them.
    chunks_->open_up_to(in_flight_.front().end + (to_device_ ? plan_.slots : 0));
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

    const std::size_t at = chunks_->offset_of(issued_);
    const int code = driver().copy_async(to_device_ ? to_ + at : chunks_->slot_of(issued_),
                                         to_device_ ? chunks_->slot_of(issued_) : from_ + at,
                                         chunks_->offset_of(end) - at, stream_);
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
  const bool to_device_;
  const staging_plan plan_;
  CUstream_st* const stream_;
  const context owner_;
  const std::shared_ptr<chunk_queue> chunks_;

  std::size_t moved_in_order_ = 0;
  std::size_t issued_ = 0;
  std::list<transfer> in_flight_;
  std::vector<shared_event> spare_events_;
  call_status status_;
};

enum class cores { free, busy };

/// Below this size, waking the workers costs more than they save. The driver alone is as fast as one thread
/// of ours when it uploads, and as two when it downloads. So without free cores only an upload can win, if it
/// is long enough to outweigh the wait for a worker's time slice.
inline std::size_t smallest_staged_copy(unsigned threads, bool to_device, cores host) {
  if (threads <= (to_device ? 1U : 2U) || (host == cores::busy && !to_device))
    return std::numeric_limits<std::size_t>::max();
  const std::size_t least_mib = host == cores::busy ? 32 : (to_device ? 16 : 8);
  return std::max(least_mib << 20U, (std::size_t{64} << 20U) / threads);
}

/// Chooses how to make one copy.
class host_copy {
 public:
  host_copy(void* to, const void* from, std::size_t bytes, bool to_device, cudaStream_t stream)
      : to_(static_cast<std::byte*>(to)),
        from_(static_cast<const std::byte*>(from)),
        host_(to_device ? from_ : to_),
        bytes_(bytes),
        to_device_(to_device),
        stream_(stream) {}

  call_status run() {
    const unsigned threads = copy_threads();
    const std::size_t on_free_cores = smallest_staged_copy(threads, to_device_, cores::free);
    if (bytes_ < on_free_cores || is_pinned(host_)) return run(on_free_cores);
    const std::size_t on_busy_cores = smallest_staged_copy(threads, to_device_, cores::busy);
    cpu_contention& host = shared_until_fork<cpu_contention>();
    const bool must_look = bytes_ < on_busy_cores && host.is_unknown();
    if (const call_status begun = must_look ? begin_while_looking(host) : call_status{}; begun.failed())
      return begun;
    const call_status status =
        run(host.is_contended() || (must_look && host.is_looking()) ? on_busy_cores : on_free_cores);
    host.look_again();
    return status;
  }

  call_status run(std::size_t stage_from) {
    pinned_block* block = pool().block_at(host_);
    if (block != nullptr && bytes_ <= static_cast<std::size_t>(block->data + block->size - host_)) {
      return block->copies.track(stream_, to_device_ ? gpu_access::reads : gpu_access::writes,
                                 [this] { return direct(); });
    }
    const call_status found = find_context(stream_, owner_);
    if (found.failed()) return found;
    const context_scope current(owner_);
    if (bytes_ >= stage_from && pointer_facts(host_).is_ordinary()) {
      if (const auto status = staged()) return *status;
    }
    const call_status status = direct();
    // CUDA promises only that a download to ordinary memory "might" have finished when its call returns.
    if (!status.failed() && !to_device_ && !is_pinned(host_)) return wait_for_stream();
    // CUDA refuses a range that is only partly pinned.
    if (status.code == cu::invalid_value && is_pinned(host_) &&
        pointer_facts(host_).allocation != pointer_facts(host_ + bytes_ - 1).allocation) {
      // Unlike ordinary memory, the pinned parts may still be the target of queued work.
      const call_status waited = to_device_ ? wait_for_stream() : call_status{};
      return waited.failed() ? waited : staged().value_or(status);
    }
    return status;
  }

 private:
  /// Has the driver copy the first pieces, so that waiting for the answer costs nothing. Free cores answer
  /// sooner.
  call_status begin_while_looking(cpu_contention& host) {
    constexpr std::size_t piece = std::size_t{4} << 20U;
    host.look_again();
    for (int pieces = 0; pieces < 8 && bytes_ > 2 * piece && host.is_looking(); ++pieces) {
      if (!pointer_facts(host_ + piece).is_ordinary()) break;
      const call_status status = host_copy(to_, from_, piece, to_device_, stream_).run(bytes_);
      if (status.failed()) return status;
      *this = host_copy(to_ + piece, from_ + piece, bytes_ - piece, to_device_, stream_);
    }
    return {};
  }

  [[nodiscard]] call_status direct() const {
    return {driver().copy_async(to_, from_, bytes_, stream_), "cuMemcpyAsync"};
  }

  [[nodiscard]] call_status wait_for_stream() const {
    if (capture_state_of(stream_) == capture_state::capturing) return {};
    const capture_safe_scope capture_safe;
    return {driver().stream_synchronize(stream_), "cuStreamSynchronize"};
  }

  /// Nothing if the copy cannot be staged: a graph must copy when it is launched, and the pool may be full.
  std::optional<call_status> staged() {
    if (capture_state_of(stream_) != capture_state::none) return std::nullopt;
    const staging_plan plan(bytes_, copy_threads());
    std::optional<error> refused;
    pinned_block* ring = pool().allocate(plan.ring_bytes(), pinned_flags::none, refused, false);
    if (ring == nullptr) return std::nullopt;

    const capture_safe_scope capture_safe;
    const auto copy = [&] {
      return staged_copy(to_, from_, bytes_, to_device_, plan, ring->data, stream_, owner_).run();
    };
    const call_status status = to_device_ ? ring->copies.track(stream_, gpu_access::reads, copy) : copy();
    // Transfers that went out before a failure still use the ring.
    if (status.failed() && wait_for_stream().failed()) ring->copies.note(stream_, gpu_access::reads);
    release_pinned(ring);
    return status;
  }

  std::byte* to_;
  const std::byte* from_;
  const std::byte* host_;
  std::size_t bytes_;
  bool to_device_;
  cudaStream_t stream_;
  context owner_;
};

GPUGUARD_DETAIL_END_INTERNAL
