#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/host/compute_capability.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE std::string to_string(compute_capability capability) {
  return detail::cat(capability.major, ".", capability.minor);
}

__attribute__((cold)) GPUGUARD_DETAIL_INLINE std::optional<compute_capability> parse_compute_capability(
    std::string_view text) {
  const std::string lowered = detail::lower_case(detail::trim(text));
  std::string_view rest = lowered;
  for (const std::string_view prefix : {"sm_", "sm", "compute_"}) {
    if (detail::starts_with(rest, prefix)) rest.remove_prefix(prefix.size());
  }
  // As PyTorch's and CMake's lists have them.
  for (const std::string_view suffix : {"+ptx", "-real", "-virtual"}) {
    if (detail::ends_with(rest, suffix)) rest.remove_suffix(suffix.size());
  }
  if (!rest.empty() && (rest.back() == 'a' || rest.back() == 'f')) rest.remove_suffix(1);
  std::string digits(rest);
  if (digits.size() >= 3 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);

  // "12" is far more likely a slip for 12.0 than a card from 2009, and "900" is __CUDA_ARCH__ for 9.0.
  constexpr int oldest = 20;
  const int newest = digits == rest ? 199 : 999;
  const auto number = detail::parse_integer<int>(digits);
  if (!number || *number < oldest || *number > newest) return std::nullopt;
  return compute_capability{*number / 10, *number % 10};
}

GPUGUARD_DETAIL_END_INTERFACE
