#pragma once

#include <array>

#include <gpuguard/detail/driver/driver_api.hpp>
#include <gpuguard/detail/process/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What the driver knows of an address. All zero for ordinary memory.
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

GPUGUARD_DETAIL_END_INTERNAL
