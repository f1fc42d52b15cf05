#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/facts/cudnn_releases.hpp>
#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/detail/rules/libtorch.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/preflight/requirements.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline constexpr const char* reinstall_cudnn =
    "reinstall cuDNN whole, from one release (for wheels: pip install --force-reinstall --no-deps "
    "nvidia-cudnn-cuNN==VERSION), and keep other copies out of LD_LIBRARY_PATH";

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

/// The installs that NVIDIA supports.
enum class cudnn_edition { full, graph_jit_only, inference_only };

inline cudnn_edition edition_of(const snapshot& host, const cudnn_snapshot& cudnn,
                                const requirements& needs) {
  const auto has = [&cudnn](std::string_view part, bool present) {
    return std::any_of(cudnn.libraries.begin(), cudnn.libraries.end(), [&](const cudnn_library& library) {
      return contains(library.name, part) && library.path.empty() != present;
    });
  };
  // Benchmark mode is required by programs that train.
  if (has("_train", false) && !has("_train", true) && needs.benchmark_mode != usage::required) {
    return cudnn_edition::inference_only;
  }
  const bool is_version_9 = has("_graph", true) || has("_graph", false);
  return is_version_9 && variable(host, "CUDNN_LIB_CONFIG") == "GRAPH_JIT_ONLY"
             ? cudnn_edition::graph_jit_only
             : cudnn_edition::full;
}

inline bool is_part_of(cudnn_edition edition, const std::string& library) {
  if (edition == cudnn_edition::inference_only) return !contains(library, "_train");
  return edition == cudnn_edition::full || contains(library, "_graph") ||
         contains(library, "runtime_compiled");
}

inline std::optional<finding> judge_completeness(const cudnn_snapshot& cudnn, cudnn_edition edition) {
  std::vector<std::string> lacking;
  status result = status::warn;
  std::string evidence;
  for (const cudnn_library& library : cudnn.libraries) {
    if (!is_part_of(edition, library.name) || (!library.path.empty() && library.error.empty())) continue;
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
                 evidence, reinstall_cudnn);
}

inline std::optional<finding> judge_mixture(const cudnn_snapshot& cudnn, cudnn_edition edition) {
  if (!cudnn.loaded_version) return std::nullopt;
  const int version = *cudnn.loaded_version;
  std::string evidence;
  for (const cudnn_library& library : cudnn.libraries) {
    if (!is_part_of(edition, library.name)) continue;
    if (library.version && library.version != version) {
      append_item(evidence, cat(library.path, " is ", cudnn_version_text(*library.version)), "; ");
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
                 cat(reference, " is ", cudnn_version_text(version), ", but ", evidence), reinstall_cudnn);
}

/// cuDNN promises the same major version, and a minor no older than the headers'.
inline std::optional<finding> judge_against_headers(const cudnn_snapshot& cudnn) {
  if (!cudnn.compiled_version || !cudnn.loaded_version) return std::nullopt;
  const int built = *cudnn.compiled_version;
  const int loaded = *cudnn.loaded_version;
  if (cudnn_major(built) == cudnn_major(loaded) && cudnn_minor(loaded) >= cudnn_minor(built)) {
    return std::nullopt;
  }
  return verdict(
      status::fail,
      cat("cuDNN ", cudnn_version_text(loaded), " is loaded, ",
          loaded < built ? "older than" : "another major version than", " the ", cudnn_version_text(built),
          " that the program was compiled against"),
      "cuDNN needs the same major version, and the same minor or a newer one",
      cat("install cuDNN ", cudnn_major(built), ".", cudnn_minor(built), " or a newer ", cudnn_major(built),
          ".x ahead of this one on the library path, or rebuild against ", cudnn_version_text(loaded)));
}

inline std::optional<finding> judge_gpu_support(int version, const device_snapshot& gpu) {
  if (!gpu.capability) return std::nullopt;
  const int number = gpu.capability->number();
  const std::string name = "cuDNN " + cudnn_version_text(version);
  const std::string evidence = cat(device_label(gpu), " has compute capability ", to_string(*gpu.capability));
  const status dropped = gpu.candidate ? status::warn : status::fail;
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

inline finding judge_install(const snapshot& host, const cudnn_snapshot& cudnn, const requirements& needs) {
  const cudnn_edition edition = edition_of(host, cudnn, needs);
  const char* extent =
      edition == cudnn_edition::full
          ? " and whole"
          : (edition == cudnn_edition::inference_only ? " for inference only" : " for the graph API only");
  const std::string name =
      cudnn.loaded_version ? "cuDNN " + cudnn_version_text(*cudnn.loaded_version) : "cuDNN";
  finding worst = verdict(status::pass,
                          cat(name, cudnn.loaded_by_app == true ? " is loaded" : " is installed",
                              cudnn.libraries.empty() ? "" : extent),
                          files_text(cudnn));
  const auto consider = [&worst](const std::optional<finding>& next) {
    if (next && next->status < worst.status) worst = *next;
  };
  const auto gaps = judge_completeness(cudnn, edition);
  consider(gaps);
  // With a library missing, the imports that it would have met say nothing about versions.
  if (!gaps || gaps->status != status::fail) consider(judge_mixture(cudnn, edition));
  consider(judge_against_headers(cudnn));
  for (const device_snapshot& gpu : host.devices) {
    if (cudnn.loaded_version) consider(judge_gpu_support(*cudnn.loaded_version, gpu));
  }
  return about(cudnn.path, worst);
}

inline finding judge_absence(const cudnn_snapshot& cudnn, bool required) {
  const bool on_disk = cudnn.installed == true;
  const std::string evidence = on_disk ? cat("it is installed", cudnn.path.empty() ? "" : " at ", cudnn.path,
                                             ", but no libcudnn is among the loaded libraries")
                                       : searched_text(cudnn);
  const char* fix = on_disk ? "rebuild with cuDNN switched on and linked (-lcudnn, USE_CUDNN=1); if it is "
                              "loaded on demand, run the preflight after that"
                            : "install cuDNN (the libcudnn9 package, or the nvidia-cudnn-cuNN wheel), put it "
                              "on the library path, and build with it";
  if (required) {
    return verdict(status::fail,
                   on_disk ? "cuDNN is required, but the application has not loaded it"
                           : "cuDNN is required, but is neither loaded nor found",
                   evidence, fix);
  }
  if (!cudnn.framework.empty()) {
    return verdict(status::warn,
                   cudnn.framework + " is running without cuDNN, so convolutions fall back to slow kernels",
                   evidence, "use a build of it with cuDNN (USE_CUDNN=1)");
  }
  if (!cudnn.needed_by.empty()) {
    return about(cudnn.needed_by,
                 verdict(status::warn, "it links cuDNN, which the loader would not find", evidence, fix));
  }
  return verdict(status::skipped, "cuDNN is not in use");
}

/// "Loaded" means by the application: a build that never used the cuDNN on disk is the usual fault.
[[nodiscard]] inline std::vector<finding> judge_installs(const snapshot& host, const requirements& needs) {
  if (needs.cudnn == usage::unused) return {verdict(status::skipped, "the application does not use cuDNN")};
  const bool required = needs.cudnn == usage::required;
  const auto judge_one = [&](const cudnn_snapshot& cudnn) {
    const std::optional<bool> present =
        cudnn.loaded_by_app ? cudnn.loaded_by_app : (cudnn.loaded_version ? true : cudnn.installed);
    if (!present) {
      return verdict(required ? status::unknown : status::skipped, "nothing is known about cuDNN");
    }
    return *present ? judge_install(host, cudnn, needs) : judge_absence(cudnn, required);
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

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
