// What a GPU's samples add up to.

#pragma once

#include <chrono>
#include <optional>
#include <string>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/checks/findings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool shows(const device_sample& sample, std::uint64_t reasons) {
  return (sample.clock_event_reasons.value_or(0) & reasons) != 0;
}

template <class Condition>
bool ever(const device_snapshot& gpu, Condition holds_for) {
  return stdx::any_of(gpu.samples, holds_for);
}

inline bool has_reasons(const device_snapshot& gpu) {
  return ever(gpu, [](const device_sample& sample) { return sample.clock_event_reasons.has_value(); });
}

/// Whether an unbroken run of samples meets the condition for long enough to be more than a blip.
template <class Condition>
__attribute__((cold)) bool lasts(const device_snapshot& gpu, Condition holds_for) {
  int run = 0;
  std::chrono::milliseconds since{0};
  for (const device_sample& sample : gpu.samples) {
    run = holds_for(sample) ? run + 1 : 0;
    if (run == 1) since = sample.at;
    if (run >= lasting_samples && sample.at - since >= lasting_time) return true;
  }
  return false;
}

inline bool is_idle(const device_sample& sample) {
  constexpr int drawing_a_desktop_percent = 10;
  return shows(sample, nvml::gpu_idle) ||
         sample.utilization_percent.value_or(100) < drawing_a_desktop_percent;
}

/// A slowdown that costs time. An idle laptop sets the software bit too, and loses nothing by it.
inline bool is_held_back(const device_sample& sample) {
  return shows(sample, nvml::any_slowdown) && !is_idle(sample);
}

inline bool is_near_slowdown(const device_sample& sample, const device_snapshot& gpu, std::int64_t degrees) {
  if (sample.thermal_margin_c) return *sample.thermal_margin_c <= degrees;
  return sample.temperature_c && gpu.slowdown_temperature_c &&
         *sample.temperature_c + degrees >= *gpu.slowdown_temperature_c;
}

/// Older drivers report heat only as a hardware slowdown.
inline bool is_slowed_by_heat(const device_sample& sample, const device_snapshot& gpu) {
  return shows(sample, nvml::any_thermal) ||
         (shows(sample, nvml::hardware_slowdown) && !shows(sample, nvml::power_brake) &&
          is_near_slowdown(sample, gpu, 0));
}

inline bool clock_is_below(const device_sample& sample, std::optional<int> reference_mhz, double share) {
  return sample.sm_clock_mhz && reference_mhz && *sample.sm_clock_mhz < share * *reference_mhz;
}

/// The last sample that shows any of `reasons`, or else the last of all, in words.
__attribute__((cold)) inline std::string sample_evidence(const device_snapshot& gpu, std::uint64_t reasons) {
  if (gpu.samples.empty()) return "";
  const auto matches = [reasons](const device_sample& each) { return shows(each, reasons); };
  const auto flagged = std::find_if(gpu.samples.rbegin(), gpu.samples.rend(), matches);
  const device_sample& sample = flagged != gpu.samples.rend() ? *flagged : gpu.samples.back();
  std::string text;
  if (sample.temperature_c) {
    text = cat(*sample.temperature_c, " C",
               gpu.slowdown_temperature_c ? cat(" (slowdown at ", *gpu.slowdown_temperature_c, " C)") : "");
  }
  if (sample.thermal_margin_c) append_item(text, cat(*sample.thermal_margin_c, " C to spare"));
  if (sample.sm_clock_mhz) {
    append_item(text, cat("SM clock ", *sample.sm_clock_mhz,
                          gpu.max_sm_clock_mhz ? cat(" of ", *gpu.max_sm_clock_mhz) : "", " MHz"));
  }
  if (sample.clock_event_reasons) {
    append_item(text, "clock event reasons 0x" + hex(*sample.clock_event_reasons, 4));
  }
  if (flagged != gpu.samples.rend()) {
    append_item(text, cat("in ", std::count_if(gpu.samples.begin(), gpu.samples.end(), matches), " of ",
                          counted(gpu.samples.size(), "sample"), " over ",
                          (gpu.samples.back().at - gpu.samples.front().at).count(), " ms"));
  }
  return text;
}

/// Below this, a card is not slowing itself down for heat, whatever it flags.
inline constexpr int warm_c = 60;

/// Whether a busy card runs far too slowly with no slowdown that explains it, as after a fault in its power
/// controller. The power cap alone can halve a small card's clock, so there it takes more.
inline bool is_slow_without_reason(const device_sample& sample, const device_snapshot& gpu) {
  std::uint64_t reasons = sample.clock_event_reasons.value_or(0);
  // A laptop's firmware sets the thermal bit for its power limits too.
  if (sample.temperature_c && *sample.temperature_c < warm_c) reasons &= ~nvml::software_thermal;
  if (!sample.sm_clock_mhz || sample.utilization_percent < busy_percent ||
      (reasons & (nvml::any_slowdown | nvml::gpu_idle)) != 0) {
    return false;
  }
  const bool by_default = gpu.default_sm_clock_mhz && (reasons & nvml::power_cap) == 0;
  return *sample.sm_clock_mhz <
         (by_default ? *gpu.default_sm_clock_mhz / 2 : gpu.max_sm_clock_mhz.value_or(0) / 4);
}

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
