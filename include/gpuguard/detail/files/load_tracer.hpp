#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/detail/elf/library_search.hpp>
#include <gpuguard/detail/files/binary_collector.hpp>
#include <gpuguard/detail/process/settings.hpp>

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
  /// Of its Python environment, if it is in one.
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

GPUGUARD_DETAIL_END_INTERNAL
