#include "process_tree.hpp"

#include <chrono>
#include <csignal>
#include <filesystem>
#include <iterator>
#include <map>
#include <thread>

#include <gpuguard/detail/base/files.hpp>

#include "process_table.hpp"

namespace command {
namespace {

/// Each with its start, as its id may pass to another process once it has ended.
using process_set = std::map<int, std::uint64_t>;

void drop_ended(process_set& processes) {
  for (auto each = processes.begin(); each != processes.end();)
    each = progress::has_ended(each->first, each->second) ? processes.erase(each) : std::next(each);
}

/// By parent and not by group: torchrun gives each rank a session of its own, and the command's group may
/// hold the user's pipeline.
void add_descendants(process_set& processes) {
  std::error_code failure;
  for (std::filesystem::directory_iterator entry("/proc", failure), end; !failure && entry != end;
       entry.increment(failure)) {
    const auto id = gpuguard::detail::parse_integer<int>(entry->path().filename().string());
    const auto found = id ? progress::look_up_process(*id) : std::nullopt;
    if (!found) continue;
    for (const int ancestor : progress::ancestors_of(*id)) {
      if (processes.count(ancestor) == 1) processes.emplace(*id, found->start);
    }
  }
}

void signal_all(process_set& processes, int signal) {
  drop_ended(processes);
  add_descendants(processes);
  for (const auto& [id, start] : processes) ::kill(id, signal);
}

process_set set_of(const std::vector<int>& ids) {
  process_set processes;
  for (const int id : ids) {
    if (const auto entry = progress::look_up_process(id)) processes.emplace(id, entry->start);
  }
  return processes;
}

}  // namespace

std::vector<int> with_descendants(const std::vector<int>& roots) {
  process_set processes = set_of(roots);
  add_descendants(processes);
  drop_ended(processes);
  std::vector<int> ids;
  ids.reserve(processes.size());
  for (const auto& entry : processes) ids.push_back(entry.first);
  return ids;
}

bool has_own_cuda_context(int id) {
  using namespace gpuguard::detail;
  // NVML, and so a monitor such as nvidia-smi, maps only the other device files.
  return !progress::look_up_process(id).value_or(progress::process_entry()).is_fork &&
         contains(read_system_file(cat("/proc/", id, "/maps")), "/dev/nvidia-uvm");
}

void end_with_descendants(const std::vector<int>& roots) {
  using namespace std::chrono_literals;
  process_set processes = set_of(roots);
  signal_all(processes, SIGTERM);
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  for (; !processes.empty() && std::chrono::steady_clock::now() < deadline; drop_ended(processes))
    std::this_thread::sleep_for(20ms);
  signal_all(processes, SIGKILL);
}

}  // namespace command
