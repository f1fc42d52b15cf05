#pragma once

#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// A GPU swaps bad memory rows for spares at its next reset, until it has none left.
[[nodiscard]] inline finding judge_memory_health(const device_snapshot& gpu) {
  constexpr const char* evidence = "see `nvidia-smi -q -d ROW_REMAPPER`";
  if (gpu.remap_failed == true) {
    return verdict(status::fail, "row remapping has failed: the card can no longer repair its memory",
                   evidence, "take the GPU out of service, and ask the vendor to replace it");
  }
  if (gpu.remap_pending == true) {
    return verdict(status::warn, "a row remap is pending: a bad memory row is waiting to be replaced",
                   evidence, "drain the node, then reset the GPU or reboot");
  }
  if (!gpu.remap_failed) {
    return verdict(
        status::unknown,
        "row remapping is not reported, as under MIG, and on cards without ECC or older than Ampere",
        nvml_error_text(gpu.nvml_error));
  }
  return verdict(status::pass, "no row remap is pending or has failed");
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
