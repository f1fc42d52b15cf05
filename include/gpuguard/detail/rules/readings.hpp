#pragma once

#include <chrono>
#include <optional>

#include <gpuguard/detail/rules/samples.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/detail/text/table.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// NVML answers in microseconds, and stalls while the driver is in trouble.
inline constexpr std::chrono::seconds slow_reading{2};

/// Only the card's own sample counts: looking a card up can fail because another one is lost.
[[nodiscard]] inline std::optional<finding> diagnose_dead_gpu(const device_snapshot& gpu) {
  const bool sampled = !gpu.samples.empty();
  if (sampled && gpu.nvml_error == nvml::gpu_is_lost) {
    return verdict(status::fail, "the GPU has fallen off the bus", nvml_error_text(gpu.nvml_error),
                   "move the job to another host; look for Xid 79 in `dmesg`, check the card's power and "
                   "seating, and restart the host");
  }
  constexpr const char* reset_it =
      "move the job to another host; look for Xid messages in `dmesg`, then reset the GPU or restart the "
      "host";
  if (sampled && gpu.nvml_error == nvml::reset_required) {
    return verdict(status::fail, "the GPU has stopped until it is reset", nvml_error_text(gpu.nvml_error),
                   reset_it);
  }
  if (gpu.failed_under_load)
    return verdict(status::fail, "the GPU failed under an ordinary load", gpu.load_error, reset_it);
  return std::nullopt;
}

/// Whether a watched GPU can still be seen. Only its death is a fault: the rest is not known.
[[nodiscard]] inline finding judge_readings(const device_snapshot& gpu, std::chrono::nanoseconds slowest) {
  if (const auto death = diagnose_dead_gpu(gpu)) return *death;
  if (!has_reasons(gpu))
    return verdict(status::unknown, "the GPU is not being watched: " + nvml_error_text(gpu.nvml_error));
  if (slowest >= slow_reading) {
    return verdict(
        status::unknown,
        cat("NVML took ", duration_text(slowest), " to answer, and the GPU was not watched meanwhile"), {},
        "if it happens again, look for Xid messages in `dmesg`");
  }
  return verdict(status::pass, "NVML answers");
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
