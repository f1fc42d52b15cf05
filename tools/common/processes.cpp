#include "common/processes.hpp"

#include <chrono>
#include <csignal>
#include <filesystem>
#include <iterator>
#include <map>
#include <thread>

#include <gpuguard/detail/base/files.hpp>

namespace common {
namespace {

using namespace gpuguard::detail;

/// Each process has its start, as its id may pass to another process once it has ended.
using process_set = std::map<int, std::uint64_t>;

void drop_ended(process_set& processes) {
  for (auto each = processes.begin(); each != processes.end();)
    each = has_ended(each->first, each->second) ? processes.erase(each) : std::next(each);
}

void add_descendants(process_set& processes) {
  std::vector<int> roots;
  for (const auto& entry : processes) roots.push_back(entry.first);
  for (const int id : descendants_of(roots)) {
    if (const auto found = look_up_process(id)) processes.emplace(id, found->start);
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
    if (const auto entry = look_up_process(id)) processes.emplace(id, entry->start);
  }
  return processes;
}

}  // namespace

bool has_ended(int id, std::uint64_t start) {
  const std::optional<process_entry> entry = look_up_process(id);
  return !entry || entry->start != start || entry->state == 'Z' || entry->state == 'X';
}

std::vector<int> ancestors_of(int id) {
  constexpr std::size_t most = 32;
  std::vector<int> ancestors;
  for (auto entry = look_up_process(id); entry && entry->parent > 0 && ancestors.size() < most;
       entry = look_up_process(entry->parent))
    ancestors.push_back(entry->parent);
  return ancestors;
}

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
  // NVML, and so a monitor such as nvidia-smi, maps only the other device files.
  return !look_up_process(id).value_or(process_entry()).is_fork &&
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

}  // namespace common
