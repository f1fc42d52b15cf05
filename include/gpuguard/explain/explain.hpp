#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/explain/explanation.hpp>
#include <gpuguard/explain/recording.hpp>
#include <gpuguard/preflight/preflight_error.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Finds the steps, and what they lose time to. It needs no GPU, and reads nothing but its argument.
[[nodiscard]] GPUGUARD_DETAIL_API explanation explain(const recording& run);

/// The same for the ranks of one job. The result describes the lowest, and has the rest in `others`.
[[nodiscard]] GPUGUARD_DETAIL_API explanation explain(const std::vector<recording>& ranks);

/// Throws `preflight_error` on a warning of any GPU or rank, unless its check is in `allowed`. So it does if
/// nothing was recorded, or fewer than two steps; that check is `steps`.
GPUGUARD_DETAIL_API void assert_efficient(const explanation& why,
                                          const std::vector<std::string>& allowed = {},
                                          detail::call_site where = detail::call_site());

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/explain/explain_impl.hpp>
#endif
