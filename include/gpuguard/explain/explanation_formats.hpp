#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/explain/explanation.hpp>
#include <gpuguard/preflight/text_style.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// For a terminal or a log. The verbose style spells out small findings and the other ranks too.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const explanation& why, const text_style& style = {});

/// The form that `gpuguard explain --json` prints.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const explanation& why);

/// Prints in one write, so that ranks sharing a log do not interleave. Colour is used only on a terminal.
GPUGUARD_DETAIL_API void print_explanation(const explanation& why, std::FILE* stream = stderr,
                                           bool verbose = false);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/explain/explanation_formats_impl.hpp>
#endif
