#pragma once

#include <chrono>
#include <optional>

#include <gpuguard/detail/rules/samples.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/detail/text/table.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// NVML answers in microseconds, and stalls while the driver is in trouble.
inline constexpr std::chrono::seconds slow_reading{2};

inline constexpr const char* revive_lost_gpu =
    "move the job to another host; look for Xid 79 in `dmesg`, check the card's power and seating, and "
    "restart the host";

/// Only the card's own sample or bus id counts: looking a card up by UUID can fail because another one is
/// lost.
[[nodiscard]] inline std::optional<finding> diagnose_dead_gpu(const device_snapshot& gpu) {
  const bool is_its_own = !gpu.samples.empty() || !gpu.pci_bus_id.empty();
  if (is_its_own && gpu.nvml_error == nvml::gpu_is_lost) {
    return verdict(status::fail, "the GPU has fallen off the bus", nvml_error_text(gpu.nvml_error),
                   revive_lost_gpu);
  }
  constexpr const char* reset_it =
      "move the job to another host; look for Xid messages in `dmesg`, then reset the GPU or restart the "
      "host";
  if (is_its_own && gpu.nvml_error == nvml::reset_required) {
    return verdict(status::fail, "the GPU has stopped until it is reset", nvml_error_text(gpu.nvml_error),
                   reset_it);
  }
  if (gpu.failed_under_load)
    return verdict(status::fail, "the GPU failed under an ordinary load", gpu.load_error, reset_it);
  return std::nullopt;
}

/// What the driver says that the GPU needs, after a fault.
[[nodiscard]] __attribute__((cold)) inline std::optional<finding> diagnose_recovery(
    const device_snapshot& gpu) {
  const int action = gpu.recovery_action.value_or(0);
  if (action == 0) return std::nullopt;
  const std::string evidence =
      cat("NVML's recovery action is ", action, "; see `nvidia-smi -q`, and the Xid in `dmesg`");
  switch (action) {
    case nvml::recover_by_reset:
    case nvml::recover_by_drain_and_reset:
    case nvml::recover_by_bus_reset:
      return verdict(status::fail, "the driver asks for a reset of this GPU", evidence,
                     "move the job to another host; stop the GPU's processes, then run `sudo nvidia-smi -r`");
    case nvml::recover_by_reboot:
    case nvml::recover_by_system_reboot:
      return verdict(status::fail, "the driver asks for a reboot of this host", evidence,
                     "move the job to another host, and reboot this one");
    case nvml::recover_imex:
      return verdict(status::warn, "the GPU's NVLink domain across hosts needs repair", evidence,
                     "restart nvidia-imex on the domain's hosts");
    default:
      return verdict(status::warn,
                     action == nvml::recover_by_draining_peers
                         ? "the driver asks that traffic between GPUs stop"
                         : "the driver asks that this GPU be recovered",
                     evidence, "stop the jobs on this host, then look at the recovery action again");
  }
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

GPUGUARD_DETAIL_END_INTERNAL
