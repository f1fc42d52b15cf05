// What the kernel says of this process's limits and of NVIDIA's module.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/base/files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The control-group directories that limit this process, innermost first: version 2's, and version 1's for
/// `controller`. `root` stands for "/".
__attribute__((cold)) inline std::vector<std::string> cgroup_directories(const std::string& controller,
                                                                         const std::string& root) {
  std::vector<std::string> directories;
  for (const std::string& line : split(read_system_file(root + "/proc/self/cgroup"), "\n")) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && !holds(split(controllers, ","), controller)) continue;

    // In a container the mount may begin part-way down the path, so missing directories are normal.
    const std::string mount = cat(root, "/sys/fs/cgroup", controllers.empty() ? "" : "/" + controller);
    for (std::string group = line.substr(second + 1); group.size() > 1; group = directory_of(group)) {
      directories.push_back(mount + group);
    }
    directories.push_back(mount);
  }
  return directories;
}

/// Nothing for "max", "-1" and a missing file.
inline std::optional<std::uint64_t> number_in_file(const std::string& path) {
  return parse_integer<std::uint64_t>(read_system_value(path));
}

/// The word after `key` in lines such as "key 123" or "key: 123 kB"; empty if there is none.
inline std::string word_after(const std::string& table, std::string_view key) {
  for (const std::string& line : split(table, "\n")) {
    if (!starts_with(line, key)) continue;
    const std::vector<std::string> words = split(line, ": \t\r");
    if (words.size() >= 2 && words[0] == key) return words[1];
  }
  return "";
}

inline std::optional<std::uint64_t> number_after(const std::string& table, std::string_view key) {
  return parse_integer<std::uint64_t>(word_after(table, key));
}

/// The smallest quota of this process's cgroups, in CPUs.
__attribute__((cold)) inline std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> least;
  for (const std::string& group : cgroup_directories("cpu", root)) {
    const std::vector<std::string> words = split(read_system_file(group + "/cpu.max"), " \n");
    const bool version_2 = words.size() == 2;
    const auto quota =
        version_2 ? parse_integer<std::uint64_t>(words[0]) : number_in_file(group + "/cpu.cfs_quota_us");
    const auto period =
        version_2 ? parse_integer<std::uint64_t>(words[1]) : number_in_file(group + "/cpu.cfs_period_us");
    if (!quota || period.value_or(0) == 0) continue;
    const double cpus = static_cast<double>(*quota) / static_cast<double>(*period);
    least = std::min(cpus, least.value_or(cpus));
  }
  return least;
}

/// "580.65.06", or empty where the kernel module is not loaded.
inline std::string kernel_module_version() {
  const std::string banner = read_system_file("/proc/driver/nvidia/version");
  for (const std::string& word : split(banner.substr(0, banner.find('\n')), " ")) {
    if (contains(word, ".") && word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return "";
}

GPUGUARD_DETAIL_END_INTERNAL
