#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/elf/byte_range.hpp>
#include <gpuguard/detail/elf/elf_format.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool has_elf_magic(const byte_range& bytes) { return bytes.starts_with(elf_magic); }

/// The headers of a 64-bit little-endian ELF file.
class elf_file {
 public:
  explicit elf_file(const byte_range& bytes) : bytes_(bytes), problem_(read_headers()) {}

  /// `file` must outlive it. One that did not open, or is no regular file, counts as not an ELF file.
  explicit elf_file(const file_descriptor& file) : elf_file(byte_range::of(file).value_or(byte_range(""))) {}

  /// Why the file cannot be used; null if it can.
  [[nodiscard]] const char* problem() const { return problem_; }
  /// 32-bit or big-endian: well-formed perhaps, but nothing that CUDA runs.
  [[nodiscard]] bool is_foreign() const { return foreign_; }

  [[nodiscard]] const byte_range& bytes() const { return bytes_; }
  [[nodiscard]] const elf_header& header() const { return header_; }
  [[nodiscard]] const std::vector<elf_segment>& segments() const { return segments_; }
  [[nodiscard]] const std::vector<elf_section>& sections() const { return sections_; }
  [[nodiscard]] std::string_view name_of(const elf_section& section) const {
    return text_at(section_names_, section.sh_name);
  }

  [[nodiscard]] const elf_section* section_of_type(section_type type) const {
    for (const elf_section& section : sections_) {
      if (section.sh_type == type) return &section;
    }
    return nullptr;
  }

  [[nodiscard]] const elf_section* section_named(std::string_view name) const {
    const auto found = std::find_if(sections_.begin(), sections_.end(),
                                    [&](const elf_section& section) { return name_of(section) == name; });
    return found != sections_.end() ? &*found : nullptr;
  }

  [[nodiscard]] std::optional<byte_range> contents(const elf_section& section) const {
    return bytes_.slice(section.sh_offset, section.sh_size);
  }

  /// The string table that `section` takes its names from.
  [[nodiscard]] std::optional<byte_range> strings_of(const elf_section& section) const {
    if (section.sh_link >= sections_.size()) return std::nullopt;
    return contents(sections_[section.sh_link]);
  }

  template <class Record>
  [[nodiscard]] std::vector<Record> records(const elf_section& section) const {
    std::vector<Record> table;
    read_table(section.sh_offset, section.sh_size / sizeof(Record), table);
    return table;
  }

  /// Where the bytes of a virtual address lie in the file.
  [[nodiscard]] std::optional<std::uint64_t> offset_of(std::uint64_t address) const {
    for (const elf_segment& segment : segments_) {
      if (segment.p_type == segment_type::load && address >= segment.p_vaddr &&
          address - segment.p_vaddr < segment.p_filesz) {
        return segment.p_offset + (address - segment.p_vaddr);
      }
    }
    return std::nullopt;
  }

 private:
  template <class Record>
  bool read_table(std::uint64_t at, std::uint64_t count, std::vector<Record>& table) const {
    if (count == 0) return true;
    if (count > bytes_.size() / sizeof(Record)) return false;
    const auto raw = bytes_.read_text(at, count * sizeof(Record));
    if (!raw) return false;
    table = std::vector<Record>(count);
    std::memcpy(table.data(), raw->data(), raw->size());
    return true;
  }

  const char* read_headers() {
    if (!has_elf_magic(bytes_)) return "it is not an ELF file";
    const auto first = bytes_.read<elf_header>(0);
    if (!first) return "it is truncated inside its ELF header";
    header_ = *first;
    foreign_ = header_.ei_class != elf_class::bits_64 || header_.ei_data != elf_byte_order::little_endian;
    if (foreign_) return "it is not a 64-bit little-endian ELF file";

    if (!read_table(header_.e_phoff, header_.e_phnum, segments_)) {
      return "it is truncated or corrupt: its program headers lie outside the file";
    }
    return header_.e_shoff != 0 ? read_sections() : nullptr;
  }

  const char* read_sections() {
    constexpr const char* outside = "it is truncated or corrupt: its section headers lie outside the file";
    if (header_.e_shentsize != sizeof(elf_section)) {
      return "it is corrupt: its section headers have the wrong size";
    }
    // Counts that do not fit the ELF header are kept in section 0.
    const auto overflow = bytes_.read<elf_section>(header_.e_shoff);
    if (!overflow) return outside;
    if (!read_table(header_.e_shoff, header_.e_shnum != 0 ? header_.e_shnum : overflow->sh_size, sections_)) {
      return outside;
    }

    const std::size_t names =
        header_.e_shstrndx != extended_section_index ? header_.e_shstrndx : overflow->sh_link;
    if (names >= sections_.size() || sections_[names].sh_type != section_type::strings) {
      return "it is corrupt: it has no table of section names";
    }
    auto table = bytes_.read_text(sections_[names].sh_offset, sections_[names].sh_size);
    if (!table) return "it is truncated or corrupt: its section names lie outside the file";
    section_names_ = std::move(*table);
    return nullptr;
  }

  byte_range bytes_;
  elf_header header_{};
  bool foreign_ = false;
  std::vector<elf_segment> segments_;
  std::vector<elf_section> sections_;
  std::string section_names_;
  const char* problem_;
};

GPUGUARD_DETAIL_END_INTERNAL
