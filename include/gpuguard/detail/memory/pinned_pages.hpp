// Getting pages from the system, near the GPU, and pinning them.

#pragma once

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <gpuguard/memory.hpp>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/memory/workers.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr int any_numa_node = -1;

inline bool has_several_numa_nodes(const std::string& root = "") {
  return read_system_file(root + "/sys/devices/system/node/online").find_first_of("-,") != std::string::npos;
}

inline int numa_node_at(std::string_view pci_bus_id, const std::string& root = "") {
  return parse_integer<int>(read_pci_value(pci_bus_id, "numa_node", root)).value_or(any_numa_node);
}

/// The node next to the current context's GPU.
inline int numa_node_of_current_device() {
  int device = 0;
  // Stored as node + 2, so that 0 is "not looked up".
  static std::array<std::atomic<int>, 64> known{};
  if (driver().context_device(&device) != cu::success || static_cast<std::size_t>(device) >= known.size()) {
    return any_numa_node;
  }
  std::atomic<int>& entry = known[static_cast<std::size_t>(device)];
  if (entry == 0) {
    std::array<char, 32> bus_id{};
    driver().device_bus_id(bus_id.data(), static_cast<int>(bus_id.size()) - 1, device);
    entry = numa_node_at(bus_id.data()) + 2;
  }
  return entry - 2;
}

/// A preference, not a demand: a full node must not turn into an OOM kill. Returns whether the kernel took
/// it.
inline bool prefer_numa_node(void* memory, std::size_t bytes, int node) {
  constexpr long preferred = 1;
  std::array<unsigned long, 16> mask{};
  const auto bit = static_cast<std::size_t>(node);
  if (bit >= mask.size() * 64) return false;
  mask[bit / 64] = 1UL << (bit % 64);
  return ::syscall(SYS_mbind, memory, bytes, preferred, mask.data(), mask.size() * 64 + 1, 0U) == 0;
}

inline constexpr std::size_t huge_page = std::size_t{2} << 20U;

constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

constexpr bool has_flag(pinned_flags flags, pinned_flags wanted) {
  return (static_cast<unsigned>(flags) & static_cast<unsigned>(wanted)) != 0;
}

inline std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

/// The context to pin memory in. A loader thread often has none, and must not start one on GPU 0 while the
/// application is running on another.
inline call_status context_for_pinning(context& found) {
  const driver_api& api = driver();
  int devices = 0;
  if (may_call_cuda() && api.context_current(&found.handle) == cu::success && found.handle == nullptr) {
    api.device_count(&devices);
  }
  for (int device = 0; device < devices; ++device) {
    if (!has_primary_context(device)) continue;
    if (api.primary_context_retain(&found.handle, device) != cu::success) continue;
    api.primary_context_release(device);
    note_cuda_started();
    return {api.context_id(found.handle, &found.id), "cuCtxGetId"};
  }
  return find_context(cudaStreamLegacy, found);
}

/// Page faults are most of the cost of pinning, and the driver takes them on one thread.
inline void touch_in_parallel(std::byte* memory, std::size_t bytes) {
  const std::size_t page = page_size();
  struct progress {
    std::atomic<std::size_t> claimed{0};
    std::atomic<std::size_t> touched{0};
  };
  const auto so_far = stdx::make_shared<progress>();
  const auto touch = [=] {
    for (std::size_t start = 0; (start = so_far->claimed.fetch_add(huge_page)) < bytes;
         so_far->touched += huge_page) {
      for (std::size_t at = start; at < std::min(bytes, start + huge_page); at += page) {
        *static_cast<volatile std::byte*>(memory + at) = {};
      }
    }
  };
  constexpr std::size_t bytes_for_each_helper = 4 * huge_page;
  const helpers others(
      static_cast<unsigned>(std::min<std::size_t>(bytes / bytes_for_each_helper, copy_threads() - 1)), touch);
  touch();
  while (so_far->touched < bytes) sched_yield();
}

/// Null if the kernel refuses. Aligned, so that every huge page can be used.
inline std::byte* map_pages(std::size_t bytes, int numa_node) {
  void* mapping =
      ::mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr): the C library's macro
  const auto address = reinterpret_cast<std::uintptr_t>(mapping);
  const std::size_t lead = round_up(address, huge_page) - address;
  std::byte* memory = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) ::munmap(mapping, lead);
  ::munmap(memory + bytes, huge_page - lead);

  ::madvise(memory, bytes, MADV_HUGEPAGE);
  // After a fork, copy-on-write would leave the GPU with the old pages and the parent with new ones.
  ::madvise(memory, bytes, MADV_DONTFORK);
  if (numa_node != any_numa_node) prefer_numa_node(memory, bytes, numa_node);
  touch_in_parallel(memory, bytes);
  return memory;
}

/// One stretch of page-locked memory.
class pinned_pages {
 public:
  pinned_pages() = default;
  pinned_pages(const pinned_pages&) = delete;
  pinned_pages& operator=(const pinned_pages&) = delete;

  /// The driver waits for the device here.
  ~pinned_pages() {
    if (data_ != nullptr && owner_.alive()) {
      const context_scope current(owner_);
      const capture_safe_scope capture_safe;
      const call_status status = source_ == source::driver
                                     ? call_status{driver().host_free(data_), "cuMemFreeHost"}
                                     : call_status{driver().host_unregister(data_), "cuMemHostUnregister"};
      if (status.failed()) warn_once("unpin", "releasing pinned memory: " + status.text());
    }
    if (source_ == source::mapping) ::munmap(data_, bytes_);
  }

  /// `bytes` must be whole pages. Our own mapping is faster to get than the driver's, and survives a device
  /// reset.
  __attribute__((cold)) call_status allocate(const context& owner, std::size_t bytes, pinned_flags flags,
                                             int numa_node) {
    if (std::byte* memory =
            has_flag(flags, pinned_flags::write_combined) ? nullptr : map_pages(bytes, numa_node)) {
      if (!adopt(owner, memory, bytes, flags).failed()) {
        lock_if_the_driver_does_not(memory, bytes);
        source_ = source::mapping;
        return {};
      }
      ::munmap(memory, bytes);
    }
    const context_scope current(owner);
    const capture_safe_scope capture_safe;
    void* memory = nullptr;
    const call_status status{
        driver().host_alloc(&memory, bytes, cu::host_portable | static_cast<unsigned>(flags)),
        "cuMemHostAlloc"};
    if (!status.failed()) hold(owner, memory, bytes, source::driver);
    return status;
  }

  /// Pins memory that stays the caller's.
  call_status adopt(const context& owner, void* memory, std::size_t bytes, pinned_flags flags) {
    const context_scope current(owner);
    const capture_safe_scope capture_safe;
    const call_status status{
        driver().host_register(memory, bytes, cu::host_portable | static_cast<unsigned>(flags)),
        "cuMemHostRegister"};
    if (!status.failed()) hold(owner, memory, bytes, source::caller);
    return status;
  }

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return bytes_; }
  [[nodiscard]] const context& owner() const { return owner_; }

 private:
  enum class source { caller, mapping, driver };

  /// Where the GPU uses the host's page tables, as on Grace, registering memory does not lock it. A refusal
  /// costs only speed. The caller's own memory is left alone: unlocking it would undo the caller's locks too.
  void lock_if_the_driver_does_not(const void* memory, std::size_t bytes) const {
    const context_scope current(owner_);
    int device = 0;
    int shares_page_tables = 0;
    driver().context_device(&device);
    driver().device_attribute(&shares_page_tables, cu::attribute_host_page_tables, device);
    if (shares_page_tables != 0) ::mlock(memory, bytes);
  }

  void hold(const context& owner, void* memory, std::size_t bytes, source from) {
    owner_ = owner;
    data_ = static_cast<std::byte*>(memory);
    bytes_ = bytes;
    source_ = from;
  }

  context owner_;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
  source source_ = source::caller;
};

GPUGUARD_DETAIL_END_INTERNAL
