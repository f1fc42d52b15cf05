// Asks the driver for a GPU's peaks.

#pragma once

#include <array>

#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/peaks.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The clocks take the driver up to a millisecond each.
__attribute__((cold)) inline gpu_peaks read_peaks(int device) {
  const auto attribute = [device](int which) {
    int value = 0;
    return driver().device_attribute(&value, which, device) == cu::success ? value : 0;
  };
  std::array<char, 256> name{};
  driver().device_name(name.data(), static_cast<int>(name.size()) - 1, device);
  // The memory moves a word at both edges of its clock.
  return {cycle_rates_of(10 * attribute(cu::attribute_major) + attribute(cu::attribute_minor), name.data()),
          attribute(cu::attribute_processors), attribute(cu::attribute_clock_khz) / 1000,
          2e3 * attribute(cu::attribute_memory_clock_khz) * attribute(cu::attribute_memory_bus_bits) / 8};
}

GPUGUARD_DETAIL_END_INTERNAL
