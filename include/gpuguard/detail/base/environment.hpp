// Settings from environment variables, and the names of this host, rank and thread.

#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The variable without the blanks round it; empty if it is not set.
inline std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value != nullptr ? value : ""));
}

/// A switch. A value that is neither on nor off is reported, and counts as not set.
inline std::optional<bool> switch_setting(const char* name) {
  const std::string value = lower_case(setting(name));
  if (value == "1" || value == "true" || value == "on" || value == "yes") return true;
  if (value == "0" || value == "false" || value == "off" || value == "no") return false;
  if (!value.empty()) warn_once(name, cat(name, "=", setting(name), " is ignored: use 1 or 0"));
  return std::nullopt;
}

inline std::optional<unsigned> count_setting(const char* name) {
  const std::string value = setting(name);
  const auto count = parse_integer<unsigned>(value);
  if (count && *count > 0) return count;
  if (!value.empty()) warn_once(name, cat(name, "=", value, " is ignored: use a whole number from 1 up"));
  return std::nullopt;
}

inline std::optional<std::chrono::milliseconds> duration_setting(const char* name) {
  const std::string value = setting(name);
  const auto time = parse_duration(value);
  if (!time && !value.empty()) warn_once(name, cat(name, "=", value, " is ignored: ", duration_advice));
  return time;
}

inline std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

inline std::uint32_t thread_id() { return static_cast<std::uint32_t>(::syscall(SYS_gettid)); }

using variable_reader = stdx::function_ref<std::string(const char*)>;

struct own_environment {
  std::string operator()(const char* name) const { return setting(name); }
};

inline std::optional<int> first_number_in(std::initializer_list<const char*> variables,
                                          variable_reader read = own_environment()) {
  for (const char* name : variables) {
    // Slurm writes counts for several hosts as 4(x2),3.
    const std::string text = read(name);
    if (const auto number = parse_integer<int>(text.substr(0, text.find_first_of("(,")))) return number;
  }
  return std::nullopt;
}

inline std::optional<int> job_size(variable_reader read = own_environment()) {
  return first_number_in({"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, read);
}

inline std::optional<int> ranks_on_this_host() {
  return first_number_in({"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                          "SLURM_STEP_TASKS_PER_NODE"});
}

inline int host_in_job(variable_reader read = own_environment()) {
  return first_number_in({"NODE_RANK", "GROUP_RANK", "CROSS_RANK", "SLURM_NODEID"}, read).value_or(0);
}

/// Lightning names each host's number and the job's size, but not how the job is shared out. It takes one
/// rank for each GPU unless it is told otherwise. 0 if nothing is known.
__attribute__((cold)) inline int ranks_on_each_host(int host, int local_rank, variable_reader read) {
  if (const auto count = first_number_in({"LOCAL_WORLD_SIZE", "LOCAL_SIZE"}, read)) return *count;
  const int size = first_number_in({"WORLD_SIZE"}, read).value_or(0);
  const int hosts = first_number_in({"NNODES", "CROSS_SIZE", "SLURM_NNODES"}, read).value_or(0);
  if (size > 0 && hosts > host) return size / hosts;
  constexpr int most_gpus = 64;
  int gpus = static_cast<int>(split(read("CUDA_VISIBLE_DEVICES"), ",").size());
  for (int i = gpus == 0 ? 0 : most_gpus; i < most_gpus; ++i)
    gpus += ::access(cat("/dev/nvidia", i).c_str(), F_OK) == 0 ? 1 : 0;
  const auto fits = [&](int count) {
    return count > local_rank && size % count == 0 && (size == 0 || size / count > host);
  };
  if (fits(gpus)) return gpus;
  for (int count = std::min(size, most_gpus); count > 0; --count) {
    if (fits(count)) return count;
  }
  return 0;
}

/// This process's rank in its job. `spawn_index` is its number among those of `torch.multiprocessing.spawn`.
__attribute__((cold)) inline std::optional<int> rank_of_process(variable_reader read,
                                                                std::optional<int> spawn_index) {
  if (const auto rank = first_number_in({"RANK"}, read)) return rank;
  const std::optional<int> named = first_number_in({"LOCAL_RANK"}, read);
  const std::optional<int> local = named ? named : spawn_index;
  // Slurm comes last, as mpirun starts its ranks inside one Slurm task.
  const auto task = first_number_in({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}, read);
  const auto tasks = first_number_in({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, read);
  const auto local_task =
      first_number_in({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}, read);
  // A task that has started no ranks of its own is one itself.
  if (!local || *local < 0 ||
      (task && !spawn_index && local == local_task.value_or(*task) && tasks == job_size(read)))
    return task;
  const int host = host_in_job(read);
  if (host <= 0) return local;
  const std::int64_t before = std::int64_t{host} * ranks_on_each_host(host, *local, read);
  constexpr int most_ranks = 1 << 24;
  return before > 0 && before + *local < most_ranks ? std::optional(static_cast<int>(before) + *local)
                                                    : std::nullopt;
}

inline std::optional<int> job_rank() { return rank_of_process(own_environment(), std::nullopt); }

GPUGUARD_DETAIL_END_INTERNAL
