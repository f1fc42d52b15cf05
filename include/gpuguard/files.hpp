// The start-up checks for programs that are not running. gpuguard-doctor is built on them.

#include <gpuguard/preflight.hpp>

#ifndef GPUGUARD_DETAIL_FILES_HPP
#define GPUGUARD_DETAIL_FILES_HPP

#include <functional>
#include <string>
#include <vector>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Binaries to judge without running them.
struct file_selection {
  /// Programs, libraries, object files, fat binaries and directories. They are read, never loaded.
  std::vector<std::string> paths = {};
  /// Judge the files against these alone, which needs no GPU. Empty: against this host and its GPUs.
  std::vector<compute_capability> targets = {};
  /// Called for each entry of a directory, before it is read.
  std::function<void(const std::string& path)> progress = {};
};

namespace detail {

GPUGUARD_DETAIL_API snapshot probe_files(const file_selection& files, const requirements& needs,
                                         call_site where);

}  // namespace detail

/// Like `take_snapshot`, but of a program that is not this process: its files stand in for the loaded ones.
/// Throws `error` if a path that was named cannot be read. A damaged file in a directory is noted in the
/// snapshot instead.
[[nodiscard]] GPUGUARD_DETAIL_THROWS inline snapshot take_snapshot_of(const file_selection& files,
                                                                      const requirements& needs = {}) {
  return detail::probe_files(files, needs, detail::call_site());
}

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/files/impl.hpp>
#elif GPUGUARD_DETAIL_DEVICE_PASS
#include <dirent.h>
#endif

#endif  // GPUGUARD_DETAIL_FILES_HPP
