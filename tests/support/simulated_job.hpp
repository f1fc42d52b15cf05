#pragma once

#include <string>
#include <vector>

#include <gpuguard/cluster.hpp>
#include <gpuguard/detail/cluster/messages.hpp>

namespace support {

/// Healthy ranks, eight to a host, each with a GPU of its own.
inline std::vector<gpuguard::detail::rank_report> healthy_ranks(int count) {
  using gpuguard::detail::cat;
  std::vector<gpuguard::detail::rank_report> ranks;
  for (int rank = 0; rank < count; ++rank) {
    auto& account = ranks.emplace_back();
    account = {{cat("node", rank / 8), rank, {{cat("GPU ", rank % 8, " (H200)"), cat("GPU-", rank)}}, {}},
               "580.65",
               "9.14.0",
               "H200",
               cat("GPU-", rank)};
    for (const char* check : {"driver", "arch", "cudnn", "benchmark_mode", "thermal", "power",
                              "memory_health", "pcie", "build", "environment", "resources"}) {
      account.own.findings.push_back({check, gpuguard::status::pass, account.own.gpus[0].name, "fine"});
    }
  }
  return ranks;
}

inline void add_fault(gpuguard::detail::rank_report& rank, const char* check, const std::string& summary,
                      gpuguard::status level = gpuguard::status::fail) {
  rank.own.findings.insert(rank.own.findings.begin(), {check, level, rank.own.gpus[0].name, summary,
                                                       "seen on " + rank.gpu_uuid, "mend it"});
}

inline std::vector<std::string> messages_of(const std::vector<gpuguard::detail::rank_report>& ranks) {
  std::vector<std::string> messages;
  messages.reserve(ranks.size());
  for (const auto& rank : ranks) messages.push_back(rank_report_message(rank, 8192));
  return messages;
}

}  // namespace support
