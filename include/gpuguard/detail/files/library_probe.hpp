// The NVIDIA libraries, and the cuDNN, that a set of files would get.

#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/cudnn_probe.hpp>
#include <gpuguard/detail/checks/host_probe.hpp>
#include <gpuguard/detail/files/load_tracer.hpp>
#include <gpuguard/detail/files/python_packages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A module that only wraps one library is imported when someone asks for that library, and may lack it.
inline bool is_optional(const library_request& request, const std::vector<binary>& files) {
  const std::string& path = request.root->module.path;
  if (request.root->named || is_core_of_pytorch(path)) return false;
  const std::string name = lower_case(file_name(path));
  if (contains(name, "tensorrt") || contains(name, lower_case(library_stem(request.name).substr(3, 6))))
    return true;
  if (family_of_builds(path).empty()) return false;
  return stdx::any_of(files,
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
  /// There is one for each of `libraries_`.
  std::vector<std::string> sites_;
  std::map<std::string, std::size_t> places_;
};

enum class cudnn_use { none, on_demand, built_in };

/// How a file that does not link cuDNN uses it all the same.
inline cudnn_use hidden_cudnn_use(const std::string& path) {
  // The name is built in pieces, or every program that holds this code would seem to use cuDNN.
  const std::string function = cat("cudnn", "Destroy");
  const std::string kernel = cat("_ZN5", "cudnn");
  const file_descriptor file = open_for_reading(path);
  const elf_file elf(file);
  if (elf.problem() != nullptr || elf.header().e_type == elf_type::relocatable) {
    return elf.bytes().find(function) ? cudnn_use::on_demand : cudnn_use::none;
  }
  bool defines_it = false;
  bool imports_it = false;
  for_each_dynamic_symbol(elf, [&](std::string_view name, const elf_symbol& symbol) {
    if (name == "cudnnCreate" || name == "cudnnBackendExecute")
      (symbol.is_import() ? imports_it : defines_it) |= !symbol.is_weak();
  });
  // Stubs that load it on demand define its functions too, but keep their names for dlsym and have no
  // kernels.
  const bool names_it = !constant_in(path, function).empty();
  if (names_it ? !constant_in(path, kernel).empty() : defines_it) return cudnn_use::built_in;
  return names_it || imports_it ? cudnn_use::on_demand : cudnn_use::none;
}

/// 92000 from "nvidia-cudnn-cu13==9.20.0.48", or from ">=9.20,<10".
inline std::optional<int> oldest_cudnn_in(const std::string& requirement) {
  for (const std::string& clause : split(requirement.substr(project_of(requirement).size()), ",")) {
    const std::vector<std::string> numbers = split(clause, "=>~.");
    if (numbers.size() < 2 || clause.front() == '<' || clause.front() == '!') continue;
    const auto major = parse_integer<std::uint8_t>(numbers[0]);
    const auto minor = parse_integer<std::uint8_t>(numbers[1]);
    if (major && minor) return encode_cudnn_version(*major, *minor, 0);
  }
  return std::nullopt;
}

/// Finds the cuDNN installs that files would load, and those among the files. Nothing is loaded.
class install_finder {
 public:
  install_finder(const std::vector<binary>& files, load_tracer& tracer, python_packages& packages)
      : files_(files), tracer_(tracer), packages_(packages) {}

  std::vector<cudnn_snapshot> find(bool required) {
    for (const library_request& request : tracer_.requests()) {
      if (cudnn_front_major(request.name)) add_linked(request);
    }
    bool has_pytorch = false;
    bool has_other_files = false;
    for (const binary& file : files_) {
      has_pytorch = has_pytorch || library_stem(file.module.path) == "libtorch_cuda";
      has_other_files = has_other_files || !is_nvidia_library(file.module.path);
    }
    for (const binary& file : files_) {
      const bool is_open = is_pytorch(file.module.path) ? !pytorch_has_it_ : installs_.empty();
      if (is_open && may_use_cudnn(file, required)) add_hidden(file, required);
    }
    const bool is_unused = installs_.empty() && has_other_files;
    for (const binary& file : files_) {
      if (cudnn_front_major(file.module.path)) add(tidy_path(file.module.path), {});
    }
    for (const binary& file : files_) add_wish_of(file);
    if (has_pytorch && !pytorch_has_it_) {
      add_unused().framework = "libtorch";
    } else if (required && (is_unused || installs_.empty())) {
      add_unused();
    }
    return std::move(installs_);
  }

  /// Where no file is named, the cuDNN on the loader's path is the one to judge.
  std::vector<cudnn_snapshot> find_installed() {
    add(tidy_path(find_installed_cudnn(tracer_.search())), {}, tracer_.search().places());
    return std::move(installs_);
  }

 private:
  /// Searching every file of an environment would take seconds.
  static bool may_use_cudnn(const binary& file, bool required) {
    const module_snapshot& module = file.module;
    return !is_nvidia_library(module.path) && module.error.empty() &&
           (required || file.named || !module.containers.empty() || is_pytorch(module.path));
  }

  void add_linked(const library_request& request) {
    const std::string& needed_by = request.root->named ? request.root->module.path : request.requester;
    pytorch_has_it_ = pytorch_has_it_ || is_pytorch(request.requester);
    if (request.path.empty() && is_optional(request, files_)) return;
    const bool is_awaited = is_left_to_pip(request, packages_);
    cudnn_snapshot* cudnn = add(is_awaited ? "" : request.path, needed_by, request.searched);
    if (cudnn == nullptr) return;
    cudnn->left_to_pip = is_awaited;
    cudnn->needed_major = cudnn_front_major(request.name);
    cudnn->compiled_version = oldest_wanted_by(request.requester, request.name);
    const python_package* wheel = packages_.owner_of(packages_.listed_path(request.site, request.name));
    if (!cudnn->compiled_version && wheel != nullptr &&
        tracer_.own_copy(request.site, request.name).empty()) {
      cudnn->compiled_version = oldest_cudnn_in(wheel->pin());
    }
  }

  void add_hidden(const binary& file, bool required) {
    const cudnn_use use = hidden_cudnn_use(file.module.path);
    if (use == cudnn_use::none) return;
    pytorch_has_it_ = pytorch_has_it_ || is_pytorch(file.module.path);
    if (use == cudnn_use::built_in) {
      cudnn_snapshot& cudnn = installs_.emplace_back();
      cudnn.loaded_by_app = true;
      cudnn.needed_by = file.module.path;
      return;
    }
    const std::string path = tidy_path(file.module.path);
    const std::string site = packages_.site_of(path);
    std::string found = tracer_.own_copy(site, "libcudnn.so.9");
    if (found.empty()) found = tracer_.own_copy(site, "libcudnn.so.8");
    // Unless it is required, nothing says that the file will ever ask for the host's.
    if (found.empty() && required)
      found = tidy_path(find_installed_cudnn(tracer_.search(), path, file.linkage));
    if (!found.empty() || required) add(found, file.module.path, tracer_.search().places(path, file.linkage));
  }

  /// A file that loads cuDNN on demand takes its environment's, whoever else uses that.
  void add_wish_of(const binary& file) {
    if (file.module.containers.empty() || is_nvidia_library(file.module.path)) return;
    const std::string path = tidy_path(file.module.path);
    const std::optional<int> oldest = oldest_wanted_by(path, "libcudnn.so");
    if (!oldest) return;
    const std::string own =
        tracer_.own_copy(packages_.site_of(path), cat("libcudnn.so.", cudnn_major(*oldest)));
    for (cudnn_snapshot& cudnn : installs_) {
      if (own.empty() || cudnn.path != own || !(cudnn.loaded_version < oldest) ||
          cudnn.compiled_version >= oldest || hidden_cudnn_use(path) != cudnn_use::on_demand)
        continue;
      cudnn.compiled_version = oldest;
      cudnn.needed_by = file.module.path;
    }
  }

  /// PyTorch and JAX refuse a cuDNN older than the one that they ask for. JAX is released as several wheels,
  /// of which one asks for all, under an extra.
  std::optional<int> oldest_wanted_by(const std::string& path, const std::string& library) {
    const python_package* owner = packages_.owner_of(path);
    if (owner == nullptr) return std::nullopt;
    std::optional<int> oldest = oldest_cudnn_in(wish_of(*owner, library));
    const std::string family = owner->name.substr(0, owner->name.rfind('-') + 1);
    for (const python_package& other : packages_.all()) {
      if (!oldest && !family.empty() && starts_with(other.name, family) && other.version == owner->version &&
          other.site == owner->site)
        oldest = oldest_cudnn_in(wish_of(other, library));
    }
    return oldest;
  }

  cudnn_snapshot& add_unused() {
    cudnn_snapshot cudnn;
    cudnn.loaded_by_app = false;
    cudnn.path = installs_.empty() ? find_installed_cudnn(tracer_.search()) : installs_.front().path;
    cudnn.installed = !cudnn.path.empty();
    return *installs_.insert(installs_.begin(), std::move(cudnn));
  }

  /// Null if it is there already.
  cudnn_snapshot* add(const std::string& path, const std::string& needed_by,
                      const std::vector<std::string>& searched = {}) {
    // The key is the directory and the major version, because libcudnn.so.9 and libcudnn.so.9.14.0 are one
    // install.
    if (!seen_.insert(cat(directory_of(path), " ", cudnn_front_major(path).value_or(0))).second)
      return nullptr;
    cudnn_snapshot& cudnn = installs_.emplace_back();
    cudnn.installed = false;
    cudnn.needed_by = needed_by;
    cudnn.searched = searched;
    if (!path.empty()) cudnn_install_reader(tracer_.search(), {}).read(path, cudnn);
    const std::string site = packages_.site_of(path);
    const python_package* wheel = packages_.owner_of(path);
    // Its package loads cuBLAS first, or pip has yet to fetch it.
    if (!cudnn.missing_cublas.empty() &&
        ((wheel != nullptr && !wheel->installed && packages_.owners_of(path).size() == 1) ||
         is_loaded_anyway(cudnn.missing_cublas, site))) {
      cudnn.missing_cublas.clear();
    }
    return &cudnn;
  }

  bool is_loaded_anyway(const std::string& name, const std::string& site) {
    const auto finds_it = [&name](const library_request& request) {
      return request.name == name && !request.path.empty();
    };
    return !tracer_.own_copy(site, name).empty() || stdx::any_of(tracer_.requests(), finds_it);
  }

  const std::vector<binary>& files_;
  load_tracer& tracer_;
  python_packages& packages_;
  bool pytorch_has_it_ = false;
  std::set<std::string> seen_;
  std::vector<cudnn_snapshot> installs_;
};

GPUGUARD_DETAIL_END_INTERNAL
