#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

enum class timing_format { table, json, csv, trace };

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE
