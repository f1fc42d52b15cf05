// Working out what the loader would load, and which symbols would be missing.

#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>
#include <gpuguard/detail/checks/library_search.hpp>
#include <gpuguard/detail/files/binary_collector.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One file's need for one of NVIDIA's libraries, and what the loader would make of it.
struct library_request {
  std::string name;
  /// Empty if it would not be found.
  std::string path;
  std::string found_through;
  std::vector<std::string> searched;
  std::string requester;
  /// The file whose loading led here.
  const binary* root = nullptr;
  /// This is the package directory of its Python environment, if it is in one.
  std::string site;
  /// The files of its process, by the names that they were asked for.
  const std::map<std::string, std::string>* process = nullptr;
  /// Its functions are bound when it is loaded, rather than at their first call.
  bool binds_now = true;
};

/// `import torch` loads these.
inline bool is_core_of_pytorch(std::string_view path) {
  const std::string_view stem = library_stem(path);
  return stem == "libtorch_global_deps" || stem == "libtorch_python" || stem == "libtorch" ||
         stem == "libtorch_cuda";
}

/// Follows files through what they need, as the loader would. Nothing is loaded. A Python environment is one
/// process, in which the first file under a name serves everyone; any other file is a process of its own.
class load_tracer {
 public:
  load_tracer(const std::vector<binary>& files, python_packages& packages) : packages_(packages) {
    for (const binary& file : files) by_name_.emplace(file_name(file.module.path), &file);
    // Users import PyTorch before its extensions. NVIDIA's own libraries come last, as others decide their
    // copies.
    for (const int turn : {0, 1, 2}) {
      for (const binary& file : files) {
        const std::string& path = file.module.path;
        if (turn == (is_core_of_pytorch(path) ? 0 : (is_nvidia_library(path) ? 2 : 1))) trace(file);
      }
    }
  }

  load_tracer(const load_tracer&) = delete;
  load_tracer& operator=(const load_tracer&) = delete;

  [[nodiscard]] const std::vector<library_request>& requests() const { return requests_; }
  library_search& search() { return search_; }

  /// The copy of a library that came with the files, in `site` if that is given. Empty if there is none.
  [[nodiscard]] std::string own_copy(const std::string& site, const std::string& name,
                                     elf_machine machine = elf_machine::none) {
    std::string listed = packages_.listed_path(site, name);
    if (!listed.empty()) return loader_would_take(listed, machine) ? listed : "";
    for (auto each = by_name_.lower_bound(name); each != by_name_.end() && starts_with(each->first, name);
         ++each) {
      std::string path = tidy_path(each->second->module.path);
      const bool is_it = each->first == name || each->first[name.size()] == '.';
      if (is_it && (site.empty() || !packages_.site_of(path).empty()) && loader_would_take(path, machine))
        return path;
    }
    return "";
  }

 private:
  struct process {
    std::map<std::string, std::string> files;
    std::set<std::string> traced;
    std::set<std::string> preloaded;
  };

  const elf_linkage& linkage_of(const std::string& path) {
    const auto [entry, is_new] = linkages_.try_emplace(path);
    if (is_new) {
      const file_descriptor file = open_for_reading(path);
      const elf_file elf(file);
      if (elf.problem() == nullptr) entry->second = read_linkage(elf);
    }
    return entry->second;
  }

  process& process_for(const std::string& site, const std::string& start) {
    const auto [entry, is_new] = processes_.try_emplace(site.empty() ? start : site);
    for (const std::string& name : split(is_new ? setting("LD_PRELOAD") : "", ": ")) {
      const std::string path = tidy_path(search_.find(name));
      const std::string& soname = linkage_of(path).soname;
      if (!soname.empty() && entry->second.files.emplace(soname, path).second)
        entry->second.preloaded.insert(path);
    }
    return entry->second;
  }

  /// PyTorch loads its own nvJitLink by its path from 2.6 on, which puts it ahead of LD_LIBRARY_PATH.
  [[nodiscard]] bool is_loaded_by_path(const std::string& site, const std::string& name) const {
    const python_package* torch =
        library_stem(name) == "libnvJitLink" ? packages_.named(site, "torch") : nullptr;
    return torch != nullptr && ::strverscmp(torch->version.c_str(), "2.6") >= 0;
  }

  void trace(const binary& root) {
    constexpr std::size_t most_followed = 10'000;
    // $ORIGIN follows links for a program, but not for a library.
    const std::string start =
        root.module.executable ? real_path(root.module.path) : tidy_path(root.module.path);
    const std::string site = root.module.executable ? "" : packages_.site_of(start);
    const std::string_view stem = library_stem(start);
    // A package's own test programs are not part of its import, and cuDNN's parts have their own check.
    if (!root.named &&
        ((root.module.executable && !packages_.site_of(start).empty()) || starts_with(stem, "libcudnn_")))
      return;
    process& own = process_for(site, start);
    const auto taken = own.files.find(std::string(file_name(start)));
    if ((is_nvidia_library(start) && taken != own.files.end()) || !own.traced.insert(start).second) return;

    std::deque<std::pair<std::string, elf_linkage>> queue{{start, linkage_of(start)}};
    for (; !queue.empty() && own.traced.size() < most_followed; queue.pop_front()) {
      const auto& [path, linkage] = queue.front();
      for (const std::string& name : linkage.needed) {
        const bool is_nvidias = is_nvidia_library(name) && !is_part_of_driver(library_stem(name));
        // A plain directory lists its libraries itself.
        if (!is_nvidias && !root.named && site.empty()) continue;
        library_request request = resolve(name, path, linkage, site, own);
        if (!request.path.empty() && own.traced.insert(request.path).second) {
          queue.emplace_back(request.path, linkage_of(request.path)).second.inherited_rpath =
              search_.rpaths(path, linkage);
        }
        if (!is_nvidias) continue;
        request.root = &root;
        request.binds_now = linkage.binds_now || !root.module.executable;
        requests_.push_back(std::move(request));
      }
    }
  }

  library_request resolve(const std::string& name, const std::string& requester, const elf_linkage& linkage,
                          const std::string& site, process& own) {
    library_request request{name, {}, {}, {}, requester, nullptr, site, &own.files};
    if (const auto known = own.files.find(name); known != own.files.end()) {
      request.path = known->second;
      if (own.preloaded.count(request.path) == 1) request.found_through = "LD_PRELOAD";
      return request;
    }
    const std::string found = search_.find(name, requester, linkage);
    request.path = tidy_path(found);
    request.found_through = found.empty() ? "" : search_.source_of(found, requester, linkage);
    // Packages load a wheel's library by its path where their own search path would not reach it.
    const bool is_unreached =
        found.empty() || (!site.empty() && request.found_through == "the system's libraries");
    if (is_nvidia_library(name) && (is_unreached || is_loaded_by_path(site, name))) {
      if (std::string copy = own_copy(site, name, linkage.machine); !copy.empty()) {
        request.path = std::move(copy);
        request.found_through.clear();
      }
    }
    if (request.path.empty()) {
      request.searched = search_.places(requester, linkage);
    } else {
      own.files.emplace(name, request.path);
    }
    return request;
  }

  python_packages& packages_;
  library_search search_;
  std::multimap<std::string, const binary*> by_name_;
  std::map<std::string, elf_linkage> linkages_;
  std::map<std::string, process> processes_;
  std::vector<library_request> requests_;
};

/// It maps each of a file's version numbers to the library that it belongs to.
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
    stdx::stable_sort(missing, std::less<>());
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
