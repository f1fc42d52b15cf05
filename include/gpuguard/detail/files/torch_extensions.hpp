#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/detail/files/binary_collector.hpp>
#include <gpuguard/detail/files/python_packages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

using symbol_set = std::set<std::string, std::less<>>;

/// The names of PyTorch's C++ functions that a file imports.
inline symbol_set imports_from_pytorch(const std::string& path) {
  symbol_set names;
  const file_descriptor file = open_for_reading(path);
  for_each_dynamic_symbol(elf_file(file), [&](std::string_view name, const elf_symbol& symbol) {
    if (!symbol.is_import() || symbol.is_weak()) return;
    for (const char* start : {"_ZN2at", "_ZNK2at", "_ZN3c10", "_ZNK3c10"}) {
      if (starts_with(name, start)) names.emplace(name);
    }
  });
  return names;
}

/// Those of `left` that no library of the two packages exports.
inline symbol_set left_unresolved(symbol_set left, const python_packages& packages,
                                  const python_package* torch, const python_package* extension) {
  for (const auto& [path, owners] : packages.listed()) {
    if (left.empty() || (owners.front() != torch && owners.front() != extension)) continue;
    const file_descriptor file = open_for_reading(path);
    for_each_dynamic_symbol(elf_file(file), [&](std::string_view name, const elf_symbol& symbol) {
      if (const auto found = symbol.is_import() ? left.end() : left.find(name); found != left.end())
        left.erase(found);
    });
  }
  return left;
}

/// Adds an entry for each package that was built for another PyTorch than the one beside it. Some ship a
/// library for each release, so without a pin it takes missing symbols in every one.
inline void find_foreign_extensions(const std::vector<binary>& files, python_packages& packages,
                                    std::vector<library_snapshot>& libraries) {
  std::map<std::string, std::vector<std::string>> by_package;
  for (const binary& file : files) {
    if (!holds(file.linkage.needed, "libtorch_cpu.so") && !holds(file.linkage.needed, "libc10.so")) continue;
    const std::string path = tidy_path(file.module.path);
    const python_package* owner = packages.owner_of(path);
    if (owner != nullptr && owner->name != "torch") by_package[owner->site + owner->name].push_back(path);
  }
  for (const auto& [key, paths] : by_package) {
    const python_package* extension = packages.owner_of(paths.front());
    const python_package* torch = packages.named(extension->site, "torch");
    if (torch == nullptr) continue;
    const std::string release = "torch==" + torch->version.substr(0, torch->version.find('+'));
    library_snapshot entry;
    for (const std::string& wish : extension->requirements) {
      const bool is_pin = starts_with(wish, "torch==") && wish.find_first_of("*,") == std::string::npos;
      const std::string pin = wish.substr(0, wish.find('+'));
      // 2.7 and 2.7.0 are one release.
      entry.other_release = entry.other_release || (is_pin && pin != release && pin + ".0" != release);
    }
    for (std::size_t i = 0; i < paths.size() && (i == 0 || !entry.missing_symbols.empty()); ++i) {
      const symbol_set missing = left_unresolved(imports_from_pytorch(paths[i]), packages, torch, extension);
      entry.missing_symbols.assign(missing.begin(), missing.end());
      entry.needed_by = paths[i];
    }
    if (!entry.other_release && entry.missing_symbols.empty()) continue;
    entry.name = "libtorch.so";
    entry.path = packages.listed_path(torch->site, entry.name);
    entry.requirements = {extension->name, release};
    libraries.push_back(std::move(entry));
  }
}

GPUGUARD_DETAIL_END_INTERNAL
