#pragma once

#include <string>

#include <gpuguard/detail/explain/recording_name.hpp>
#include <gpuguard/detail/process/warnings.hpp>
#include <gpuguard/detail/system/own_files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE std::string name_for_recording(const std::string& path) {
  std::string free = first_free_name(
      path, [](const std::string& name) { return holds_other_data(name, recording_marks()); });
  if (free != path) warn_once("spared " + path, spared_file_text(path, free));
  return free;
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
