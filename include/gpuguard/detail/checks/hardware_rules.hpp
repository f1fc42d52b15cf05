// The checks of a GPU's heat, power, memory and PCIe link.

#pragma once

#include <cmath>
#include <string>

#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/checks/readings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool is_warm_and_slowed(const device_sample& sample, const device_snapshot& gpu) {
  return is_slowed_by_heat(sample, gpu) && sample.temperature_c >= warm_c;
}

/// The clock that a cool card is promised to hold. A GeForce's maximum is a quarter above that.
inline std::optional<int> rated_clock(const device_snapshot& gpu) {
  if (gpu.rated_sm_clock_mhz) return gpu.rated_sm_clock_mhz;
  if (gpu.max_sm_clock_mhz && contains(gpu.name, "GeForce")) return *gpu.max_sm_clock_mhz / 5 * 4;
  return gpu.max_sm_clock_mhz;
}

inline bool is_crippled_by_heat(const device_sample& sample, const device_snapshot& gpu) {
  constexpr int hot_when_idle_c = 10;
  constexpr double clocks_down = 0.8;
  constexpr double capped_clocks_down = 0.5;
  if (!is_warm_and_slowed(sample, gpu)) return false;
  // An idle card's clocks are low anyway, and laptops set the software bit at no great heat.
  if (is_idle(sample) && !shows(sample, nvml::hardware_thermal) &&
      !is_near_slowdown(sample, gpu, hot_when_idle_c)) {
    return false;
  }
  // The hardware's own slowdown at least halves the clocks, whether or not they can be read.
  if (!sample.sm_clock_mhz || !rated_clock(gpu)) return shows(sample, nvml::hardware_thermal);
  // At the power cap alone, a healthy card can run a third under it.
  const bool capped =
      shows(sample, nvml::power_cap) && !shows(sample, nvml::hardware_slowdown | nvml::hardware_thermal);
  return clock_is_below(sample, rated_clock(gpu), capped ? capped_clocks_down : clocks_down);
}

/// A hot card slows itself down; one sample can be a blip, so only a lasting slowdown fails.
[[nodiscard]] inline finding judge_thermal(const device_snapshot& gpu) {
  constexpr int close_to_slowdown_c = 5;
  constexpr const char* cool_it =
      "check the fans, dust and inlet temperature; a passively cooled card needs a server's forced airflow";

  const auto flagged = [&](const device_sample& sample) { return is_slowed_by_heat(sample, gpu); };
  const auto warm = [&](const device_sample& sample) { return is_warm_and_slowed(sample, gpu); };
  const auto crippled = [&](const device_sample& sample) { return is_crippled_by_heat(sample, gpu); };
  const auto close = [&](const device_sample& sample) {
    return is_near_slowdown(sample, gpu, close_to_slowdown_c);
  };

  const std::string evidence = sample_evidence(gpu, nvml::any_thermal);
  if (lasts(gpu, crippled)) {
    return verdict(status::fail, "the card is overheating, and thermal slowdown has cut its clocks", evidence,
                   cool_it);
  }
  if (lasts(gpu, warm)) {
    return verdict(status::warn, "the card is in thermal slowdown, with little loss of speed seen so far",
                   evidence, cool_it);
  }
  if (lasts(gpu, flagged)) {
    return verdict(status::warn, "the card reports thermal slowdown, but is not known to be hot", evidence,
                   "on a laptop, connect the charger and pick a performance profile; otherwise its memory or "
                   "board may be hot: see "
                   "`nvidia-smi -q -d TEMPERATURE`");
  }
  if (ever(gpu, flagged)) {
    return verdict(status::warn, "the card was briefly in thermal slowdown", evidence, cool_it);
  }
  if (ever(gpu, close)) {
    return verdict(status::warn, "the card is close to its slowdown temperature", evidence, cool_it);
  }
  if (!has_reasons(gpu)) {
    return verdict(status::unknown, "throttling was not measured: " + nvml_error_text(gpu.nvml_error),
                   evidence);
  }
  if (!gpu.load_error.empty()) {
    return verdict(status::unknown, "not throttled, but the load test could not run: " + gpu.load_error,
                   evidence,
                   gpu.failed_under_load ? ""
                                         : "the test needs 160 MiB of the GPU's memory, and a GPU that no "
                                           "other process holds exclusively");
  }
  if (gpu.load_time && ever(gpu, [](const device_sample& sample) { return !is_idle(sample); })) {
    return verdict(status::pass, cat("not throttled in ", duration_text(gpu.load_time), " of load"),
                   evidence);
  }
  return verdict(status::pass,
                 is_idle(gpu.samples.back()) ? "not throttled, but the card was idle: heat shows under load"
                                             : "not throttled",
                 evidence);
}

/// Heat sets the hardware-slowdown bit too, and is the thermal rule's to report.
inline bool is_slowed_by_power(const device_sample& sample, const device_snapshot& gpu) {
  return shows(sample, nvml::power_brake) ||
         (shows(sample, nvml::hardware_slowdown) && !is_slowed_by_heat(sample, gpu));
}

/// A busy card sits at its power cap, and that is normal. A brake from outside the card is not.
[[nodiscard]] inline finding judge_power(const device_snapshot& gpu) {
  constexpr double far_under_default = 0.7;
  constexpr double far_under_maximum = 0.5;
  constexpr const char* check_supply =
      "check the power cables, the supplies and the chassis's event log (`ipmitool sel list`)";

  const auto braked = [](const device_sample& sample) { return shows(sample, nvml::power_brake); };
  const auto slowed = [&](const device_sample& sample) { return is_slowed_by_power(sample, gpu); };
  const auto locked_low = [&](const device_sample& sample) {
    const bool low = gpu.default_sm_clock_mhz
                         ? clock_is_below(sample, gpu.default_sm_clock_mhz, far_under_default)
                         : clock_is_below(sample, gpu.max_sm_clock_mhz, far_under_maximum);
    return shows(sample, nvml::clocks_setting) && !shows(sample, nvml::gpu_idle | nvml::any_slowdown) && low;
  };

  const std::string evidence = sample_evidence(gpu, nvml::power_brake | nvml::hardware_slowdown);
  if (lasts(gpu, braked)) {
    return verdict(status::fail, "the system is holding the card's power brake", evidence, check_supply);
  }
  if (lasts(gpu, slowed)) {
    return verdict(status::fail, "the card is in a lasting hardware slowdown", evidence, check_supply);
  }
  if (std::count_if(gpu.samples.begin(), gpu.samples.end(), slowed) >= lasting_samples) {
    return verdict(status::warn, "a power brake or hardware slowdown keeps coming back", evidence,
                   check_supply);
  }
  if (gpu.power_limit_w && gpu.default_power_limit_w &&
      *gpu.power_limit_w < far_under_default * *gpu.default_power_limit_w) {
    const std::string normal = fixed(*gpu.default_power_limit_w, 0);
    return verdict(status::warn, "the power limit is set far under its default",
                   cat(fixed(*gpu.power_limit_w, 0), " W, against a default of ", normal, " W"),
                   cat("unless that is meant, run `sudo nvidia-smi -pl ", normal, "`"));
  }
  if (ever(gpu, locked_low)) {
    return verdict(status::warn, "the clocks are locked far under their default", evidence,
                   "unless that is meant, run `sudo nvidia-smi -rgc` and `sudo nvidia-smi -rac`");
  }
  if (lasts(gpu, [&](const device_sample& sample) { return is_slow_without_reason(sample, gpu); })) {
    return verdict(
        status::warn, "the card is busy, but runs far under its normal clock",
        cat(evidence,
            gpu.default_sm_clock_mhz ? cat("; its default is ", *gpu.default_sm_clock_mhz, " MHz") : ""),
        "on a laptop, connect the charger; otherwise run `sudo nvidia-smi -rgc`, and if it stays slow, "
        "shut the host down and unplug it for a minute, which resets its power controller");
  }
  if (!has_reasons(gpu)) {
    return verdict(status::unknown, "slowdowns were not measured: " + nvml_error_text(gpu.nvml_error),
                   evidence);
  }
  return verdict(status::pass,
                 ever(gpu, slowed) ? "a hardware slowdown showed, but did not last"
                                   : "no power brake or hardware slowdown",
                 evidence);
}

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

/// What a link carries in one direction, before the packets' own overhead.
inline double link_bytes_per_second(int generation, int width) {
  // Gen 3 doubled Gen 2's rate only nearly.
  return std::ldexp(generation < 3 ? 125e6 : 123e6, generation) * width;
}

inline std::string copy_rates_text(const pcie_snapshot& link) {
  if (!link.upload_bytes_per_second || !link.download_bytes_per_second) return "";
  return cat("; copies ran at ", rate_text(*link.upload_bytes_per_second), " to the GPU and ",
             rate_text(*link.download_bytes_per_second), " from it");
}

/// Laptops and the small inference cards are specified for eight lanes. Clouds give eight to many others, and
/// in a virtual machine nobody can reseat one.
inline bool may_have_eight_lanes(const device_snapshot& gpu) {
  const std::string_view model = std::string_view(gpu.name).substr(gpu.name.rfind(' ') + 1);
  return gpu.in_virtual_machine || contains(gpu.name, "Laptop") || contains(gpu.name, "Max-Q") ||
         model == "T4" || model == "T4G" || model == "L4" || model == "A10G";
}

/// An idle card drops its link to save power, so the current link counts only under load.
[[nodiscard]] __attribute__((cold)) inline finding judge_pcie(const device_snapshot& gpu) {
  const pcie_snapshot& link = gpu.pcie;
  if (link.bypassed) return verdict(status::skipped, "the GPU reaches its CPU over NVLink-C2C");
  if (!link.max_generation || !link.max_width) {
    return verdict(status::unknown, "the link was not measured: " + nvml_error_text(gpu.nvml_error));
  }

  const int max_width = std::min(*link.max_width, link.slot_max_width.value_or(*link.max_width));
  const auto text = [](int generation, int width) { return cat("Gen ", generation, " x", width); };
  const auto rate = [](int generation, int width) { return std::ldexp(width, generation); };
  const int card_generation = link.gpu_max_generation.value_or(*link.max_generation);
  // Where the card's own lanes are not known: many have eight, and hardly any fewer.
  const int card_width = link.gpu_max_width.value_or(*link.max_width <= 4 ? 16 : *link.max_width);
  const std::string best = text(*link.max_generation, max_width);
  const std::string evidence =
      cat("the slot and card allow ", best, "; the card alone ", text(card_generation, card_width),
          link.gpu_max_generation && link.gpu_max_width ? "" : " (in part assumed)", copy_rates_text(link));

  if (4 * rate(*link.max_generation, max_width) <=
      rate(card_generation, link.slot_max_width == 8 && may_have_eight_lanes(gpu) ? 8 : card_width)) {
    return verdict(
        status::warn, "the slot gives a quarter of the card's link rate or less", evidence,
        "move the card to a faster or wider slot, and check risers and the firmware's PCIe settings");
  }
  const int generation = link.generation.value_or(*link.max_generation);
  const int width = link.width.value_or(max_width);
  const int usual_width = may_have_eight_lanes(gpu) ? std::min(max_width, 8) : max_width;
  if (link.under_load && (generation < *link.max_generation || width < usual_width)) {
    return verdict(
        status::warn,
        cat("under load the link runs at ", text(generation, width), ", below the ", best, " that it could"),
        evidence, "reseat the card and its riser, and check whether the slot shares its lanes");
  }
  const double carried = link_bytes_per_second(*link.max_generation, link.under_load ? width : max_width);
  if (4 * std::min(link.upload_bytes_per_second.value_or(carried),
                   link.download_bytes_per_second.value_or(carried)) <
      carried) {
    return verdict(status::warn,
                   cat("copies reach under a quarter of the ", rate_text(carried), " that the link carries"),
                   evidence,
                   "look for a slower link above the card (`lspci -tv`), an IOMMU in strict mode, or a "
                   "process on the far NUMA node; confidential computing has this cost by design");
  }
  // Some cards give up lanes while they idle, but a link that has trained narrow looks the same.
  const std::string narrow = width < usual_width ? cat(", but is now x", width, " at idle") : "";
  const std::string fix = narrow.empty() ? ""
                                         : "run `gpuguard doctor --load 5`, which shows whether it widens "
                                           "under load; if not, reseat the card and its riser";
  // Only a slot older than Gen 4 can be two generations behind a Gen 5 card.
  if (!link.gpu_max_generation && *link.max_generation < 4) {
    return verdict(status::unknown,
                   cat("the link can run at ", best, narrow, narrow.empty() ? ", but" : ", and",
                       " the card's own generation is not known"),
                   {}, fix);
  }
  return verdict(status::pass, cat("the link can run at ", best, narrow), evidence, fix);
}

GPUGUARD_DETAIL_END_INTERNAL
