#pragma once

#include <unistd.h>

#include <array>
#include <optional>
#include <string>

#include <gpuguard/detail/process/settings.hpp>

namespace gpuguard { inline namespace v1 { namespace detail {

inline std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

/// This process's rank in its job. Slurm comes last: torchrun and mpirun start ranks inside one Slurm task.
inline std::optional<int> job_rank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const auto rank = parse_integer<int>(setting(name))) return rank;
  }
  return std::nullopt;
}

}}}  // namespace gpuguard::v1::detail
