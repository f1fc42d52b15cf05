#pragma once

// Tells gpuguard's own files from the user's, which it must never replace.

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/system/files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Texts that all stand near the start of every file of one kind.
using file_marks = std::vector<std::string_view>;

inline file_marks recording_marks() { return {"\"gpuguard_recording\":", "\"host\":"}; }

/// Whether saving to `path` would destroy something else than a file with these marks.
inline bool holds_other_data(const std::string& path, const file_marks& marks) {
  struct stat file {};
  if (::stat(path.c_str(), &file) != 0 || file.st_size == 0 || is_written_in_place(path)) return false;
  std::string start;
  read_whole(path, 1024, start);
  return holds_any(marks, [&start](std::string_view mark) { return !contains(start, mark); });
}

/// `path` if it is not taken; otherwise the first that is not of "model.gpuguard.pt", "model.gpuguard-2.pt"
/// and so on.
template <class IsTaken>
std::string first_free_name(const std::string& path, IsTaken is_taken) {
  const std::size_t name = path.size() - file_name(path).size();
  const std::size_t dot = path.rfind('.');
  const std::size_t stem = dot != std::string::npos && dot > name ? dot : path.size();
  std::string free = path;
  for (int tries = 1; is_taken(free); ++tries)
    free = cat(path.substr(0, stem), ".gpuguard", tries > 1 ? cat("-", tries) : "", path.substr(stem));
  return free;
}

inline std::string spared_file_text(const std::string& wanted, const std::string& taken) {
  return cat(wanted, " holds something else and stays as it is; gpuguard's file is ", taken);
}

GPUGUARD_DETAIL_END_INTERNAL
