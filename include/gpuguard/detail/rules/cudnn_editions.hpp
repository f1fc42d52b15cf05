#pragma once

#include <string>

#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/preflight/requirements.hpp>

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

GPUGUARD_DETAIL_END_INTERNAL
