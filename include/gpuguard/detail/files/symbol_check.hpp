#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/detail/elf/elf_linkage.hpp>
#include <gpuguard/detail/files/load_tracer.hpp>
#include <gpuguard/detail/sorting.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// For each of a file's version numbers, the library that it belongs to.
inline std::map<std::uint16_t, std::string> libraries_by_version(const elf_file& elf) {
  constexpr int most_entries = 4096;
  std::map<std::uint16_t, std::string> libraries;
  const elf_section* section = elf.section_of_type(section_type::needed_versions);
  const auto table = section != nullptr ? elf.contents(*section) : std::nullopt;
  const auto strings = section != nullptr ? elf.strings_of(*section) : std::nullopt;
  int left = table && strings ? most_entries : 0;
  for (std::uint64_t at = 0; left-- > 0;) {
    const auto file = table->read<elf_needed_file>(at);
    if (!file) break;
    std::uint64_t next = at + file->vn_aux;
    for (int i = 0; i < file->vn_cnt && left-- > 0; ++i) {
      const auto version = table->read<elf_needed_version>(next).value_or(elf_needed_version{});
      libraries[version.vna_other] = text_at(strings->read_up_to(file->vn_file, 256), 0);
      next += version.vna_next;
    }
    if (file->vn_next == 0) break;
    at += file->vn_next;
  }
  return libraries;
}

/// Compares what files import with what NVIDIA's libraries export. Names alone count: the symbols' version is
/// the same for all releases of a major version.
class symbol_check {
 public:
  std::vector<std::string> missing_for(const library_request& request) {
    std::vector<std::string> missing;
    // NCCL's symbols have no version to tell their library by, only its name.
    const std::string prefix = lower_case(library_stem(request.name).substr(3));
    for (const auto& [symbol, library] : symbols_of(request.requester).imports) {
      const std::size_t start = std::min(symbol.find_first_not_of('_'), symbol.size());
      const bool is_its = library.empty() ? lower_case(symbol.substr(start, prefix.size())) == prefix
                                          : library == request.name;
      if (is_its && !exports(request.path, symbol) &&
          (!library.empty() || !may_be_elsewhere(request, symbol)))
        missing.push_back(symbol);
    }
    sort_stably(missing, std::less<>());
    return missing;
  }

 private:
  struct symbols {
    /// Each with the library that its version names, if it has one.
    std::vector<std::pair<std::string, std::string>> imports;
    std::vector<std::string> needed;
    std::optional<std::set<std::string>> exports;
  };

  bool may_be_elsewhere(const library_request& request, const std::string& symbol) {
    for (const auto& [name, path] : *request.process) {
      if (exports(path, symbol)) return true;
    }
    // One that is absent, or was not followed, may have it: cusparseLtInit begins like cuSPARSE's own.
    for (const std::string& name : symbols_of(request.requester).needed) {
      const std::string stem = lower_case(library_stem(name));
      if (request.process->count(name) == 0 && stem.size() > 5 &&
          contains(lower_case(symbol), stem.substr(3)))
        return true;
    }
    return false;
  }

  bool exports(const std::string& path, const std::string& name) {
    std::optional<std::set<std::string>>& all = symbols_of(path).exports;
    if (!all) {
      all.emplace();
      // PyTorch has a hundred thousand C++ names, and none is ever in question.
      const bool keeps_mangled = is_nvidia_library(path);
      const file_descriptor file = open_for_reading(path);
      for_each_dynamic_symbol(elf_file(file), [&](std::string_view each, const elf_symbol& symbol) {
        if (!symbol.is_import() && (keeps_mangled || !starts_with(each, "_Z"))) all->emplace(each);
      });
    }
    return all->count(name) == 1;
  }

  symbols& symbols_of(const std::string& path) {
    const auto [entry, is_new] = files_.try_emplace(path);
    symbols& known = entry->second;
    if (!is_new) return known;
    const file_descriptor file = open_for_reading(path);
    const elf_file elf(file);
    known.needed = read_linkage(elf).needed;
    std::map<std::uint16_t, std::string> libraries = libraries_by_version(elf);
    const elf_section* table = elf.section_of_type(section_type::symbol_versions);
    const auto versions =
        table != nullptr ? elf.records<std::uint16_t>(*table) : std::vector<std::uint16_t>();
    std::size_t place = 0;
    for_each_dynamic_symbol(elf, [&](std::string_view name, const elf_symbol& symbol) {
      const std::uint16_t version = place < versions.size() ? versions[place++] : 0;
      if (symbol.is_import() && !symbol.is_weak() && !name.empty())
        known.imports.emplace_back(name, libraries[version]);
    });
    return known;
  }

  std::map<std::string, symbols> files_;
};

GPUGUARD_DETAIL_END_INTERNAL
