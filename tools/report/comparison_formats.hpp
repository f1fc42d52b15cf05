#pragma once

#include <string>

#include <gpuguard/preflight.hpp>

#include "report/comparison.hpp"

namespace reporting {

std::string to_text(const comparison& result, const gpuguard::text_style& style = {});

/// docs/recordings.md describes it.
std::string to_json(const comparison& result);

}  // namespace reporting
