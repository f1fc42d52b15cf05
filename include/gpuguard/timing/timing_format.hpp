#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

enum class timing_format { table, json, csv, trace };

GPUGUARD_DETAIL_END_INTERFACE
