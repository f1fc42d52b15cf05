#pragma once

#include <sched.h>

#include <string_view>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The CPUs of a list such as "0-3,8".
inline cpu_set_t cpus_in(std::string_view list) {
  cpu_set_t cpus{};
  for (const std::string_view range : split(list, ", \n")) {
    const std::size_t dash = range.find('-');
    const auto first = parse_integer<std::uint64_t>(range.substr(0, dash));
    const auto last = parse_integer<std::uint64_t>(range.substr(dash + 1));
    if (!first || !last) continue;
    for (std::size_t cpu = *first; cpu <= *last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

inline int count_cpus(std::string_view list) {
  const cpu_set_t cpus = cpus_in(list);
  return CPU_COUNT(&cpus);
}

inline bool share_a_cpu(std::string_view one, std::string_view other) {
  return count_cpus(cat(one, ",", other)) < count_cpus(one) + count_cpus(other);
}

GPUGUARD_DETAIL_END_INTERNAL
