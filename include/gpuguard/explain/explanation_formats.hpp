#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/explain/explanation.hpp>
#include <gpuguard/preflight/text_style.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// For a terminal or a log. The verbose style spells out small findings and the other ranks too.
[[nodiscard]] std::string to_text(const explanation& why, const text_style& style = {});

/// The form that `gpuguard explain --json` prints.
[[nodiscard]] std::string to_json(const explanation& why);

/// Prints in one write, so that ranks sharing a log do not interleave. Colour is used only on a terminal.
void print_explanation(const explanation& why, std::FILE* stream = stderr, bool verbose = false);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/explain/explanation_formats_impl.hpp>
#endif
