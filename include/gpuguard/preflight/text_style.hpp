#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct text_style {
  bool colour = false;
  /// Spell out passed and skipped checks too, in place of one line for each kind.
  bool verbose = false;
};

GPUGUARD_DETAIL_END_INTERFACE
