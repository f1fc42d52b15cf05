#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/preflight/report.hpp>
#include <gpuguard/preflight/text_style.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// The report for a terminal or a log: failures first, a healthy host in a few lines.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const report& result, const text_style& style = {});

/// Prints in one write, so that ranks sharing a log do not interleave. Colour is used only on a terminal.
GPUGUARD_DETAIL_API void print_report(const report& result, std::FILE* stream = stderr, bool verbose = false);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/report_text_impl.hpp>
#endif
