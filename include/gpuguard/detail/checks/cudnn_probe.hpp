// Finding out which cuDNN a program gets, and whether all its parts are there.

#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>
#include <gpuguard/detail/checks/library_search.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>

// Reads a cuDNN library's version and symbols from its file. Loading it is no option: a broken install
// aborts the process, and a healthy one costs tens of MiB.

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct cudnn_file {
  std::string problem;
  elf_linkage linkage;
  std::optional<int> version;
  /// Only the names that hold "cudnn" are kept. They are what the libraries need from each other.
  std::vector<std::string> imports;
  std::vector<std::string> exports;
};

/// System packages name their files libcudnn_ops.so.9.14.0; wheels do not.
inline std::optional<int> version_in_file_name(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::vector<std::string> parts = split(name.substr(std::min(name.find(".so."), name.size())), ".");
  if (parts.size() != 4) return std::nullopt;
  const auto major = parse_integer<std::uint8_t>(parts[1]);
  const auto minor = parse_integer<std::uint8_t>(parts[2]);
  const auto patch = parse_integer<std::uint8_t>(parts[3]);
  if (!major || !minor || !patch) return std::nullopt;
  return encode_cudnn_version(*major, *minor, *patch);
}

/// Some libraries export a variable with one byte each for the patch, minor and major version.
inline std::optional<int> version_in_variable(const elf_file& elf, std::uint64_t offset) {
  const auto bytes = elf.bytes().read<std::array<std::uint8_t, 4>>(offset);
  if (!bytes || (*bytes)[3] != 0 || ((*bytes)[2] != 8 && (*bytes)[2] != 9)) return std::nullopt;
  return encode_cudnn_version((*bytes)[2], (*bytes)[1], (*bytes)[0]);
}

/// The engine libraries export no version. But beside their one export lies the handshake that makes cuDNN
/// refuse a stranger: `cmp $version, %edi`, with the mismatch status (1002) next to it. Nothing if it is not
/// there.
inline std::optional<int> version_in_handshake(const elf_file& elf, std::uint64_t export_offset) {
  constexpr std::uint64_t reach = 8192;
  constexpr std::size_t nearby = 48;
  if (elf.header().e_machine != elf_machine::x86_64) return std::nullopt;
  const std::string code = elf.bytes().read_up_to(export_offset - std::min(export_offset, reach), 2 * reach);
  for (std::size_t at = code.find("\x81\xFF", nearby); at != std::string::npos;
       at = code.find("\x81\xFF", at + 1)) {
    const int version = byte_range(code).read<std::int32_t>(at + 2).value_or(0);
    const bool beside_status = contains(code.substr(at - nearby, 2 * nearby), {"\xEA\x03\0\0", 4});
    if (version >= 90000 && version < 100000 && beside_status) return version;
  }
  return std::nullopt;
}

/// libcudnn.so.9 exports no version either, but formats its siblings' names from its own:
/// `mov $minor, %r9d; mov $9, %r8d`. The patch level is left at 0.
inline std::optional<int> version_in_name_formatting(const elf_file& elf) {
  if (elf.header().e_machine != elf_machine::x86_64) return std::nullopt;
  const std::string code = elf.bytes().read_up_to(0, std::uint64_t{256} << 10U);
  const std::size_t at = code.find(std::string_view("\0\0\0\x41\xB8\x09\0\0\0", 9), 3);
  if (at == std::string::npos || code.compare(at - 3, 2, "\x41\xB9") != 0) return std::nullopt;
  return encode_cudnn_version(9, static_cast<unsigned char>(code[at - 1]), 0);
}

inline void read_cudnn_symbols(const elf_file& elf, cudnn_file& file) {
  for_each_dynamic_symbol(elf, [&](std::string_view name, const elf_symbol& symbol) {
    if (symbol.is_import()) {
      if (contains(name, "cudnn") && !symbol.is_weak()) {
        file.imports.push_back(std::string(name));
      }
      return;
    }
    if (contains(name, "cudnn")) file.exports.push_back(std::string(name));
    const bool is_version =
        starts_with(name, "cudnn_") && contains(name, "_version") && symbol.st_size == sizeof(std::int32_t);
    if (!is_version && !starts_with(name, "dummy")) return;
    const auto offset = elf.offset_of(symbol.st_value);
    if (offset && !file.version) {
      file.version = is_version ? version_in_variable(elf, *offset) : version_in_handshake(elf, *offset);
    }
  });
  if (!file.version && file.linkage.soname == "libcudnn.so.9") file.version = version_in_name_formatting(elf);
}

/// The first of the file's constants that begins with `start`, as cuDNN has one for each library that it may
/// load. Empty if there is none.
__attribute__((cold)) inline std::string constant_in(const std::string& path, std::string_view start) {
  const file_descriptor descriptor = open_for_reading(path);
  const elf_file elf(descriptor);
  const elf_section* section = elf.section_named(".rodata");
  const auto constants = section != nullptr ? elf.contents(*section) : std::nullopt;
  const auto at = constants ? constants->find(start) : std::nullopt;
  return at ? std::string(text_at(constants->read_up_to(*at, 256), 0)) : "";
}

__attribute__((cold)) inline cudnn_file read_cudnn_file(const std::string& path) {
  cudnn_file file;
  const file_descriptor descriptor = open_for_reading(path);
  const elf_file elf(descriptor);
  if (elf.problem() != nullptr) {
    file.problem = elf.problem();
    return file;
  }
  file.linkage = read_linkage(elf);
  read_cudnn_symbols(elf, file);
  if (!file.version) file.version = version_in_file_name(real_path(path));
  return file;
}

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

// Null unless the module links cuDNN, which is how a static cuDNN shows. A weak reference asks nothing of the
// linker.
static int linked_cudnn_create(void**) __attribute__((weakref("cudnnCreate")));

/// Whether, and which, cuDNN the application has loaded. It makes no cuDNN call.
__attribute__((cold)) inline cudnn_snapshot probe_cudnn(const std::vector<loaded_module>& loaded,
                                                        std::optional<int> compiled_version) {
  cudnn_snapshot cudnn;
  const loaded_module* front = nullptr;
  bool linked_otherwise = &linked_cudnn_create != nullptr;
  for (const loaded_module& module : loaded) {
    const std::string_view stem = library_stem(module.path);
    if (stem == "libcudnn" && front == nullptr) front = &module;
    if (stem == "libcudnn_graph" || stem == "libcudnn_ops_infer") linked_otherwise = true;
    if (stem == "libtorch_cuda") {
      cudnn.framework = "libtorch";
      linked_otherwise =
          linked_otherwise ||
          shared_library::if_loaded(module.path.c_str()).find<void()>("cudnnCreate") != nullptr;
    }
  }

  cudnn.loaded_by_app = front != nullptr || linked_otherwise;
  cudnn.compiled_version = compiled_version;
  if (front != nullptr) {
    library_search search(front->path.c_str());
    cudnn_install_reader(search, loaded).read(absolute_path(*front), cudnn);
  } else if (!linked_otherwise) {
    library_search search;
    cudnn.path = find_installed_cudnn(search);
    cudnn.installed = !cudnn.path.empty();
    cudnn.searched = search.places();
  }
  return cudnn;
}

GPUGUARD_DETAIL_END_INTERNAL
