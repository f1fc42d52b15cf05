#pragma once

#include <cstddef>
#include <memory>

#include <gpuguard/detail/memory/register_memory.hpp>
#include <gpuguard/memory/pinned_pool.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Pins memory that the application owns, for as long as this object lives. The memory must outlive it.
class pinned_registration {
 public:
  pinned_registration() noexcept = default;

  /// Throws `error` if the host has no room for it, or CUDA refuses, as it does for memory that is already
  /// pinned or is read-only.
  GPUGUARD_DETAIL_THROWS pinned_registration(void* memory, std::size_t bytes,
                                             pinned_flags flags = pinned_flags::none,
                                             source_location where = source_location::current())
      : pinned_(detail::register_memory(memory, bytes, flags, detail::call_site(where))) {}

  pinned_registration(pinned_registration&&) noexcept = default;
  pinned_registration& operator=(pinned_registration&&) noexcept = default;

  /// Waits for the copies that `copy_to_device` and `copy_to_host` began, since the owner may free the memory
  /// next.
  ~pinned_registration() = default;

 private:
  std::shared_ptr<void> pinned_;
};

GPUGUARD_DETAIL_END_INTERFACE
