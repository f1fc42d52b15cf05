#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/elf/elf_file.hpp>
#include <gpuguard/detail/holds_any.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
         (linkage.soname.empty() && holds_any(elf.segments(), is_interpreter));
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
