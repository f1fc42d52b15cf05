#pragma once

#include <algorithm>
#include <cstddef>
#include <forward_list>
#include <memory>
#include <vector>

#include <gpuguard/detail/memory/copy_tracker.hpp>
#include <gpuguard/detail/memory/pinned_pages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct pinned_region;
struct block_bin;

struct pinned_block : block_handle {
  std::size_t size = 0;
  /// The part that its owner needs, which is what counts as in use.
  std::size_t needed = 0;
  pinned_region* region = nullptr;
  block_bin* bin = nullptr;
  copy_tracker copies{*this};
};

/// Blocks of one size and kind that have no owner.
struct block_bin {
  std::vector<pinned_block*> free;
  /// Given back while the GPU was still using them, oldest first.
  std::vector<pinned_block*> draining;
  /// With those that have one.
  std::size_t all = 0;
  /// In the bin of size 0: the region that small blocks of this kind are being cut from.
  pinned_region* open_region = nullptr;
};

/// Pages, and the blocks that have been cut from them, in address order.
struct pinned_region {
  pinned_pages pages;
  std::forward_list<pinned_block> storage;
  std::vector<pinned_block*> blocks;
  std::size_t bytes_cut = 0;
  std::size_t blocks_not_free = 0;
  unsigned generation = process().generation;

  /// True in a forked child, which has neither the pages nor the pool that they came from.
  [[nodiscard]] bool is_inherited() const {
    return generation != process().generation.load(std::memory_order_relaxed);
  }

  pinned_block& cut(std::size_t size, block_bin* bin) {
    pinned_block& block = storage.emplace_front();
    blocks.push_back(&block);
    block.data = pages.data() + std::exchange(bytes_cut, bytes_cut + size);
    block.size = size;
    block.region = this;
    block.inherited = &process().forked_after_cuda;
    block.bin = bin;
    if (bin != nullptr) ++bin->all;
    return block;
  }

  [[nodiscard]] pinned_block* block_at(const std::byte* address) {
    if (address < pages.data() || address >= pages.data() + bytes_cut) return nullptr;
    return *std::partition_point(blocks.begin(), blocks.end(), [address](const pinned_block* block) {
      return block->data + block->size <= address;
    });
  }
};

inline constexpr std::size_t largest_shared_block = std::size_t{256} << 10U;
inline constexpr std::size_t largest_classed_block = std::size_t{64} << 20U;

/// A request takes a block of up to this many times its size, so that padded batches share their blocks.
inline constexpr std::size_t loosest_fit = 4;

/// Eight sizes to each doubling, so that similar requests share blocks.
constexpr std::size_t size_class_of(std::size_t bytes) {
  if (bytes <= 8 * block_alignment) return round_up(bytes, block_alignment);
  const std::size_t step = std::size_t{1} << (60 - __builtin_clzll(bytes));
  return (bytes + step - 1) & ~(step - 1);
}

constexpr std::size_t block_size_for(std::size_t bytes) {
  return bytes > largest_classed_block ? round_up(bytes, std::size_t{1} << 20U) : size_class_of(bytes);
}

GPUGUARD_DETAIL_END_INTERNAL
