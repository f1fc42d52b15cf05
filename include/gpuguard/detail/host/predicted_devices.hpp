#pragma once

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include <gpuguard/detail/driver/nvml_api.hpp>
#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/process/settings.hpp>
#include <gpuguard/detail/sorting.hpp>
#include <gpuguard/host/snapshot.hpp>

// Works out from NVML and the environment which GPUs CUDA would offer, without starting it.

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct predicted_devices {
  /// In CUDA's order if `exact`; otherwise every GPU that it might offer.
  std::vector<device_snapshot> gpus;
  bool exact = true;
  std::optional<int> count;
};

__attribute__((cold)) inline device_snapshot identify_by_nvml(const nvml_session& session,
                                                              nvml::device handle) {
  device_snapshot gpu;
  std::array<char, 96> text{};
  constexpr unsigned room = 95;
  gpu.name = session.model_of(handle);
  if (session.uuid(handle, text.data(), room) == nvml::success) gpu.uuid = text.data();
  nvml::device card = nullptr;
  if (session.mig_parent(handle, &card) != nvml::success) card = handle;
  nvml::pci_info pci{};
  if (session.pci_info(card, &pci) == nvml::success) gpu.pci_bus_id = pci.short_bus_id.data();
  compute_capability capability;
  if (session.capability(card, &capability.major, &capability.minor) == nvml::success) {
    gpu.capability = capability;
  }
  return gpu;
}

/// Up to the first empty one.
inline std::vector<std::string> mask_entries(std::string_view mask) {
  return split(mask.substr(0, cat(",", mask).find(",,")), ",");
}

/// CUDA reads a position as `strtol` does: it passes over blanks and a sign, and ignores what follows.
inline std::optional<std::size_t> position_in_mask_entry(const std::string& entry) {
  char* end = nullptr;
  const long position = std::strtol(entry.c_str(), &end, 10);
  if (end == entry.c_str() || position < 0) return std::nullopt;
  return static_cast<std::size_t>(position);
}

/// The GPU that one entry of CUDA_VISIBLE_DEVICES names: a position, or the start of a UUID.
__attribute__((cold)) inline std::optional<device_snapshot> device_for_mask_entry(
    const nvml_session& session, const std::vector<device_snapshot>& cards, const std::string& entry) {
  if (const auto position = position_in_mask_entry(entry)) {
    if (*position < cards.size()) return cards[*position];
    return std::nullopt;
  }
  const auto named = [&](const device_snapshot& card) { return starts_with(card.uuid, entry); };
  if (starts_with(entry, "GPU-") && std::count_if(cards.begin(), cards.end(), named) == 1) {
    return *std::find_if(cards.begin(), cards.end(), named);
  }
  nvml::device instance = nullptr;
  if (starts_with(entry, "MIG-") && session.by_uuid(entry.c_str(), &instance) == nvml::success) {
    return identify_by_nvml(session, instance);
  }
  return std::nullopt;
}

__attribute__((cold)) inline predicted_devices predict_devices(const nvml_session& session, int card_count) {
  std::vector<device_snapshot> cards;
  bool partitioned = false;
  for (unsigned i = 0; i < static_cast<unsigned>(card_count); ++i) {
    nvml::device handle = nullptr;
    // CUDA passes over a card that the process may not open, too.
    if (session.by_index(i, &handle) != nvml::success) continue;
    cards.push_back(identify_by_nvml(session, handle));
    partitioned = partitioned || session.is_partitioned(handle);
  }
  sort_stably(cards, [](const auto& a, const auto& b) { return a.pci_bus_id < b.pci_bus_id; });
  // CUDA's default order is "fastest first, the rest unspecified".
  const bool positions_known =
      !partitioned && (cards.size() <= 1 || setting("CUDA_DEVICE_ORDER") == "PCI_BUS_ID");

  predicted_devices predicted;
  bool by_position = true;
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  if (mask != nullptr) {
    by_position = false;
    for (const std::string& entry : mask_entries(mask)) {
      auto gpu = device_for_mask_entry(session, cards, std::string(trim(entry)));
      // Under MIG, positions count instances, of which there may be more than cards.
      if (gpu || partitioned) by_position = by_position || position_in_mask_entry(entry);
      // CUDA ignores everything from the first entry that it cannot use.
      if (!gpu) break;
      const auto is_same = [&gpu](const device_snapshot& earlier) { return earlier.uuid == gpu->uuid; };
      // A GPU that is named twice makes CUDA refuse the whole mask.
      if (holds_any(predicted.gpus, is_same)) return {{}, true, 0};
      predicted.gpus.push_back(std::move(*gpu));
    }
  }
  if (!partitioned || !by_position)
    predicted.count = static_cast<int>((mask != nullptr ? predicted.gpus : cards).size());
  predicted.exact = positions_known || !by_position;
  if (mask == nullptr || !predicted.exact) predicted.gpus = std::move(cards);
  return predicted;
}

GPUGUARD_DETAIL_END_INTERNAL
