#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/cluster/communicator.hpp>
#include <gpuguard/detail/errors/raise.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Every rank holds every rank's message, padded to the longest, so a large job's must be short.
inline std::size_t longest_message(const communicator& job) {
  constexpr std::size_t kib = 1024;
  return std::clamp(128 * kib * kib / static_cast<std::size_t>(job.size()), 8 * kib, 1024 * kib);
}

/// Each rank's number. No rank returns before all have called.
inline std::vector<std::uint64_t> exchange_number(const communicator& job, std::uint64_t mine) {
  std::vector<std::uint64_t> all(static_cast<std::size_t>(job.size()));
  job.gather()(&mine, all.data(), sizeof mine);
  return all;
}

/// Each rank's message, which is at most `longest_message`.
inline std::vector<std::string> exchange(const communicator& job, std::string mine, call_site where) {
  const std::vector<std::uint64_t> sizes = exchange_number(job, mine.size());
  const std::uint64_t longest = *std::max_element(sizes.begin(), sizes.end());
  if (longest > longest_message(job) || sizes[static_cast<std::size_t>(job.rank())] != mine.size()) {
    throw_or_exit(error("the all-gather function did not return each rank's bytes in the order of rank",
                        error_source::usage),
                  where);
  }
  mine.resize(longest);
  std::string all(longest * sizes.size(), '\0');
  job.gather()(mine.data(), all.data(), longest);
  std::vector<std::string> messages;
  messages.reserve(sizes.size());
  for (const std::uint64_t size : sizes) messages.push_back(all.substr(messages.size() * longest, size));
  return messages;
}

GPUGUARD_DETAIL_END_INTERNAL
