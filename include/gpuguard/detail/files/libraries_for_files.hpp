#pragma once

#include <map>
#include <string>
#include <vector>

#include <gpuguard/detail/files/symbol_check.hpp>
#include <gpuguard/detail/files/wheel_choice.hpp>
#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/host/cudnn_install.hpp>
#include <gpuguard/detail/host/library_probe.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A module that only wraps one library is imported when someone asks for that library, and may lack it.
inline bool is_optional(const library_request& request, const std::vector<binary>& files) {
  const std::string& path = request.root->module.path;
  if (request.root->named || is_core_of_pytorch(path)) return false;
  const std::string name = lower_case(file_name(path));
  if (contains(name, "tensorrt") || contains(name, lower_case(library_stem(request.name).substr(3, 6))))
    return true;
  if (family_of_builds(path).empty()) return false;
  return holds_any(files,
                   [&](const binary& other) { return are_alternative_builds(path, other.module.path); });
}

/// A wheel that was only unpacked gets its libraries from pip later, not from this host.
inline bool is_left_to_pip(const library_request& request, python_packages& packages) {
  const python_package* owner = packages.owner_of(tidy_path(request.root->module.path));
  return owner != nullptr && !owner->installed && packages.site_of(request.path) != request.site &&
         packages.listed_path(request.site, request.name).empty();
}

/// Turns what the loader would do into one entry for each of NVIDIA's libraries.
class library_lister {
 public:
  library_lister(const std::vector<binary>& files, load_tracer& tracer, python_packages& packages,
                 bool for_another_host)
      : files_(files), tracer_(tracer), packages_(packages), for_another_host_(for_another_host) {}

  std::vector<library_snapshot> list() {
    for (const library_request& request : tracer_.requests()) {
      if (!is_left_to_pip(request, packages_) && (!request.path.empty() || is_missed(request))) add(request);
    }
    for (const binary& file : files_) {
      const std::string path = tidy_path(file.module.path);
      if (!is_nvidia_library(path) || starts_with(library_stem(path), "libcudnn_")) continue;
      // Nothing links them. A cuDNN may be loaded on demand, and a ruined file was meant to be.
      if (!file.module.error.empty() || cudnn_front_major(path))
        entry_for(std::string(file_name(path)), path, packages_.site_of(path)).error = file.module.error;
    }
    for (const auto& [path, owners] : packages_.listed()) {
      // NVRTC loads it for every compile. Other files that nothing links are often removed on purpose.
      if (library_stem(path) != "libnvrtc-builtins" || contains(file_name(path), ".alt") ||
          ::access(path.c_str(), F_OK) == 0)
        continue;
      entry_for(std::string(file_name(path)), "", owners.front()->site).needed_by = directory_of(path);
    }
    for (std::size_t i = 0; i < libraries_.size(); ++i) describe_wheels(libraries_[i], packages_, sites_[i]);
    add_overwritten(packages_, libraries_);
    return std::move(libraries_);
  }

 private:
  static bool is_essential(const library_request& request) {
    return request.site.empty() ? request.root->named && request.root->module.executable
                                : is_core_of_pytorch(request.root->module.path);
  }

  /// Whether it matters that a library is not found.
  bool is_missed(const library_request& request) {
    // A plain library may be loaded by a program that knows where to look.
    if (request.site.empty()) return is_essential(request) && !for_another_host_;
    if (is_optional(request, files_)) return false;
    if (is_essential(request) || !for_another_host_) return true;
    // The other host may have a toolkit, unless this environment is meant to bring its own.
    const std::string family = cat(library_stem(request.name), ".so");
    const auto relative = request.process->lower_bound(family);
    return !packages_.listed_path(request.site, request.name).empty() ||
           (relative != request.process->end() && starts_with(relative->first, family) &&
            packages_.owner_of(relative->second) != nullptr);
  }

  library_snapshot& entry_for(const std::string& name, const std::string& path, const std::string& site) {
    const auto [place, is_new] = places_.try_emplace(cat(name, "\n", path, "\n", site), libraries_.size());
    if (is_new) {
      sites_.push_back(site);
      library_snapshot& library = libraries_.emplace_back();
      library.name = name;
      library.path = path;
    }
    return libraries_[place->second];
  }

  void add(const library_request& request) {
    library_snapshot& library = entry_for(request.name, request.path, request.site);
    if (library.needed_by.empty()) begin(library, request);
    if (request.path.empty() || !library.error.empty() || !library.missing_symbols.empty()) return;
    if (library_stem(request.requester) == "libcublas" && library_stem(request.name) == "libcublasLt") {
      compare_with_own_cublas_lt(request.requester, library);
      // PyTorch may load the right one by its path, so symbols prove nothing.
      if (library.other_release && !request.site.empty()) return;
    }
    if (starts_with(library_stem(request.requester), "libcudnn") ||
        (!request.site.empty() && is_optional(request, files_) && !is_nvidia_library(request.requester)))
      return;
    library.missing_symbols = symbols_.missing_for(request);
    if (library.missing_symbols.empty()) return;
    library.needed_by = request.requester;
    library.essential = request.binds_now;
  }

  void begin(library_snapshot& library, const library_request& request) {
    library.needed_by = request.requester;
    library.essential = is_essential(request);
    library.found_through = request.found_through;
    if (request.path.empty()) return;
    const file_descriptor file = open_for_reading(request.path);
    const elf_file elf(file);
    library.error = ruin_of(request.path);
    if (library.error.empty()) library.error = cat(elf.problem());
    std::string own = request.site.empty() ? cat(directory_of(request.requester), "/", request.name)
                                           : tracer_.own_copy(request.site, request.name);
    const bool is_in_environment = !request.site.empty() && packages_.site_of(request.path) == request.site;
    if (!is_in_environment && loader_would_take(own, elf_machine::none) &&
        real_path(own) != real_path(request.path))
      library.own_copy = std::move(own);
  }

  const std::vector<binary>& files_;
  load_tracer& tracer_;
  python_packages& packages_;
  bool for_another_host_;
  symbol_check symbols_;
  std::vector<library_snapshot> libraries_;
  /// Of each of `libraries_`.
  std::vector<std::string> sites_;
  std::map<std::string, std::size_t> places_;
};

GPUGUARD_DETAIL_END_INTERNAL
