#pragma once

#include <gpuguard/cluster/communicator.hpp>
#include <gpuguard/preflight/assertions.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Every rank calls it, and judges its own GPU. All get the same report, and none prints it. Throws only if
/// the all-gather fails.
[[nodiscard]] GPUGUARD_DETAIL_API report
run_preflight(const communicator& job, const requirements& needs = {},
              detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// If any rank fails, rank 0 prints the report, and every rank throws a `preflight_error` that holds it and
/// has one line of text.
GPUGUARD_DETAIL_API report assert_ready(const communicator& job, const requirements& needs = {},
                                        detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Like `assert_ready`, but every rank exits with status 1.
GPUGUARD_DETAIL_API report ready_or_exit(const communicator& job, const requirements& needs = {},
                                         detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/cluster/collective_preflight_impl.hpp>
#endif
