// The process's one pool of pinned memory.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/memory/block_store.hpp>
#include <gpuguard/detail/memory/workers.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Decides when to pin more memory, and when to refuse. Pinning is slow, and unpinning stalls the device.
class pinned_pool : public block_store {
 public:
  static constexpr const char* shared_name = "pinned pool";
  static constexpr std::size_t no_limit = pinned_limit::none;

  /// Null, with the reason in `failure`, if the memory is not to be had. `bytes` must not be 0.
  __attribute__((always_inline)) pinned_block* allocate(std::size_t bytes, pinned_flags flags,
                                                        std::optional<error>& failure, bool may_wait = true) {
    if (bytes > no_limit / (2 * loosest_fit)) {
      failure = refusal(bytes_text(bytes), "no address space is that large");
      return nullptr;
    }
    const bin_key key{flags, several_nodes_ ? nearest_numa_node() : any_numa_node, block_size_for(bytes)};
    if (pinned_block* block = reuse(key, bytes)) return block;
    return grow(key, bytes, may_wait, failure);
  }

  /// Unpins unused regions until at most `keep_bytes` are cached. Returns the bytes given back.
  __attribute__((cold)) std::size_t trim(std::size_t keep_bytes) {
    std::size_t bytes = 0;
    for (const auto& region : take_cached(keep_bytes)) bytes += region->pages.size();
    return bytes;
  }

  void set_limit(std::size_t bytes) {
    shared<pinned_limit>().bytes = bytes;
    const pinned_statistics now = statistics();
    if (now.reserved_bytes > bytes) trim(bytes - std::min(bytes, now.in_use_bytes + now.draining_bytes));
  }

  [[nodiscard]] __attribute__((noinline, cold)) error refusal(const std::string& amount,
                                                              const std::string& reason) {
    const pinned_statistics now = statistics();
    return {cat("cannot pin ", amount, " of host memory: ", reason, ". The pool holds ",
                bytes_text(now.reserved_bytes), ", of which ", bytes_text(now.in_use_bytes),
                " is in use. Use smaller or fewer pinned buffers, or allow the process more host memory."),
            error_source::host, ENOMEM};
  }

 private:
  static int nearest_numa_node() {
    context owner;
    if (context_for_pinning(owner).failed()) return any_numa_node;
    const context_scope current(owner);
    return numa_node_of_current_device();
  }

  /// Why `bytes` more cannot be pinned, even after `freed` have been given back; empty if they can.
  std::string obstacle_to(std::size_t bytes, std::size_t freed = 0) {
    const std::size_t limit = shared<pinned_limit>().bytes;
    const std::size_t reserved = statistics().reserved_bytes;
    if (bytes > limit - std::min(limit, reserved - std::min(reserved, freed))) {
      return cat("that would pass the limit of ", bytes_text(limit), " given to set_pinned_limit");
    }
    return lack_of_host_memory(bytes - std::min(bytes, freed));
  }

  /// Sizes that never come again must not pile up: the cache may be as large as the peak use, or 256 MiB.
  void bound_cache() { trim(std::max(statistics().peak_in_use_bytes, std::size_t{256} << 20U)); }

  /// A host that runs far ahead of the GPU gains nothing by pinning more. But the GPU may be waiting for this
  /// very thread, so patience ends, and returns only once such copies finish again.
  bool should_let_gpu_catch_up(std::size_t size, std::chrono::nanoseconds waited) {
    constexpr std::size_t far_ahead = std::size_t{192} << 20U;
    constexpr std::chrono::seconds patience{2};
    if (!may_call_cuda() ||
        bytes_in_flight(size / loosest_fit, size * loosest_fit) < std::max(far_ahead, 2 * size))
      return false;
    if (drained_at_stall_ && bytes_drained() - *drained_at_stall_ < size) return false;
    if (waited >= patience) drained_at_stall_ = bytes_drained();
    return waited < patience;
  }

  __attribute__((noinline, cold)) pinned_block* grow(const bin_key& key, std::size_t bytes, bool may_wait,
                                                     std::optional<error>& failure) {
    const std::size_t size = key.size;
    const std::size_t least = round_up(size, page_size());
    const auto began = std::chrono::steady_clock::now();
    for (constexpr unsigned pause_us = 200;; ::usleep(pause_us)) {
      // One at a time, or two threads could both be promised the same free memory.
      const std::lock_guard growing(growth_mutex_);
      const std::size_t coming = may_call_cuda() ? bytes_in_flight() : 0;
      if (pinned_block* block = reuse(key, bytes)) return block;
      if (should_let_gpu_catch_up(size, std::chrono::steady_clock::now() - began)) continue;
      std::size_t generous = size <= largest_shared_block ? huge_page : least;
      if (outgrows_a_block(key)) {
        generous = std::max(generous, size_class_of(size));
        take_outgrown(key, generous);
      }
      bound_cache();
      if (obstacle_to(generous).empty()) return pin(key, generous, bytes, failure);
      if (!obstacle_to(least).empty() && obstacle_to(least, statistics().cached_bytes).empty()) trim(0);
      const std::string obstacle = obstacle_to(least);
      if (obstacle.empty()) return pin(key, least, bytes, failure);
      if (may_wait && coming > 0 && obstacle_to(least, coming + statistics().cached_bytes).empty()) continue;
      failure = refusal(bytes_text(bytes), obstacle);
      return nullptr;
    }
  }

  __attribute__((cold)) pinned_block* pin(const bin_key& key, std::size_t region_bytes, std::size_t bytes,
                                          std::optional<error>& failure) {
    const auto [flags, numa_node, size] = key;
    auto region = stdx::make_shared<pinned_region>();
    context owner;
    call_status status = context_for_pinning(owner);
    if (!status.failed()) status = region->pages.allocate(owner, region_bytes, flags, numa_node);
    if (status.code == cu::out_of_memory && trim(0) > 0) {
      status = region->pages.allocate(owner, region_bytes, flags, numa_node);
    }
    if (status.failed()) {
      failure = status.code == cu::out_of_memory
                    ? refusal(bytes_text(bytes), status.text())
                    : error(cat("cannot pin ", bytes_text(bytes), " of host memory: ", status.text()),
                            error_source::cuda_driver, status.code, status.call);
      return nullptr;
    }
    return add_region(key, std::move(region));
  }

  const bool several_nodes_ = has_several_numa_nodes();
  std::mutex growth_mutex_;
  std::optional<std::uint64_t> drained_at_stall_;
};

inline pinned_pool& pool() { return shared_until_fork<pinned_pool>(); }

/// Null for no elements.
__attribute__((always_inline)) inline pinned_block* allocate_pinned(std::size_t count,
                                                                    std::size_t element_size,
                                                                    pinned_flags flags, call_site where) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, element_size, &bytes)) {
    throw_or_exit(pool().refusal(cat(count, " x ", element_size, " bytes"),
                                 "the size overflows; is the count negative?"),
                  where);
  }
  if (bytes == 0) return nullptr;
  std::optional<error> failure;
  pinned_block* block = pool().allocate(bytes, flags, failure);
  if (failure) throw_or_exit(*failure, where);
  return block;
}

__attribute__((always_inline)) inline void release_pinned(pinned_block* block) noexcept {
  if (block != nullptr && !block->region->is_inherited()) pool().release(*block);
}

GPUGUARD_DETAIL_END_INTERNAL
