#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <gpuguard/detail/elf/shared_library.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One raw LZ4 block, as CUDA 12 packs device code. Nothing unless it gives exactly `size` bytes.
inline std::optional<std::string> unpack_lz4(std::string_view packed, std::size_t size) {
  std::string out;
  const auto take_byte = [&packed]() -> std::size_t {
    if (packed.empty()) return 0;
    const auto byte = static_cast<unsigned char>(packed.front());
    packed.remove_prefix(1);
    return byte;
  };
  // A four-bit length of 15 goes on in whole bytes, until one is below 255.
  const auto take_length = [&](std::size_t length) {
    for (bool more = length == 15; more;) {
      const std::size_t extra = take_byte();
      length += extra;
      more = extra == 255;
    }
    return length;
  };

  while (!packed.empty()) {
    const std::size_t token = take_byte();
    const std::size_t literals = take_length(token >> 4U);
    if (literals > packed.size() || literals > size - out.size()) return std::nullopt;
    out += packed.substr(0, literals);
    packed.remove_prefix(literals);
    if (out.size() == size) break;

    std::size_t distance = take_byte();
    distance |= take_byte() << 8U;
    const std::size_t repeat = take_length(token & 15U) + 4;
    if (distance == 0 || distance > out.size() || repeat > size - out.size()) return std::nullopt;
    for (std::size_t i = 0; i < repeat; ++i) out += out[out.size() - distance];
  }
  if (out.size() != size) return std::nullopt;
  return out;
}

/// One zstd frame, as CUDA 13 packs device code. Nothing where the system has no libzstd.
inline std::optional<std::string> unpack_zstd(std::string_view packed, std::size_t size) {
  static auto* const decompress =
      shared_library::load("libzstd.so.1")
          .find<std::size_t(void*, std::size_t, const void*, std::size_t)>("ZSTD_decompress");
  std::string out(size, '\0');
  if (decompress == nullptr || decompress(out.data(), size, packed.data(), packed.size()) != size) {
    return std::nullopt;
  }
  return out;
}

GPUGUARD_DETAIL_END_INTERNAL
