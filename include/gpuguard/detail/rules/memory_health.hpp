#pragma once

#include <string>

#include <gpuguard/detail/rules/samples.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A GPU swaps bad memory rows for spares at its next reset, until it has none left. Before Ampere it retires
/// whole pages instead.
[[nodiscard]] __attribute__((cold)) inline finding judge_memory_health(const device_snapshot& gpu) {
  // A card can retire 64.
  constexpr int nearly_all_pages = 60;
  constexpr const char* replace_it = "take the GPU out of service, and ask the vendor to replace it";
  constexpr const char* reset_it = "drain the node, then reset the GPU or reboot";
  const int errors = gpu.uncorrectable_errors.value_or(0);
  const std::string evidence = cat(
      errors > 0
          ? counted(static_cast<unsigned>(errors), "uncorrectable error") + " since the driver was loaded; "
          : "",
      "see `nvidia-smi -q -d ECC,ROW_REMAPPER,PAGE_RETIREMENT`");
  if (gpu.remap_failed == true) {
    return verdict(status::fail, "row remapping has failed: the card can no longer repair its memory",
                   evidence, replace_it);
  }
  if (gpu.unrepairable_memory == true) {
    return verdict(status::fail, "the card has memory that it cannot repair", evidence, replace_it);
  }
  if (gpu.remap_pending == true) {
    return verdict(status::warn, "a row remap is pending: a bad memory row is waiting to be replaced",
                   evidence, reset_it);
  }
  if (gpu.retirement_pending == true) {
    return verdict(status::warn,
                   "a bad memory page is waiting to be retired, and can be hit again until then", evidence,
                   reset_it);
  }
  if (gpu.retired_pages >= nearly_all_pages) {
    return verdict(status::warn,
                   cat("the card has retired ", *gpu.retired_pages, " pages, nearly all that it can"),
                   evidence, replace_it);
  }
  // A card that says that no repair is pending, or no recovery needed, has dealt with its errors.
  if (errors > 0 && !gpu.recovery_action && !gpu.remap_pending && !gpu.retirement_pending) {
    return verdict(status::warn, "the card has had an uncorrectable memory error, and no reset since",
                   evidence, reset_it);
  }
  if (gpu.remap_failed || gpu.retirement_pending || gpu.uncorrectable_errors) {
    return verdict(status::pass, "no repair of its memory is pending or has failed",
                   errors > 0 ? evidence : "");
  }
  if (has_reasons(gpu)) {
    return verdict(status::skipped, "the card reports no memory errors, as under MIG or without ECC");
  }
  return verdict(status::unknown, "memory errors were not read: " + nvml_error_text(gpu.nvml_error));
}

GPUGUARD_DETAIL_END_INTERNAL
