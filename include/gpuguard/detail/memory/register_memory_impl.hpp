#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <gpuguard/detail/memory/pinned_pool.hpp>
#include <gpuguard/detail/memory/register_memory.hpp>
#include <gpuguard/detail/new_shared.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// How much of a range has yet to be touched. Pinning touches all of it.
inline std::size_t untouched_bytes(void* memory, std::size_t bytes) {
  const std::size_t page = page_size();
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(memory) % page;
  std::vector<unsigned char> resident(std::size_t{1} << 18U);
  std::size_t untouched = 0;
  for (std::size_t at = 0; at < bytes; at += resident.size() * page) {
    const std::size_t pages = std::min(resident.size(), (bytes - at - 1) / page + 1);
    // What is not mapped at all is for CUDA to refuse.
    if (::mincore(static_cast<std::byte*>(memory) - lead + at, pages * page, resident.data()) != 0) break;
    for (std::size_t i = 0; i < pages; ++i) untouched += (resident[i] & 1U) == 0 ? page : 0;
  }
  return untouched;
}

/// The region's destructor then unpins it.
inline void unregister(pinned_region& region) {
  if (region.is_inherited()) return;
  pool().disown(region);
  const call_status status = region.blocks.front()->copies.wait(true);
  if (status.failed()) warn_once("unpin", "releasing pinned memory: " + status.text());
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE std::shared_ptr<void> register_memory(void* memory, std::size_t bytes,
                                                             pinned_flags flags, call_site where) {
  if (bytes == 0) return nullptr;
  if (memory == nullptr) reject("cannot pin host memory at a null pointer", where);
  if (has_flag(flags, pinned_flags::write_combined)) {
    reject("memory that already exists cannot become write-combined", where);
  }
  if (!lack_of_host_memory(bytes).empty()) {
    const std::string lack = lack_of_host_memory(untouched_bytes(memory, bytes));
    if (!lack.empty()) throw_or_exit(pool().refusal(bytes_text(bytes), lack), where);
  }
  context owner;
  require(context_for_pinning(owner), where);
  auto region = new_shared<pinned_region>();
  require(region->pages.adopt(owner, memory, bytes, flags), where);
  region->cut(bytes, nullptr);
  pool().adopt(region);
  return {memory, [region](void*) { unregister(*region); }};
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
