#pragma once

#include <set>
#include <string>
#include <vector>

#include <gpuguard/detail/binaries/cudnn_file.hpp>
#include <gpuguard/detail/elf/library_search.hpp>
#include <gpuguard/detail/host/loaded_modules.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The libraries that libcudnn.so.`major` loads on demand, each after those that it needs.
__attribute__((cold)) inline std::vector<std::string> cudnn_part_names(int major) {
  if (major == 8) return {"ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"};
  if (major == 9) {
    return {"graph",
            "ops",
            "cnn",
            "adv",
            "engines_precompiled",
            "engines_runtime_compiled",
            "heuristic",
            "engines_tensor_ir",
            "ext"};
  }
  return {};
}

/// These came after 9.19, and serve only some operations.
inline bool is_later_addition(std::string_view part) { return part == "engines_tensor_ir" || part == "ext"; }

/// The major version of a cuDNN front library, from a name such as libcudnn.so.9; nothing for any other file.
inline std::optional<int> cudnn_front_major(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::size_t suffix = name.find(".so.");
  if (library_stem(name) != "libcudnn" || suffix == std::string_view::npos) return std::nullopt;
  const std::string_view version = name.substr(suffix + 4);
  return parse_integer<std::uint8_t>(version.substr(0, version.find('.')));
}

/// Works out which files one libcudnn.so would load, and reads them.
class cudnn_install_reader {
 public:
  /// A library among `loaded` is what the loader would hand out for its name.
  cudnn_install_reader(library_search& search, const std::vector<loaded_module>& loaded)
      : search_(search), loaded_(loaded) {}

  __attribute__((cold)) void read(const std::string& front_path, cudnn_snapshot& cudnn) {
    const cudnn_file front = read_cudnn_file(front_path);
    major_ = cudnn_front_major(front.linkage.soname).value_or(cudnn_front_major(front_path).value_or(0));
    cudnn.installed = true;
    cudnn.path = front_path;
    cudnn.front_version = front.version;
    cudnn.searched = search_.places(front_path, front.linkage);
    if (!front.problem.empty()) {
      cudnn.libraries.push_back({std::string(file_name(front_path)), front_path, {}, front.problem, {}});
      return;
    }

    // Reserved, so that `requester` may point into it.
    std::vector<cudnn_file> files;
    files.reserve(cudnn_part_names(major_).size());
    for (const std::string& part : cudnn_part_names(major_)) {
      // libcudnn_graph loads the engines, by its own search path and version.
      const bool by_graph =
          (starts_with(part, "engines") || part == "heuristic") && !cudnn.libraries.front().path.empty();
      const cudnn_file& requester = by_graph ? files.front() : front;
      const std::string requester_path = by_graph ? cudnn.libraries.front().path : front_path;
      if (is_later_addition(part) && (files.front().version < 92000 ||
                                      constant_in(requester_path, cat("libcudnn_", part, ".so")).empty())) {
        continue;
      }
      const std::string path = locate("libcudnn_" + part, requester_path, requester);
      files.push_back(path.empty() ? cudnn_file{} : read_cudnn_file(path));
      const cudnn_file& file = files.back();
      cudnn.libraries.push_back({cat("libcudnn_", part, ".so.", major_),
                                 path,
                                 file.version,
                                 file.problem,
                                 {},
                                 is_later_addition(part)});
      if (file.problem.empty()) cudnn.libraries.back().error = missing_dependency(path, file.linkage);
      if (file.problem.empty() && !path.empty() && (part == "adv" || part == "adv_infer"))
        read_cublas(path, file.linkage, cudnn);
    }
    find_unresolved_imports(files, cudnn.libraries);
    cudnn.loaded_version = !files.empty() && files.front().version ? files.front().version : front.version;
  }

 private:
  /// cuDNN 9 tries its own full version first, then ever shorter names.
  std::string locate(const std::string& stem, const std::string& requester_path,
                     const cudnn_file& requester) {
    std::vector<std::string> names;
    if (major_ >= 9 && requester.version) {
      names.push_back(cat(stem, ".so.", cudnn_version_text(*requester.version)));
      names.push_back(cat(stem, ".so.", major_, ".", cudnn_minor(*requester.version)));
    }
    names.push_back(cat(stem, ".so.", major_));
    if (major_ >= 9) names.push_back(stem + ".so");
    for (const std::string& name : names) {
      std::string path = find(name, requester_path, requester.linkage);
      if (!path.empty()) return path;
    }
    return "";
  }

  std::string find(const std::string& name, const std::string& requester, const elf_linkage& linkage) {
    for (const loaded_module& module : loaded_) {
      if (file_name(module.path) == name) return absolute_path(module);
    }
    return search_.find(name, requester, linkage);
  }

  /// cuDNN loads cuBLASLt on demand, under a name that ends in its own CUDA major version.
  void read_cublas(const std::string& path, const elf_linkage& linkage, cudnn_snapshot& cudnn) {
    constexpr std::string_view start = "libcublasLt.so.";
    std::string name = constant_in(path, start);
    for (const std::string& needed : linkage.needed) {
      if (starts_with(needed, start)) name = needed;
    }
    const auto major = parse_integer<std::uint8_t>(name.substr(std::min(start.size(), name.size())));
    if (!major) return;
    cudnn.cuda_version = *major * 1000;
    if (find(name, path, linkage).empty()) cudnn.missing_cublas = name;
  }

  /// Slim container images often lack zlib.
  __attribute__((cold)) std::string missing_dependency(const std::string& path, const elf_linkage& linkage) {
    for (const std::string& needed : linkage.needed) {
      if (starts_with(needed, "libz.") && find(needed, path, linkage).empty()) {
        return cat("it needs ", needed, ", which is not installed");
      }
    }
    return "";
  }

  /// The libraries' private interface changes from release to release, which gives away a mixture even
  /// where a file's version cannot be read.
  static void find_unresolved_imports(const std::vector<cudnn_file>& files,
                                      std::vector<cudnn_library>& libraries) {
    std::set<std::string> exported;
    for (const cudnn_file& file : files) {
      for (const std::string& name : file.exports) exported.insert(name);
    }
    for (std::size_t i = 0; i < files.size(); ++i) {
      for (const std::string& name : files[i].imports) {
        if (exported.count(name) == 0) libraries[i].unresolved_symbol = name;
      }
    }
  }

  library_search& search_;
  const std::vector<loaded_module>& loaded_;
  int major_ = 0;
};

/// The newest cuDNN on the loader's path; empty if there is none.
inline std::string find_installed_cudnn(library_search& search, const std::string& requester = {},
                                        const elf_linkage& linkage = {}) {
  const std::string path = search.find("libcudnn.so.9", requester, linkage);
  return path.empty() ? search.find("libcudnn.so.8", requester, linkage) : path;
}

GPUGUARD_DETAIL_END_INTERNAL
