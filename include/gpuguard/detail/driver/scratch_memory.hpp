#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <gpuguard/detail/driver/context.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Device memory for the length of one measurement. One context must be current throughout its life.
class scratch_memory {
 public:
  scratch_memory() = default;
  scratch_memory(const scratch_memory&) = delete;
  scratch_memory& operator=(const scratch_memory&) = delete;
  ~scratch_memory() {
    for (void* block : blocks_) driver().device_free(block);
  }

  /// Null if the device has no room.
  [[nodiscard]] void* take(std::size_t bytes) {
    void* block = nullptr;
    if (driver().device_alloc(&block, std::max<std::size_t>(bytes, 1)) != cu::success) return nullptr;
    blocks_.push_back(block);
    return block;
  }

 private:
  std::vector<void*> blocks_;
};

GPUGUARD_DETAIL_END_INTERNAL
