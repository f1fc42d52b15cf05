#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/preflight/finding.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct reported_gpu {
  std::string name;
  std::string uuid;
};

struct job_size {
  int ranks = 0;
  int hosts = 0;
};

struct report {
  std::string host;
  std::optional<int> rank;
  std::vector<reported_gpu> gpus;
  /// Worst first.
  std::vector<finding> findings;
  /// Only in a report on a whole job. That has no host or rank of its own, and lists a few GPUs that failed.
  std::optional<job_size> job = {};

  /// True if nothing failed.
  [[nodiscard]] bool ok() const noexcept {
    for (const finding& each : findings) {
      if (each.status == status::fail) return false;
    }
    return true;
  }

  /// The worst finding of one check; null if the report has none.
  [[nodiscard]] const finding* find(std::string_view check) const noexcept {
    const finding* worst = nullptr;
    for (const finding& each : findings) {
      if (each.check == check && (worst == nullptr || each.status < worst->status)) worst = &each;
    }
    return worst;
  }

  /// The worst status of one check; `skipped` if the report has none.
  [[nodiscard]] status status_of(std::string_view check) const noexcept {
    const finding* worst = find(check);
    return worst != nullptr ? worst->status : status::skipped;
  }
};

GPUGUARD_DETAIL_END_INTERFACE
