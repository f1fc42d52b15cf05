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

/// It goes by parent and not by group: torchrun gives each rank a session of its own, and the command's group
/// may hold the user's pipeline.
void add_descendants(process_set& processes) {
  std::error_code failure;
  for (std::filesystem::directory_iterator entry("/proc", failure), end; !failure && entry != end;
       entry.increment(failure)) {
    const auto id = parse_integer<int>(entry->path().filename().string());
    const auto found = id ? look_up_process(*id) : std::nullopt;
    if (!found) continue;
    for (const int ancestor : ancestors_of(*id)) {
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
    if (const auto entry = look_up_process(id)) processes.emplace(id, entry->start);
  }
  return processes;
}

}  // namespace

std::optional<process_entry> look_up_process(int id) {
  // The program's name comes before the last bracket, and may hold anything.
  const std::string line = read_system_file(cat("/proc/", id, "/stat"));
  const std::vector<std::string> fields = split(line.substr(line.rfind(')') + 1), " ");
  constexpr std::size_t start_field = 19;
  if (fields.size() <= start_field) return std::nullopt;
  constexpr unsigned forked_without_exec = 0x40;
  // A process whose first thread alone has ended shows as ended too.
  const bool has_more_threads = parse_integer<int>(fields[17]) > 1;
  return process_entry{fields[0][0] == 'Z' && has_more_threads ? 'S' : fields[0][0],
                       parse_integer<int>(fields[1]).value_or(0),
                       parse_integer<std::uint64_t>(fields[start_field]).value_or(0),
                       (parse_integer<unsigned>(fields[6]).value_or(0) & forked_without_exec) != 0};
}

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
