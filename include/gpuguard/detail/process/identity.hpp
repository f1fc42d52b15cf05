#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include <gpuguard/detail/process/settings.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

inline std::uint32_t thread_id() { return static_cast<std::uint32_t>(::syscall(SYS_gettid)); }

/// This process's rank in its job. Slurm comes last: torchrun and mpirun start ranks inside one Slurm task.
inline std::optional<int> job_rank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const auto rank = parse_integer<int>(setting(name))) return rank;
  }
  return std::nullopt;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
