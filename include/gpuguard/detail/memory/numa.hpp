#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <string>

#include <gpuguard/detail/driver/driver_api.hpp>
#include <gpuguard/detail/system/files.hpp>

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

GPUGUARD_DETAIL_END_INTERNAL
