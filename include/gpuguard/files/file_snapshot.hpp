#pragma once

#include <gpuguard/core/error.hpp>
#include <gpuguard/detail/files/probe_files.hpp>
#include <gpuguard/files/file_selection.hpp>
#include <gpuguard/host/snapshot.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Like `take_snapshot`, but of a program that is not this process: its files stand in for the loaded ones.
/// Throws `error` if a path that was named cannot be read. A damaged file in a directory is noted in the
/// snapshot instead.
[[nodiscard]] GPUGUARD_DETAIL_THROWS inline snapshot take_snapshot_of(const file_selection& files,
                                                                      const requirements& needs = {}) {
  return detail::probe_files(files, needs, detail::call_site());
}

GPUGUARD_DETAIL_END_INTERFACE
