#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// 64-bit FNV-1a in hex. Stored files hold it, so it must never change.
inline std::string fingerprint(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001B3U;
  return hex(hash, 16);
}

GPUGUARD_DETAIL_END_INTERNAL
