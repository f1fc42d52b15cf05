// Hearing of PyTorch's allocations on a GPU. Its allocator tells each to a function that is meant for its
// profiler. That call is sent through gpuguard, so the program's own memory history and profiler work as
// before.

#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The places from which `module` takes the address of a function that it imports.
inline std::vector<void**> import_slots(const mapped_module& module, std::string_view function) {
  std::vector<void**> slots;
  const auto* const symbols = dynamic_table<elf_symbol>(module, dynamic_tag::symbols);
  const auto* const names = dynamic_table<char>(module, dynamic_tag::strings);
  const auto search = [&](dynamic_tag table, dynamic_tag size) {
    const auto* const first = dynamic_table<elf_relocation>(module, table);
    for (std::size_t i = 0; i < dynamic_value(module, size) / sizeof *first; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader reports addresses as integers
      auto* const slot = reinterpret_cast<void**>(module.dlpi_addr + first[i].r_offset);
      if (function == names + symbols[first[i].r_info >> 32U].st_name) slots.push_back(slot);
    }
  };
  search(dynamic_tag::call_relocations, dynamic_tag::call_relocations_size);
  search(dynamic_tag::relocations, dynamic_tag::relocations_size);
  return slots;
}

/// One store does it, so other threads may be calling. Returns false if the system refuses.
inline bool set_import_slot(const mapped_module& module, void** slot, void* function) {
  const auto page_size = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(slot);
  bool is_protected = false;
  for (int i = 0; i < module.dlpi_phnum; ++i) {
    const elf_segment& segment = module.dlpi_phdr[i];
    const std::uintptr_t start = module.dlpi_addr + segment.p_vaddr;
    // The loader protects only whole pages.
    if (segment.p_type == segment_type::read_only_after_loading)
      is_protected = address >= start && address < (start + segment.p_memsz) / page_size * page_size;
  }
  char* const page = reinterpret_cast<char*>(slot) - address % page_size;
  if (is_protected && ::mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  if (is_protected) ::mprotect(page, page_size, PROT_READ);
  return true;
}

/// What the allocator tells, with its own totals afterwards.
struct pytorch_allocation {
  /// Null if it has failed.
  const void* address;
  /// It is negative for a block that is freed.
  std::int64_t bytes;
  std::uint64_t live;
  std::uint64_t reserved;
  std::uint32_t gpu;
};

class pytorch_allocator {
 public:
  /// A forked child inherits the slots, and so this.
  static constexpr const char* shared_name = "PyTorch's allocator";

  /// It is called under the allocator's lock, on any thread.
  using listener = void (*)(const pytorch_allocation&) noexcept;

  /// It lasts as long as the process. Returns false if PyTorch is not loaded, or has no such function.
  static bool listen(listener to) {
    auto& own = shared<pytorch_allocator>();
    if (own.listener_ != nullptr) return true;
    std::vector<mapped_module> allocators;
    visit_mapped_modules([&allocators](const mapped_module& module) {
      if (library_stem(module.dlpi_name) == "libc10_cuda") allocators.push_back(module);
      return true;
    });
    bool is_heard = false;
    for (const mapped_module& module : allocators) {
      is_heard = redirect(module, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", own.next_usage_,
                          on_usage) ||
                 is_heard;
      redirect(module, "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", own.next_failure_, on_failure);
    }
    if (is_heard) own.listener_ = to;
    return is_heard;
  }

 private:
  /// PyTorch's `c10::Device`.
  struct device {
    std::int8_t type;
    std::int8_t index;
  };

  template <class Function>
  static bool redirect(const mapped_module& module, const char* name, std::atomic<Function*>& next,
                       Function* replacement) {
    bool is_done = false;
    for (void** slot : import_slots(module, name)) {
      // Before the first call, the slot leads to the loader, which would overwrite it. Later it may lead to
      // another release of gpuguard.
      auto* target = reinterpret_cast<Function*>(*slot);
      if (holds_address(module, reinterpret_cast<std::uintptr_t>(*slot)))
        target = shared_library::if_loaded(module.dlpi_name).find<Function>(name);
      if (target == nullptr || target == replacement) continue;
      next = target;
      is_done = set_import_slot(module, slot, reinterpret_cast<void*>(replacement)) || is_done;
    }
    return is_done;
  }

  __attribute__((hot, flatten)) static void on_usage(void* address, std::int64_t bytes, std::size_t live,
                                                     std::size_t reserved, device where) {
    auto& own = shared<pytorch_allocator>();
    if (const listener tell = own.listener_)
      tell({address, bytes, live, reserved, static_cast<std::uint32_t>(where.index)});
    own.next_usage_.load()(address, bytes, live, reserved, where);
  }

  static void on_failure(std::int64_t bytes, std::size_t live, std::size_t reserved, device where) {
    auto& own = shared<pytorch_allocator>();
    if (const listener tell = own.listener_)
      tell({nullptr, bytes, live, reserved, static_cast<std::uint32_t>(where.index)});
    own.next_failure_.load()(bytes, live, reserved, where);
  }

  std::atomic<listener> listener_{nullptr};
  std::atomic<decltype(&on_usage)> next_usage_{nullptr};
  std::atomic<decltype(&on_failure)> next_failure_{nullptr};
};

GPUGUARD_DETAIL_END_INTERNAL
