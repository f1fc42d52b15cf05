#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <vector>

#include <gpuguard/detail/memory/pinned_pages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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

/// The host's half of a staged copy: chunks that any thread may claim, and move between ordinary memory and a
/// ring of pinned slots. A worker may hold on to it after the copy, and then finds nothing to claim.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): against false sharing
class chunk_board {
 public:
  chunk_board(std::byte* to, const std::byte* from, std::size_t bytes, bool to_device,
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

  /// For each slot, one more than the last chunk that was moved through it.
  std::vector<std::atomic<std::size_t>> moved_;
  alignas(64) std::atomic<std::size_t> movable_;
  std::atomic<std::size_t> claimed_{0};
};

GPUGUARD_DETAIL_END_INTERNAL
