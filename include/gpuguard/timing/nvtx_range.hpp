#pragma once

// Ranges, spans and marks, with their code.

#include <gpuguard/timing/scopes/nvtx_range.hpp>

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/scopes/range_engine_impl.hpp>
#endif
