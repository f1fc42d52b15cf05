#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

struct text_style {
  bool colour = false;
  /// Spell out passed and skipped checks too, in place of one line for each kind.
  bool verbose = false;
};

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE
