#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include <gpuguard/detail/memory/brief_mutex.hpp>
#include <gpuguard/detail/memory/pinned_block.hpp>
#include <gpuguard/memory/pinned_statistics.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Flags, NUMA node, block size.
using bin_key = std::tuple<pinned_flags, int, std::size_t>;

/// The pool's books: which regions there are, and which of their blocks are in use, draining or free.
class block_store {
 public:
  /// A block for `bytes` from memory that is already pinned; null if there is none.
  pinned_block* reuse(const bin_key& key, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    // Loops ask for the same size again and again.
    pinned_block* block = last_bin_ != nullptr && key == last_key_ ? take_from(*last_bin_) : nullptr;
    return block != nullptr ? block : search(key, bytes);
  }

  /// Takes in a new region, and hands out its first block.
  pinned_block* add_region(const bin_key& key, std::shared_ptr<pinned_region> region) {
    const std::lock_guard lock(mutex_);
    pinned_region& added = *region;
    insert(std::move(region));
    totals_.reserved_bytes += added.pages.size();
    ++totals_.growths;
    if (std::get<2>(key) <= largest_shared_block) open_regions_[with_size(key, 0)] = &added;
    return hand_out(added.cut(std::get<2>(key), &bins_[key]));
  }

  /// It makes no CUDA call, so it is safe in any destructor.
  void release(pinned_block& block) {
    const std::lock_guard lock(mutex_);
    totals_.in_use_bytes -= block.size;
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

  /// Unpins unused regions until at most `keep_bytes` are cached. Returns the bytes given back.
  std::size_t trim(std::size_t keep_bytes) {
    // Declared before the lock: unpinning waits for the device, and must not hold up other threads.
    std::vector<std::shared_ptr<pinned_region>> doomed;
    const std::lock_guard lock(mutex_);
    if (!may_call_cuda()) return 0;
    collect_drained();
    const std::size_t before = totals_.reserved_bytes;
    for (auto entry = regions_.begin(); entry != regions_.end();) {
      const pinned_region& region = *entry->second;
      if (region.blocks_not_free != 0 || (cached_bytes() <= keep_bytes && region.pages.owner().alive())) {
        ++entry;
        continue;
      }
      forget(region);
      doomed.push_back(std::move(entry->second));
      entry = regions_.erase(entry);
    }
    return before - totals_.reserved_bytes;
  }

  [[nodiscard]] pinned_statistics statistics() {
    const std::lock_guard lock(mutex_);
    collect_drained();
    pinned_statistics now = totals_;
    now.cached_bytes = cached_bytes();
    return now;
  }

  /// What will come free by itself, once the GPU has caught up.
  std::size_t bytes_in_flight() {
    const std::lock_guard lock(mutex_);
    std::size_t bytes = 0;
    for (const auto& [key, bin] : bins_) {
      for (pinned_block* block : bin.draining) bytes += block->copies.idle() ? 0 : block->size;
    }
    return bytes;
  }

 private:
  static bin_key with_size(bin_key key, std::size_t size) {
    std::get<2>(key) = size;
    return key;
  }

  [[nodiscard]] std::size_t cached_bytes() const {
    return totals_.reserved_bytes - totals_.in_use_bytes - totals_.draining_bytes;
  }

  static void make_free(pinned_block& block) {
    --block.region->blocks_not_free;
    block.bin->free.push_back(&block);
  }

  pinned_block* hand_out(pinned_block& block) {
    ++block.region->blocks_not_free;
    ++totals_.allocations;
    totals_.in_use_bytes += block.size;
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
      make_free(**block);
      block = bin.draining.erase(block);
      if (first_is_enough) return;
    }
  }

  void collect_drained() {
    for (auto& [key, bin] : bins_) collect_drained(bin, false);
  }

  void forget(const pinned_region& region) {
    for (const pinned_block& block : region.blocks) {
      std::vector<pinned_block*>& free = block.bin->free;
      free.erase(std::remove(free.begin(), free.end(), &block), free.end());
    }
    for (auto& [key, open] : open_regions_) {
      if (open == &region) open = nullptr;
    }
    totals_.reserved_bytes -= region.pages.size();
  }

  pinned_block* take_from(block_bin& bin) {
    while (!bin.free.empty()) {
      pinned_block& block = *bin.free.back();
      bin.free.pop_back();
      // A device reset unpins the pages; the next trim unmaps them.
      if (block.region->pages.owner().alive()) return hand_out(block);
    }
    return nullptr;
  }

  __attribute__((noinline)) pinned_block* search(const bin_key& key, std::size_t bytes) {
    const std::size_t size = std::get<2>(key);
    const bin_key largest = with_size(key, bytes > largest_classed_block ? bytes + bytes / 50 : size);
    for (auto entry = bins_.lower_bound(key); entry != bins_.end() && entry->first <= largest; ++entry) {
      last_key_ = entry->first;
      last_bin_ = &entry->second;
      if (last_bin_->free.empty()) collect_drained(*last_bin_, true);
      if (pinned_block* block = take_from(*last_bin_)) return block;
    }
    if (size > largest_shared_block) return nullptr;
    pinned_region* open = open_regions_[with_size(key, 0)];
    if (open == nullptr || open->pages.size() - open->bytes_cut < size || !open->pages.owner().alive()) {
      return nullptr;
    }
    return hand_out(open->cut(size, &bins_[key]));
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
  /// The regions that small blocks are being cut from, by a key of size 0.
  std::map<bin_key, pinned_region*> open_regions_;
  pinned_statistics totals_;
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
