// The pool's blocks, and the lists of free ones.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <gpuguard/memory.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/memory/copy_tracker.hpp>
#include <gpuguard/detail/memory/pinned_pages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// It guards sections of a few nanoseconds, where std::mutex's second atomic instruction would be much of the
/// cost.
class brief_mutex {
 public:
  void lock() {
    if (locked_.exchange(true, std::memory_order_acquire)) wait_and_lock();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  /// It soon sleeps, since the holder may have been preempted.
  __attribute__((noinline)) void wait_and_lock() {
    constexpr unsigned most_spins = 4096;
    for (unsigned spins = 0;
         locked_.load(std::memory_order_relaxed) || locked_.exchange(true, std::memory_order_acquire);
         ++spins) {
      if (spins >= most_spins) ::usleep(1);
    }
  }

  std::atomic<bool> locked_{false};
};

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
  /// These were given back while the GPU was still using them, oldest first.
  std::vector<pinned_block*> draining;
  /// It includes the blocks that are in use.
  std::size_t all = 0;
  /// Only the bin of size 0 has one. It is the region that small blocks of this kind are being cut from.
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

struct bin_key {
  pinned_flags flags = {};
  int numa_node = 0;
  std::size_t size = 0;

  [[nodiscard]] bool is_of_kind(const bin_key& other) const {
    return flags == other.flags && numa_node == other.numa_node;
  }
  bool operator<(const bin_key& other) const {
    if (is_of_kind(other)) return size < other.size;
    return flags != other.flags ? flags < other.flags : numa_node < other.numa_node;
  }
};

/// It is kept apart from the pool, so that a forked worker inherits it.
struct pinned_limit {
  static constexpr const char* shared_name = "pinned limit";
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();
  std::atomic<std::size_t> bytes{none};
};

/// It keeps track of which regions there are, and which of their blocks are in use, draining or free.
class block_store {
 public:
  /// A block for `bytes` from memory that is already pinned; null if there is none.
  pinned_block* reuse(const bin_key& key, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    // Loops ask for the same size again and again.
    pinned_block* block = last_bin_ != nullptr && key.size == last_key_.size && key.is_of_kind(last_key_)
                              ? take_from(*last_bin_, key.size)
                              : nullptr;
    return block != nullptr ? block : search(key, bytes);
  }

  /// Takes in a new region, and hands out its first block. A large block is its whole region.
  __attribute__((cold)) pinned_block* add_region(const bin_key& key, std::shared_ptr<pinned_region> region) {
    const std::lock_guard lock(mutex_);
    pinned_region& added = *region;
    insert(std::move(region));
    totals_.reserved_bytes += added.pages.size();
    ++totals_.growths;
    const std::size_t needed = key.size;
    if (needed <= largest_shared_block) bins_[with_size(key, 0)].open_region = &added;
    const std::size_t size = needed > largest_classed_block ? added.pages.size() : needed;
    return hand_out(added.cut(size, &bins_[with_size(key, size)]), needed);
  }

  /// It makes no CUDA call, so it is safe in any destructor.
  void release(pinned_block& block) {
    const std::lock_guard lock(mutex_);
    totals_.in_use_bytes -= block.needed;
    slack_bytes_ -= block.size - block.needed;
    if (block.copies.maybe_in_use()) {
      totals_.draining_bytes += block.size;
      block.bin->draining.push_back(&block);
    } else {
      make_free(block);
    }
  }

  /// The block, ours or adopted, that `address` lies in; null if there is none.
  pinned_block* block_at(const void* address) {
    const auto* byte = static_cast<const std::byte*>(address);
    const std::lock_guard lock(mutex_);
    const auto after = regions_.upper_bound(byte);
    return after == regions_.begin() ? nullptr : std::prev(after)->second->block_at(byte);
  }

  /// Lets `block_at` find memory that the application pinned through us. It counts towards no total.
  void adopt(std::shared_ptr<pinned_region> region) {
    const std::lock_guard lock(mutex_);
    region->blocks_not_free = 1;
    insert(std::move(region));
  }
  void disown(const pinned_region& region) {
    const std::lock_guard lock(mutex_);
    const auto entry = regions_.find(region.pages.data());
    if (entry != regions_.end() && entry->second.get() == &region) regions_.erase(entry);
  }

  using regions = std::vector<std::shared_ptr<pinned_region>>;

  /// Takes out unused regions until at most `keep_bytes` are cached. Their end unpins them.
  regions take_cached(std::size_t keep_bytes) {
    const std::lock_guard lock(mutex_);
    collect_drained();
    return take_unused_if([&](const pinned_region& region) {
      return cached_bytes() > keep_bytes || !region.pages.owner().alive();
    });
  }

  /// Whether there is a free block that one for `key` could stand in for, as when sizes vary.
  bool outgrows_a_block(const bin_key& key) {
    const std::lock_guard lock(mutex_);
    return stdx::any_of(
        bins_, [&](const auto& entry) { return !entry.second.free.empty() && outgrows(key, entry.first); });
  }

  /// Takes out such blocks until, with `bytes` more, the pool holds at most twice its peak use. Unpinning
  /// waits for the device and holds up every thread's launches, so it takes none while a copy shows the
  /// device to be busy.
  regions take_outgrown(const bin_key& key, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (const auto& entry : regions_) {
      for (pinned_block* block : entry.second->blocks) {
        if (!may_call_cuda() || !block->copies.idle()) return {};
      }
    }
    const std::size_t peak = std::max(totals_.peak_in_use_bytes, totals_.in_use_bytes + key.size);
    return take_unused_if([&](const pinned_region& region) {
      const pinned_block& block = *region.blocks.front();
      const auto bin = bins_.find(with_size(key, block.size));
      return totals_.reserved_bytes + bytes > 2 * peak && bin != bins_.end() && &bin->second == block.bin &&
             outgrows(key, bin->first);
    });
  }

  [[nodiscard]] pinned_statistics statistics() {
    const std::lock_guard lock(mutex_);
    collect_drained();
    pinned_statistics now = totals_;
    now.cached_bytes = cached_bytes();
    return now;
  }

  /// What will come free by itself once the GPU has caught up, in blocks of these sizes.
  std::size_t bytes_in_flight(std::size_t least = 0, std::size_t most = pinned_limit::none) {
    const std::lock_guard lock(mutex_);
    std::size_t bytes = 0;
    for (const auto& [key, bin] : bins_) {
      if (key.size < least || key.size > most) continue;
      for (pinned_block* block : bin.draining) bytes += block->copies.idle() ? 0 : block->size;
    }
    return bytes;
  }

  /// The count only ever grows.
  std::uint64_t bytes_drained() {
    const std::lock_guard lock(mutex_);
    return bytes_drained_;
  }

 private:
  static bin_key with_size(bin_key key, std::size_t size) {
    key.size = size;
    return key;
  }

  /// Under a limit, more could leave no room for an allocation that fits.
  static std::size_t most_waste() {
    return shared<pinned_limit>().bytes.load(std::memory_order_relaxed) / 16;
  }

  static bool may_fit_loosely(std::size_t size) {
    return size > largest_shared_block && size <= most_waste();
  }

  static bool outgrows(const bin_key& key, const bin_key& other) {
    return other.is_of_kind(key) && may_fit_loosely(other.size) && other.size < key.size &&
           other.size >= key.size / loosest_fit;
  }

  template <class Wanted>
  __attribute__((cold)) regions take_unused_if(Wanted wanted) {
    regions taken;
    for (auto entry = regions_.begin(); entry != regions_.end() && may_call_cuda();) {
      if (entry->second->blocks_not_free != 0 || !wanted(*entry->second)) {
        ++entry;
        continue;
      }
      forget(*entry->second);
      taken.push_back(std::move(entry->second));
      entry = regions_.erase(entry);
    }
    // Each would lengthen every search.
    for (auto bin = bins_.begin(); bin != bins_.end();)
      bin = bin->second.all == 0 && bin->second.open_region == nullptr ? bins_.erase(bin) : std::next(bin);
    last_bin_ = nullptr;
    return taken;
  }

  [[nodiscard]] std::size_t cached_bytes() const {
    return totals_.reserved_bytes - totals_.in_use_bytes - totals_.draining_bytes;
  }

  static void make_free(pinned_block& block) {
    --block.region->blocks_not_free;
    block.bin->free.push_back(&block);
  }

  pinned_block* hand_out(pinned_block& block, std::size_t needed) {
    ++block.region->blocks_not_free;
    ++totals_.allocations;
    block.needed = needed;
    totals_.in_use_bytes += needed;
    slack_bytes_ += block.size - needed;
    totals_.peak_in_use_bytes = std::max(totals_.peak_in_use_bytes, totals_.in_use_bytes);
    return &block;
  }

  void collect_drained(block_bin& bin, bool first_is_enough) {
    for (auto block = bin.draining.begin(); block != bin.draining.end();) {
      if (!(*block)->copies.released()) {
        ++block;
        continue;
      }
      totals_.draining_bytes -= (*block)->size;
      bytes_drained_ += (*block)->size;
      make_free(**block);
      block = bin.draining.erase(block);
      if (first_is_enough) return;
    }
  }

  void collect_drained() {
    for (auto& [key, bin] : bins_) collect_drained(bin, false);
  }

  void forget(const pinned_region& region) {
    for (const pinned_block* block : region.blocks) {
      stdx::erase_if(block->bin->free, [block](const pinned_block* each) { return each == block; });
      --block->bin->all;
    }
    for (auto& [key, bin] : bins_) {
      if (bin.open_region == &region) bin.open_region = nullptr;
    }
    totals_.reserved_bytes -= region.pages.size();
  }

  pinned_block* take_from(block_bin& bin, std::size_t needed) {
    while (!bin.free.empty()) {
      pinned_block& block = *bin.free.back();
      bin.free.pop_back();
      // A device reset unpins the pages; the next trim unmaps them.
      if (block.region->pages.owner().alive()) return hand_out(block, needed);
    }
    return nullptr;
  }

  __attribute__((noinline)) pinned_block* search(const bin_key& key, std::size_t bytes) {
    const std::size_t size = key.size;
    std::size_t most = bytes > largest_classed_block ? bytes + bytes / 50 : size;
    // Buffers that live long must not tie up far more than they need.
    const std::size_t most_slack = std::min(totals_.peak_in_use_bytes, most_waste());
    if (may_fit_loosely(size) && slack_bytes_ < most_slack) {
      most = std::max(most, size + std::min((loosest_fit - 1) * size, most_slack - slack_bytes_));
    }
    const bin_key largest = with_size(key, most);
    for (auto entry = bins_.lower_bound(key); entry != bins_.end() && !(largest < entry->first); ++entry) {
      last_key_ = entry->first;
      last_bin_ = &entry->second;
      if (last_bin_->free.empty()) collect_drained(*last_bin_, true);
      if (pinned_block* block = take_from(*last_bin_, size)) return block;
    }
    if (size > largest_shared_block) return nullptr;
    pinned_region* open = bins_[with_size(key, 0)].open_region;
    if (open == nullptr || open->pages.size() - open->bytes_cut < size || !open->pages.owner().alive()) {
      return nullptr;
    }
    return hand_out(open->cut(size, &bins_[key]), size);
  }

  void insert(std::shared_ptr<pinned_region> region) {
    // After a device reset an address can be pinned again while a dead region, with live buffers, still
    // claims it.
    std::shared_ptr<pinned_region>& slot = regions_[region->pages.data()];
    if (slot) displaced_.push_back(std::move(slot));
    slot = std::move(region);
  }

  brief_mutex mutex_;
  bin_key last_key_;
  block_bin* last_bin_ = nullptr;
  std::map<bin_key, block_bin> bins_;
  std::map<const std::byte*, std::shared_ptr<pinned_region>> regions_;
  std::vector<std::shared_ptr<pinned_region>> displaced_;

  pinned_statistics totals_;
  /// These bytes lie in blocks that are in use, beyond what their owners need.
  std::size_t slack_bytes_ = 0;
  std::uint64_t bytes_drained_ = 0;
};

GPUGUARD_DETAIL_END_INTERNAL
