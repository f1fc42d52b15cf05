// Reading ELF files and archives, which may be damaged.

#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/stdx.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Part of an open file, or of memory. Every read is bounds-checked, since the bytes are not to be trusted.
/// Files are read rather than mapped: that adds nothing to the process's memory, and survives truncation.
class byte_range {
 public:
  explicit byte_range(std::string_view memory) : memory_(memory.data()), size_(memory.size()) {}

  /// Nothing unless `file` is a regular file.
  static std::optional<byte_range> of(const file_descriptor& file) {
    struct stat status {};
    if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return byte_range(file.get(), static_cast<std::uint64_t>(status.st_size));
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  [[nodiscard]] std::optional<byte_range> slice(std::uint64_t at, std::uint64_t length) const {
    if (!covers(at, length)) return std::nullopt;
    byte_range part = *this;
    part.start_ += at;
    part.size_ = length;
    return part;
  }

  template <class Record>
  [[nodiscard]] std::optional<Record> read(std::uint64_t at) const {
    static_assert(std::is_trivially_copyable_v<Record>);
    Record record{};
    if (!covers(at, sizeof record) || !copy(at, reinterpret_cast<char*>(&record), sizeof record)) {
      return std::nullopt;
    }
    return record;
  }

  [[nodiscard]] std::optional<std::string> read_text(std::uint64_t at, std::uint64_t length) const {
    if (!covers(at, length) || length > largest_read) return std::nullopt;
    std::string text(length, '\0');
    if (!copy(at, text.data(), text.size())) return std::nullopt;
    return text;
  }

  /// Up to `length` bytes; fewer at the end of the range.
  [[nodiscard]] std::string read_up_to(std::uint64_t at, std::uint64_t length) const {
    return at < size_ ? read_text(at, std::min(length, size_ - at)).value_or("") : "";
  }

  [[nodiscard]] bool starts_with(std::string_view magic) const {
    return read_up_to(0, magic.size()) == magic;
  }

  /// Where `text` first stands.
  [[nodiscard]] std::optional<std::uint64_t> find(std::string_view text) const {
    constexpr std::uint64_t block = std::uint64_t{64} << 10U;
    for (std::uint64_t at = 0; at < size_; at += block) {
      const std::string part = read_up_to(at, block + text.size());
      if (const void* hit = ::memmem(part.data(), part.size(), text.data(), text.size())) {
        return at + static_cast<std::uint64_t>(static_cast<const char*>(hit) - part.data());
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr std::uint64_t largest_read = std::uint64_t{64} << 20U;

  byte_range(int file, std::uint64_t length) : file_(file), size_(length) {}

  [[nodiscard]] bool covers(std::uint64_t at, std::uint64_t length) const {
    return at <= size_ && length <= size_ - at;
  }

  bool copy(std::uint64_t at, char* into, std::size_t length) const {
    if (length > 0 && memory_ != nullptr) {
      std::memcpy(into, memory_ + start_ + at, length);
      return true;
    }
    for (std::size_t done = 0; done < length;) {
      const ssize_t got = ::pread(file_, into + done, length - done, static_cast<off_t>(start_ + at + done));
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) return false;
      done += static_cast<std::size_t>(got);
    }
    return true;
  }

  const char* memory_ = nullptr;
  int file_ = -1;
  std::uint64_t start_ = 0;
  std::uint64_t size_ = 0;
};

/// The NUL-terminated text at `at` in a string table; empty if `at` lies outside it.
inline std::string_view text_at(std::string_view table, std::uint64_t at) {
  // A table without terminators must not make each of its many names cost the whole table.
  constexpr std::size_t longest = 4096;
  if (at >= table.size()) return {};
  const std::string_view rest = table.substr(at, longest);
  return rest.substr(0, rest.find('\0'));
}

// A static library, without the macros of <ar.h>.

inline constexpr std::string_view archive_magic = "!<arch>\n";

inline bool has_archive_magic(const byte_range& bytes) { return bytes.starts_with(archive_magic); }

struct archive_member_header {
  std::array<char, 48> name_date_owner_and_mode;
  /// The size is in decimal, padded with spaces.
  std::array<char, 10> size;
  std::array<char, 2> end_mark;
};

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

/// What a file asks of the dynamic loader.
struct elf_linkage {
  std::vector<std::string> needed;
  std::string soname;
  std::string rpath;
  std::string runpath;
  /// The RPATHs of the files that led to this one, with their tokens expanded.
  std::string inherited_rpath;
  /// None stands for this host's.
  elf_machine machine = elf_machine::none;
  bool binds_now = false;
};

__attribute__((cold)) inline elf_linkage read_linkage(const elf_file& elf) {
  elf_linkage linkage;
  linkage.machine = elf.header().e_machine;
  const elf_section* dynamic = elf.section_of_type(section_type::dynamic);
  if (dynamic == nullptr) return linkage;
  const auto strings = elf.strings_of(*dynamic);
  if (!strings) return linkage;

  constexpr std::size_t most_entries = 4096;
  std::vector<elf_dynamic_entry> entries = elf.records<elf_dynamic_entry>(*dynamic);
  while (entries.size() > most_entries) entries.pop_back();
  for (const elf_dynamic_entry& entry : entries) {
    const auto text = [&](std::uint64_t longest) {
      return std::string(strings->read_up_to(entry.d_val, longest).c_str());
    };
    constexpr std::uint64_t longest_name = 4096;
    constexpr std::uint64_t longest_path_list = 65536;
    if (entry.d_tag == dynamic_tag::end) break;
    if (entry.d_tag == dynamic_tag::needed) linkage.needed.push_back(text(longest_name));
    if (entry.d_tag == dynamic_tag::soname) linkage.soname = text(longest_name);
    if (entry.d_tag == dynamic_tag::rpath) linkage.rpath = text(longest_path_list);
    if (entry.d_tag == dynamic_tag::runpath) linkage.runpath = text(longest_path_list);
    linkage.binds_now = linkage.binds_now || entry.d_tag == dynamic_tag::bind_now ||
                        (entry.d_tag == dynamic_tag::flags && (entry.d_val & bind_now_flag) != 0);
  }
  return linkage;
}

/// A position-independent program has the type of a library, but an interpreter and no soname.
inline bool is_executable(const elf_file& elf, const elf_linkage& linkage) {
  const auto is_interpreter = [](const elf_segment& segment) {
    return segment.p_type == segment_type::interpreter;
  };
  return elf.header().e_type == elf_type::executable ||
         (linkage.soname.empty() && stdx::any_of(elf.segments(), is_interpreter));
}

/// Calls `visit(name, symbol)` for each import and export.
template <class Visit>
__attribute__((cold)) void for_each_dynamic_symbol(const elf_file& elf, Visit&& visit) {
  const elf_section* table = elf.section_of_type(section_type::dynamic_symbols);
  const auto strings = table != nullptr ? elf.strings_of(*table) : std::nullopt;
  if (!strings) return;
  const std::string names = strings->read_up_to(0, strings->size());
  for (const elf_symbol& symbol : elf.records<elf_symbol>(*table)) {
    visit(text_at(names, symbol.st_name), symbol);
  }
}

GPUGUARD_DETAIL_END_INTERNAL
