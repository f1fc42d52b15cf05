#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/elf/elf_file.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// What a file asks of the dynamic loader.
struct elf_linkage {
  std::vector<std::string> needed;
  std::string soname;
  std::string rpath;
  std::string runpath;
};

inline elf_linkage read_linkage(const elf_file& elf) {
  elf_linkage linkage;
  const elf_section* dynamic = elf.section_of_type(section_type::dynamic);
  const auto strings = dynamic != nullptr ? elf.strings_of(*dynamic) : std::nullopt;
  if (!strings) return linkage;

  constexpr std::size_t most_entries = 4096;
  std::vector<elf_dynamic_entry> entries = elf.records<elf_dynamic_entry>(*dynamic);
  entries.resize(std::min(entries.size(), most_entries));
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
  }
  return linkage;
}

/// A position-independent program has the type of a library, but an interpreter and no soname.
inline bool is_executable(const elf_file& elf, const elf_linkage& linkage) {
  const auto is_interpreter = [](const elf_segment& segment) {
    return segment.p_type == segment_type::interpreter;
  };
  return elf.header().e_type == elf_type::executable ||
         (linkage.soname.empty() &&
          std::any_of(elf.segments().begin(), elf.segments().end(), is_interpreter));
}

/// Calls `visit(name, symbol)` for each import and export.
template <class Visit>
void for_each_dynamic_symbol(const elf_file& elf, Visit&& visit) {
  const elf_section* table = elf.section_of_type(section_type::dynamic_symbols);
  const auto strings = table != nullptr ? elf.strings_of(*table) : std::nullopt;
  if (!strings) return;
  const std::string names = strings->read_up_to(0, strings->size());
  for (const elf_symbol& symbol : elf.records<elf_symbol>(*table)) {
    visit(text_at(names, symbol.st_name), symbol);
  }
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
