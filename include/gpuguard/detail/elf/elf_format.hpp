#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <gpuguard/detail/config.hpp>

// The parts of 64-bit ELF that gpuguard reads, with the standard's field names. <elf.h> would hand the
// application thousands of macros, some of which break libev's, LLVM's and the kernel's headers.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr std::string_view elf_magic = "\177ELF";

enum class elf_class : std::uint8_t { none = 0, bits_64 = 2 };
enum class elf_byte_order : std::uint8_t { none = 0, little_endian = 1 };
enum class elf_type : std::uint16_t { none = 0, relocatable = 1, executable = 2 };
enum class elf_machine : std::uint16_t { none = 0, x86_64 = 62, aarch64 = 183, cuda = 190 };

struct elf_header {
  std::array<char, 4> ei_magic;
  elf_class ei_class;
  elf_byte_order ei_data;
  std::array<char, 10> ei_rest;
  elf_type e_type;
  elf_machine e_machine;
  std::uint32_t e_version;
  std::uint64_t e_entry, e_phoff, e_shoff;
  std::uint32_t e_flags;
  std::uint16_t e_ehsize, e_phentsize, e_phnum, e_shentsize, e_shnum, e_shstrndx;
};

enum class segment_type : std::uint32_t { none = 0, load = 1, dynamic = 2, interpreter = 3, note = 4 };

struct elf_segment {
  segment_type p_type;
  std::uint32_t p_flags;
  std::uint64_t p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align;
};

enum class section_type : std::uint32_t {
  none = 0,
  strings = 3,
  dynamic = 6,
  no_bits = 8,
  dynamic_symbols = 11,
  needed_versions = 0x6FFFFFFE,
  symbol_versions = 0x6FFFFFFF
};

/// Stands in for a section's index that does not fit 16 bits.
inline constexpr std::uint16_t extended_section_index = 0xFFFF;

struct elf_section {
  std::uint32_t sh_name;
  section_type sh_type;
  std::uint64_t sh_flags, sh_addr, sh_offset, sh_size;
  std::uint32_t sh_link, sh_info;
  std::uint64_t sh_addralign, sh_entsize;
};

struct elf_symbol {
  std::uint32_t st_name;
  std::uint8_t st_info, st_other;
  std::uint16_t st_shndx;
  std::uint64_t st_value, st_size;

  [[nodiscard]] constexpr bool is_import() const { return st_shndx == 0; }
  [[nodiscard]] constexpr bool is_weak() const { return st_info >> 4U == 2; }
};

enum class dynamic_tag : std::int64_t {
  end = 0,
  needed = 1,
  strings = 5,
  soname = 14,
  rpath = 15,
  bind_now = 24,
  runpath = 29,
  flags = 30
};

inline constexpr std::uint64_t bind_now_flag = 0x8;

struct elf_dynamic_entry {
  dynamic_tag d_tag;
  std::uint64_t d_val;
};

struct elf_needed_file {
  std::uint16_t vn_version, vn_cnt;
  std::uint32_t vn_file, vn_aux, vn_next;
};

struct elf_needed_version {
  std::uint32_t vna_hash;
  std::uint16_t vna_flags, vna_other;
  std::uint32_t vna_name, vna_next;
};

struct elf_note {
  std::uint32_t n_namesz, n_descsz, n_type;
};

GPUGUARD_DETAIL_END_INTERNAL
