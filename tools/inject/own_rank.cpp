#include "inject/own_rank.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <map>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/record/python_frames.hpp>

namespace inject {
namespace {

using namespace gpuguard::detail;

template <class Value>
bool read_safely(Value& value, const void* from) {
  const iovec here{static_cast<void*>(&value), sizeof value};
  const iovec there{const_cast<void*>(from), sizeof value};
  return ::process_vm_readv(::getpid(), &here, 1, &there, 1, 0) > 0;
}

/// The start of each variable. `getenv` could crash on our threads, as the program may call `setenv`
/// meanwhile and so free the list. The kernel's copy only fails.
std::map<std::string, std::string> copy_environment() {
  std::map<std::string, std::string> variables;
  const char* entry = nullptr;
  for (char** place = environ; read_safely(entry, static_cast<const void*>(place)) && entry != nullptr;
       ++place) {
    std::array<char, 256> start{};
    read_safely(start, entry);
    start.back() = '\0';
    const std::string_view text = start.data();
    if (const std::size_t sign = text.find('='); sign != std::string_view::npos)
      variables.emplace(text.substr(0, sign), trim(text.substr(sign + 1)));
  }
  return variables;
}

job_place place_by(variable_reader read, std::optional<int> spawn_index) {
  job_place place{rank_of_process(read, spawn_index), job_size(read), {}};
  // Slurm's count is of its tasks, within which these ranks may have been started.
  if (place.rank >= place.ranks || (spawn_index && read("WORLD_SIZE").empty())) place.ranks.reset();
  if (!place.rank || place.ranks.value_or(1) <= 1) return place;
  place.job = cat(*place.ranks, " ranks");
  for (const char* name : {"SLURM_JOB_ID", "MASTER_PORT", "PMIX_NAMESPACE"})
    place.job += " " + read(name).substr(0, 128);
  return place;
}

}  // namespace

job_place own_place_in_job() {
  static const std::optional<int> spawn_index = python_reader(python_runtime()).spawn_index();
  static const job_place& at_first = *new job_place(place_by(own_environment(), spawn_index));
  if (at_first.rank && at_first.ranks > 1) return at_first;
  std::map<std::string, std::string> variables = copy_environment();
  const job_place now = place_by([&variables](const char* name) { return variables[name]; }, spawn_index);
  return now.rank ? now : at_first;
}

}  // namespace inject
