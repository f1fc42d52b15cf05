#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/preflight/report.hpp>
#include <gpuguard/preflight/text_style.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// The report for a terminal or a log: failures first, a healthy host in a few lines.
[[nodiscard]] std::string to_text(const report& result, const text_style& style = {});

/// Prints in one write, so that ranks sharing a log do not interleave. Colour is used only on a terminal.
void print_report(const report& result, std::FILE* stream = stderr, bool verbose = false);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/report_text_impl.hpp>
#endif
