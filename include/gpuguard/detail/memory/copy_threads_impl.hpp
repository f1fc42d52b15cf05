#pragma once

#include <algorithm>
#include <atomic>

#include <gpuguard/detail/memory/host_limits.hpp>
#include <gpuguard/detail/process/settings.hpp>
#include <gpuguard/memory/copy_threads.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct copy_thread_setting {
  static constexpr const char* shared_name = "copy threads";
  // More threads than this only contend for memory bandwidth.
  static constexpr unsigned most_by_default = 16;

  std::atomic<unsigned> wanted{count_setting("GPUGUARD_COPY_THREADS").value_or(0)};
};

/// Counted again after a fork: workers are often given CPUs of their own.
struct cpu_count {
  static constexpr const char* shared_name = "CPU count";
  std::atomic<unsigned> cpus{usable_cpus()};
};

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE void set_copy_threads(unsigned count) {
  detail::shared<detail::copy_thread_setting>().wanted = count;
  detail::shared_until_fork<detail::cpu_count>().cpus = detail::usable_cpus();
}

GPUGUARD_DETAIL_INLINE unsigned copy_threads() {
  const unsigned cpus = detail::shared_until_fork<detail::cpu_count>().cpus;
  const unsigned wanted = detail::shared<detail::copy_thread_setting>().wanted;
  return wanted != 0 ? std::min(wanted, cpus)
                     : std::clamp(cpus - 1, 1U, detail::copy_thread_setting::most_by_default);
}

GPUGUARD_DETAIL_END_INTERFACE
