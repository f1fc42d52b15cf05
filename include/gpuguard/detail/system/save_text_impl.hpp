#pragma once

#include <string>
#include <string_view>

#include <gpuguard/detail/errors/raise.hpp>
#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/detail/system/save_text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void save_text(const std::string& path, std::string_view content, call_site where) {
  if (const int code = replace_file(path, content)) {
    throw_or_exit(error(write_failure_text(path, code), error_source::host, code), where);
  }
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
