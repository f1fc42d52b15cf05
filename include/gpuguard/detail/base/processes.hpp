// What /proc says of processes.

#pragma once

#include <dirent.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct process_entry {
  /// The kernel's letter: R running, T stopped, Z ended.
  char state = 0;
  int parent = 0;
  std::uint64_t start = 0;
  /// It still runs its parent's program, as a data loader's worker does.
  bool is_fork = false;
};

/// `id` may be a thread's. Nothing if there is none.
inline std::optional<process_entry> look_up_process(int id) {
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

/// All processes below `roots`. It goes by parent and not by group: torchrun gives each rank a session of its
/// own, and the command's group may hold the user's pipeline.
inline std::vector<int> descendants_of(std::vector<int> roots) {
  std::vector<std::pair<int, int>> parents;
  if (DIR* all = ::opendir("/proc")) {
    while (const dirent* entry = ::readdir(all)) {
      const std::optional<int> id = parse_integer<int>(entry->d_name);
      if (const auto found = id ? look_up_process(*id) : std::nullopt)
        parents.emplace_back(*id, found->parent);
    }
    ::closedir(all);
  }
  const auto given = static_cast<std::ptrdiff_t>(roots.size());
  for (std::size_t i = 0; i < roots.size(); ++i) {
    for (const auto& [id, parent] : parents) {
      if (parent == roots[i] && !holds(roots, id)) roots.push_back(id);
    }
  }
  roots.erase(roots.begin(), roots.begin() + given);
  return roots;
}

GPUGUARD_DETAIL_END_INTERNAL
