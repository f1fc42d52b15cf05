#pragma once

#include <cmath>

#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
