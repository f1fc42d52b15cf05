// The check `cudnn`.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/checks/findings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The installs that NVIDIA supports.
enum class cudnn_edition { full, jit, inference_only };

inline bool is_part_of(cudnn_edition edition, const std::string& library) {
  if (edition == cudnn_edition::inference_only) return !contains(library, "_train");
  return edition == cudnn_edition::full || contains(library, "_graph") ||
         contains(library, "runtime_compiled");
}

/// Whether every library beyond those of `edition` is absent, and there is such a library.
inline bool has_no_more_than(cudnn_edition edition, const cudnn_snapshot& cudnn) {
  bool lacks_one = false;
  for (const cudnn_library& library : cudnn.libraries) {
    if (library.optional || is_part_of(edition, library.name)) continue;
    if (!library.path.empty()) return false;
    lacks_one = true;
  }
  return lacks_one;
}

inline bool is_used_by_pytorch(const cudnn_snapshot& cudnn) {
  return !cudnn.framework.empty() || is_pytorch(cudnn.needed_by);
}

__attribute__((cold)) inline cudnn_edition edition_of(const snapshot& host, const cudnn_snapshot& cudnn,
                                                      const requirements& needs) {
  constexpr int first_to_follow_its_files = 91400;
  if (cudnn.libraries.empty() || !contains(cudnn.libraries.front().name, "_graph")) {
    // Benchmark mode is required by programs that train.
    const bool may_infer =
        needs.benchmark_mode != usage::required && has_no_more_than(cudnn_edition::inference_only, cudnn);
    return may_infer ? cudnn_edition::inference_only : cudnn_edition::full;
  }
  const std::string setting = variable(host, "CUDNN_LIB_CONFIG").value_or("");
  if (setting == "GRAPH_JIT_ONLY") return cudnn_edition::jit;
  if (cudnn.loaded_version < first_to_follow_its_files) return cudnn_edition::full;
  // PyTorch also calls the legacy API, which the JIT libraries lack.
  const bool follows_files = (setting.empty() || setting == "AUTO") && !is_used_by_pytorch(cudnn);
  return setting == "JIT" || (follows_files && has_no_more_than(cudnn_edition::jit, cudnn))
             ? cudnn_edition::jit
             : cudnn_edition::full;
}

/// What is known of the wheel behind a cuDNN; null if nothing.
inline const library_snapshot* library_behind(const snapshot& host, const cudnn_snapshot& cudnn) {
  for (const library_snapshot& library : host.libraries) {
    if (starts_with(library.name, "libcudnn.so") && library.path == cudnn.path) return &library;
  }
  return nullptr;
}

/// A library of another install that the loader takes although it comes to the front library's own directory
/// later. Reinstalling would not displace it.
inline const cudnn_library* intruder_in(const cudnn_snapshot& cudnn) {
  const std::string home = directory_of(cudnn.path);
  for (const std::string& place : cudnn.searched) {
    if (place == home) break;
    for (const cudnn_library& library : cudnn.libraries) {
      if (directory_of(library.path) == place) return &library;
    }
  }
  return nullptr;
}

/// Some wheels bundle the front library alone, under a name of their own, and leave the rest to the library
/// path.
inline bool is_bundled_front(const cudnn_snapshot& cudnn) {
  return starts_with(file_name(cudnn.path), "libcudnn-") && contains(cudnn.path, ".libs/");
}

/// How to get one whole cuDNN loaded: `otherwise`, unless the library path or a wheel is known to be at
/// fault.
__attribute__((cold)) inline std::string cudnn_remedy(const snapshot& host, const cudnn_snapshot& cudnn,
                                                      const std::string& otherwise) {
  const library_snapshot* library = library_behind(host, cudnn);
  if (library != nullptr && !library->own_copy.empty()) return remedy_for(*library);
  if (const auto version = cudnn.front_version ? cudnn.front_version : cudnn.loaded_version;
      version && is_bundled_front(cudnn)) {
    return cat("pip install 'nvidia-cudnn-cu12==", cudnn_major(*version), ".", cudnn_minor(*version),
               ".*' (or its build for the package's CUDA), and put site-packages/nvidia/cudnn/lib and "
               "nvidia/cublas/lib first on LD_LIBRARY_PATH");
  }
  if (const cudnn_library* intruder = intruder_in(cudnn)) return path_remedy(intruder->path, cudnn.path);
  if (contains(cudnn.path, "/cudnn_jit/") && !is_used_by_pytorch(cudnn)) {
    return "set CUDNN_LIB_CONFIG=JIT, so that this JIT build leaves other installs alone; or install the "
           "full cuDNN";
  }
  const std::string command = library != nullptr ? pip_remedy(*library) : "";
  return command.empty() ? otherwise : command;
}

inline std::string cudnn_wheel(const cudnn_snapshot& cudnn) {
  return cudnn.cuda_version ? cat("nvidia-cudnn-cu", *cudnn.cuda_version / 1000) : "nvidia-cudnn-cuNN";
}

/// The wheel for the CUDA version that the file which needs cuDNN was built with.
inline std::string cudnn_wheel_for_user(const snapshot& host, cudnn_snapshot cudnn) {
  for (std::size_t i = 0; host.modules && i < host.modules->size(); ++i) {
    const module_snapshot& module = (*host.modules)[i];
    if (file_name(module.path) == file_name(cudnn.needed_by)) cudnn.cuda_version = module.runtime_version;
  }
  return cudnn_wheel(cudnn);
}

inline std::string reinstall_cudnn(const snapshot& host, const cudnn_snapshot& cudnn) {
  return cudnn_remedy(
      host, cudnn,
      cat("reinstall cuDNN whole, from one release (for wheels: pip install --force-reinstall --no-deps ",
          cudnn_wheel(cudnn),
          "==", cudnn.loaded_version ? cudnn_version_text(*cudnn.loaded_version) + ".*" : "VERSION", ")"));
}

inline constexpr const char* install_cudnn =
    "install cuDNN (the libcudnn9 package, or the nvidia-cudnn-cuNN wheel), put it on the library path, and "
    "build with it";

inline std::string searched_text(const cudnn_snapshot& cudnn) {
  return cudnn.searched.empty() ? "" : "looked in " + join(cudnn.searched);
}

inline std::string files_text(const cudnn_snapshot& cudnn) {
  std::string files;
  for (const cudnn_library& library : cudnn.libraries) {
    if (!library.path.empty()) append_item(files, library.path);
  }
  std::string text = cudnn.needed_by.empty() ? "" : "needed by " + cudnn.needed_by;
  if (!files.empty()) append_item(text, "it loads " + files, "; ");
  return text;
}

__attribute__((cold)) inline std::optional<finding> judge_completeness(const snapshot& host,
                                                                       const cudnn_snapshot& cudnn,
                                                                       cudnn_edition edition) {
  std::vector<std::string> lacking;
  status result = status::warn;
  std::string evidence;
  for (const cudnn_library& library : cudnn.libraries) {
    if (!is_part_of(edition, library.name) || (!library.path.empty() && library.error.empty())) continue;
    // Some wheels leave an optional library out, and cuDNN then does without it.
    if (library.optional && library.path.empty()) continue;
    lacking.push_back(library.name);
    if (!library.optional) result = status::fail;
    if (!library.path.empty()) {
      append_item(evidence, cat(library.path, " cannot load: ", library.error), "; ");
    }
  }
  if (lacking.empty()) return std::nullopt;
  const char* state = evidence.empty() ? "missing" : "missing or broken";
  append_item(evidence, searched_text(cudnn), "; ");
  return verdict(result,
                 cat("cuDNN is incomplete: ", join(lacking), lacking.size() == 1 ? " is " : " are ", state),
                 evidence, reinstall_cudnn(host, cudnn));
}

__attribute__((cold)) inline std::optional<finding> judge_mixture(const snapshot& host,
                                                                  const cudnn_snapshot& cudnn,
                                                                  cudnn_edition edition) {
  if (!cudnn.loaded_version) return std::nullopt;
  const int version = *cudnn.loaded_version;
  std::string evidence;
  std::string fix = reinstall_cudnn(host, cudnn);
  for (const cudnn_library& library : cudnn.libraries) {
    if (!is_part_of(edition, library.name)) continue;
    if (library.version && library.version != version) {
      append_item(evidence, cat(library.path, " is ", cudnn_version_text(*library.version)), "; ");
      if (library.optional && intruder_in(cudnn) == nullptr &&
          directory_of(library.path) != directory_of(cudnn.path)) {
        fix = cat("this release has no ", library.name, " of its own: pip install --upgrade --no-deps ",
                  cudnn_wheel(cudnn), ", or remove the cuDNN in ", directory_of(library.path));
      }
    } else if (!library.unresolved_symbol.empty()) {
      append_item(evidence,
                  cat(library.path, " imports ", library.unresolved_symbol, ", which the others lack"), "; ");
    }
  }
  // Wheels that bundle only the front library run it over whichever newer cuDNN is installed.
  const bool only_front_is_older = evidence.empty() && cudnn.front_version < version;
  if (cudnn.front_version && *cudnn.front_version / 100 != version / 100) {
    append_item(
        evidence,
        cat(cudnn.path, " is ", cudnn_major(*cudnn.front_version), ".", cudnn_minor(*cudnn.front_version)),
        "; ");
  }
  if (evidence.empty()) return std::nullopt;
  const std::string reference = cudnn.libraries.empty() ? "the rest" : cudnn.libraries.front().path;
  return verdict(only_front_is_older ? status::warn : status::fail, "cuDNN's libraries are of mixed versions",
                 cat(reference, " is ", cudnn_version_text(version), ", but ", evidence), fix);
}

/// cuDNN promises the same major version, and a minor no older than the headers'.
__attribute__((cold)) inline std::optional<finding> judge_against_headers(const snapshot& host,
                                                                          const cudnn_snapshot& cudnn) {
  if (!cudnn.compiled_version || !cudnn.loaded_version) return std::nullopt;
  const int built = *cudnn.compiled_version;
  const int loaded = *cudnn.loaded_version;
  if (cudnn_major(built) == cudnn_major(loaded) && cudnn_minor(loaded) >= cudnn_minor(built)) {
    return std::nullopt;
  }
  std::string fix = cudnn_remedy(
      host, cudnn,
      cat("install cuDNN ", cudnn_major(built), ".", cudnn_minor(built), " or a newer ", cudnn_major(built),
          ".x ahead of this one on the library path, or rebuild against ", cudnn_version_text(loaded)));
  // Where nothing pins a better release, a reinstall would bring this one back.
  const library_snapshot* library = library_behind(host, cudnn);
  if (library != nullptr && library->own_copy.empty() && library->listed_by.size() == 1 &&
      library->requirements == library->listed_by &&
      contains(library->listed_by.front(), cat("==", cudnn_major(loaded), ".", cudnn_minor(loaded), "."))) {
    fix = cat("pip install --no-deps '", project_of(library->listed_by.front()), ">=", cudnn_major(built),
              ".", cudnn_minor(built), ",<", cudnn_major(built) + 1, "'");
  }
  return verdict(status::fail,
                 cat("cuDNN ", cudnn_version_text(loaded), " is loaded, ",
                     loaded < built ? "older than" : "another major version than", " the ",
                     cudnn_version_text(built), " that the program was compiled against"),
                 cat("cuDNN needs the same major version, and the same minor or a newer one",
                     cudnn.needed_by.empty() ? "" : "; needed by ", cudnn.needed_by),
                 fix);
}

/// The builds for each CUDA version have the same file names.
__attribute__((cold)) inline std::optional<finding> judge_cuda_version(const snapshot& host,
                                                                       const cudnn_snapshot& cudnn) {
  const int major = cudnn.cuda_version.value_or(0) / 1000;
  const int supported = host.driver.cuda_version.value_or(0) / 1000;
  const library_snapshot* library = library_behind(host, cudnn);
  // Unless the path or a second wheel is at fault, a reinstall would bring the same build back.
  const auto fix = [&](const std::string& otherwise) {
    const bool is_displaced =
        library != nullptr && (!library->own_copy.empty() || library->listed_by.size() > 1);
    return is_displaced ? remedy_for(*library) : otherwise;
  };
  if (supported > 0 && major > supported) {
    return verdict(status::fail,
                   cat("this cuDNN is built for CUDA ", major, ", and the driver is too old for that"),
                   "the driver supports CUDA " + cuda_version_text(*host.driver.cuda_version),
                   fix(cat("install its build for CUDA ", supported, " (for wheels: pip uninstall -y ",
                           cudnn_wheel(cudnn), " && pip install --force-reinstall nvidia-cudnn-cu", supported,
                           "), or upgrade the driver")));
  }
  if (cudnn.missing_cublas.empty()) return std::nullopt;
  return verdict(
      status::warn,
      cat("cuDNN would not find ", cudnn.missing_cublas, ", and aborts at the first operation that needs it"),
      cat("this cuDNN is built for CUDA ", major),
      fix(cat("install cuBLAS ", major, " (for wheels: pip install nvidia-cublas",
              major < 13 ? cat("-cu", major) : "", "), or the cuDNN for the CUDA version in use")));
}

__attribute__((cold)) inline std::optional<finding> judge_gpu_support(int version, cudnn_edition edition,
                                                                      const device_snapshot& gpu) {
  if (!gpu.capability) return std::nullopt;
  const int number = gpu.capability->number();
  const std::string name = "cuDNN " + cudnn_version_text(version);
  const std::string evidence = cat(device_label(gpu), " has compute capability ", to_string(*gpu.capability));
  const status dropped = gpu.candidate ? status::warn : status::fail;
  if (edition == cudnn_edition::jit && number < 80) {
    return verdict(dropped, "cuDNN's JIT configuration needs compute capability 8.0", evidence,
                   "install the full cuDNN, and unset CUDNN_LIB_CONFIG");
  }
  if (cudnn_major(version) >= 9 && number < 50) {
    return verdict(dropped, name + " has dropped this GPU", evidence,
                   "use cuDNN 8 for CUDA 11, the last to support Kepler");
  }
  if (version >= 91100 && number < 75) {
    return verdict(dropped, name + " has dropped this GPU", evidence,
                   "use cuDNN 9.10 for CUDA 12, the last to support GPUs before Turing");
  }
  if (version < 90700 && number > 90) {
    const char* outlook =
        cudnn_major(version) >= 9 ? "must be JIT-compiled for it" : "is not promised to run on it";
    return verdict(status::warn, cat(name, " is older than this GPU, and ", outlook), evidence,
                   "upgrade to cuDNN 9.7 or later");
  }
  return std::nullopt;
}

__attribute__((cold)) inline finding judge_install(const snapshot& host, const cudnn_snapshot& cudnn,
                                                   const requirements& needs) {
  const cudnn_edition edition = edition_of(host, cudnn, needs);
  const char* extent =
      edition == cudnn_edition::full
          ? " and whole"
          : (edition == cudnn_edition::inference_only ? " for inference only" : " for the graph API only");
  const std::string name =
      cudnn.loaded_version ? "cuDNN " + cudnn_version_text(*cudnn.loaded_version) : "cuDNN";
  finding worst =
      verdict(status::pass,
              cat(name,
                  cudnn.loaded_by_app == true ? (host.files_read ? " is linked statically" : " is loaded")
                                              : " is installed",
                  cudnn.libraries.empty() ? "" : extent),
              files_text(cudnn));
  const auto consider = [&worst](const std::optional<finding>& next) {
    if (next && next->status < worst.status) worst = *next;
  };
  const auto gaps = judge_completeness(host, cudnn, edition);
  consider(gaps);
  // With a library missing, the imports that it would have met say nothing about versions.
  if (!gaps || gaps->status != status::fail) consider(judge_mixture(host, cudnn, edition));
  consider(judge_against_headers(host, cudnn));
  consider(judge_cuda_version(host, cudnn));
  for (const device_snapshot& gpu : host.devices) {
    if (cudnn.loaded_version) consider(judge_gpu_support(*cudnn.loaded_version, edition, gpu));
  }
  return about(cudnn.path, worst);
}

__attribute__((cold)) inline finding judge_missing_link(const snapshot& host, const cudnn_snapshot& cudnn,
                                                        bool required) {
  const library_snapshot* library = library_behind(host, cudnn);
  const bool is_in_wheel = contains(cudnn.needed_by, "-packages/");
  // Other files may be loaded by a program that knows where cuDNN is.
  const bool cannot_start =
      library != nullptr ? library->essential : is_in_wheel && is_used_by_pytorch(cudnn);
  std::string fix = is_in_wheel ? reinstall_cudnn(host, cudnn) : cudnn_remedy(host, cudnn, install_cudnn);
  // Another major version has another file name, and would not help.
  const std::string file = cudnn.needed_major ? cat(" (libcudnn.so.", *cudnn.needed_major, ")") : "";
  if (const int major = cudnn.needed_major.value_or(0); major > 0) {
    fix = cudnn_remedy(host, cudnn,
                       cat("install cuDNN ", major, " (the libcudnn", major, " package, or pip install '",
                           cudnn_wheel_for_user(host, cudnn), "==", major,
                           ".*'), and put the directory of libcudnn.so.", major, " on LD_LIBRARY_PATH"));
  }
  return about(cudnn.needed_by, verdict(required || cannot_start ? status::fail : status::warn,
                                        cat("it links cuDNN", file, ", which the loader would not find"),
                                        searched_text(cudnn), fix));
}

__attribute__((cold)) inline finding judge_absence(const snapshot& host, const cudnn_snapshot& cudnn,
                                                   bool required) {
  if (!cudnn.needed_by.empty() && cudnn.framework.empty()) return judge_missing_link(host, cudnn, required);
  const bool on_disk = cudnn.installed == true;
  const char* unused = host.files_read ? "no file would load it" : "the application has not loaded it";
  const std::string evidence =
      on_disk ? cat("it is installed", cudnn.path.empty() ? "" : " at ", cudnn.path,
                    host.files_read ? "" : ", but no libcudnn is among the loaded libraries")
              : searched_text(cudnn);
  const std::string fix =
      on_disk ? cat("use a build with cuDNN switched on and linked (-lcudnn, USE_CUDNN=1)",
                    host.files_read ? "" : "; if it is loaded on demand, run the preflight after that")
              : install_cudnn;
  if (required) {
    return verdict(status::fail,
                   cat("cuDNN is required, but ",
                       on_disk || host.files_read > 0U ? unused : "is neither loaded nor found"),
                   evidence, fix);
  }
  if (!cudnn.framework.empty()) {
    return verdict(status::warn,
                   cudnn.framework + " is running without cuDNN, so convolutions fall back to slow kernels",
                   evidence, "use a build of it with cuDNN (USE_CUDNN=1)");
  }

  return verdict(status::skipped, "cuDNN is not in use");
}

/// "Loaded" means by the application: a build that never used the cuDNN on disk is the usual fault.
[[nodiscard]] __attribute__((cold)) inline std::vector<finding> judge_installs(const snapshot& host,
                                                                               const requirements& needs) {
  if (needs.cudnn == usage::unused) return {verdict(status::skipped, "the application does not use cuDNN")};
  const bool required = needs.cudnn == usage::required;
  const auto judge_one = [&](const cudnn_snapshot& cudnn) {
    if (cudnn.left_to_pip)
      return about(cudnn.needed_by, verdict(required ? status::pass : status::skipped,
                                            "it links cuDNN, which is not among these wheels"));
    const std::optional<bool> present =
        cudnn.loaded_by_app ? cudnn.loaded_by_app : (cudnn.loaded_version ? true : cudnn.installed);
    if (!present) {
      return verdict(required ? status::unknown : status::skipped, "nothing is known about cuDNN");
    }
    return *present ? judge_install(host, cudnn, needs) : judge_absence(host, cudnn, required);
  };
  std::vector<finding> findings{judge_one(host.cudnn.value_or(cudnn_snapshot{}))};
  for (const cudnn_snapshot& other : host.other_cudnn) findings.push_back(judge_one(other));
  return findings;
}

[[nodiscard]] inline std::vector<finding> judge_cudnn(const snapshot& host, const requirements& needs) {
  std::vector<finding> findings = judge_installs(host, needs);
  if (host.libtorch) findings.push_back(about("libtorch", judge_libtorch(*host.libtorch, needs.cudnn)));
  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
