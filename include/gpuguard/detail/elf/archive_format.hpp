#pragma once

#include <array>
#include <string_view>

#include <gpuguard/detail/elf/byte_range.hpp>

// A static library, without the macros of <ar.h>.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr std::string_view archive_magic = "!<arch>\n";

inline bool has_archive_magic(const byte_range& bytes) { return bytes.starts_with(archive_magic); }

struct archive_member_header {
  std::array<char, 48> name_date_owner_and_mode;
  /// In decimal, padded with spaces.
  std::array<char, 10> size;
  std::array<char, 2> end_mark;
};

GPUGUARD_DETAIL_END_INTERNAL
