#pragma once

#include <functional>

#include <gpuguard/core/algorithm_choice.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Tells the `benchmark_mode` check how the application's own code picks algorithms. `source` is asked at
/// each preflight, and outranks libtorch's flag and any tuner. Pass `nullptr` to withdraw it.
GPUGUARD_DETAIL_API void declare_benchmark_mode(std::function<algorithm_choice()> source);

GPUGUARD_DETAIL_API void declare_benchmark_mode(algorithm_choice choice);

/// Switches every tuner, now and to come, and libtorch's flag where libtorch is loaded. Returns false if
/// nothing in the process obeys it yet; the `benchmark_mode` check then still has no source.
GPUGUARD_DETAIL_API bool set_benchmark_mode(bool enabled);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/process/benchmark_mode_impl.hpp>
#endif
