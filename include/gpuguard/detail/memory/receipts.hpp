#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <gpuguard/detail/memory/pinned_pages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

using receipt_word = std::atomic<std::uint32_t>;

/// The GPU's note in host memory that a stream has got past a point. Unlike an event, it can still be read
/// after a fault, after a reset and once CUDA has shut down.
struct receipt {
  /// It is used again once no receipt refers to it.
  std::shared_ptr<receipt_word> word;
  std::uint32_t number = 0;

  [[nodiscard]] bool has_arrived() const { return word && word->load(std::memory_order_acquire) == number; }
};

class receipt_book {
 public:
  static constexpr const char* shared_name = "receipts";

  /// If CUDA refuses, it never arrives. `owner` must be current, and `stream` not be captured.
  receipt request(const context& owner, cudaStream_t stream) {
    receipt made = take(owner);
    void* on_device = nullptr;
    if (made.word && driver().host_device_pointer(&on_device, made.word.get(), 0) == cu::success) {
      driver().stream_write_word(stream, on_device, made.number, 0);
    }
    return made;
  }

 private:
  /// Each context has its own: a reset unpins them under any other context that would write there.
  struct words {
    std::vector<std::shared_ptr<receipt_word>> all;
    std::size_t next = 0;
    bool was_refused = false;
  };

  receipt take(const context& owner) {
    const std::lock_guard lock(mutex_);
    words& own = by_context_[owner.id];
    for (std::size_t tried = 0; tried < own.all.size() || add_page(own); ++tried) {
      const std::shared_ptr<receipt_word>& word = own.all[own.next++ % own.all.size()];
      // Never 0, which a new page holds.
      if (word.use_count() == 1) return {word, issued_ += 2};
    }
    return {};
  }

  static bool add_page(words& own) {
    std::byte* const page = own.was_refused ? nullptr : map_pages(page_size(), any_numa_node);
    own.was_refused =
        page == nullptr || driver().host_register(page, page_size(), cu::host_mapped) != cu::success;
    own.next = own.all.size();
    for (std::size_t at = 0; at < page_size() && !own.was_refused; at += sizeof(receipt_word)) {
      own.all.emplace_back(reinterpret_cast<receipt_word*>(page + at), [](receipt_word*) {});
    }
    return !own.was_refused;
  }

  std::mutex mutex_;
  std::map<driver_api::id, words> by_context_;
  std::uint32_t issued_ = 1;
};

GPUGUARD_DETAIL_END_INTERNAL
