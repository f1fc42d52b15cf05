#pragma once

#include <array>
#include <string>

#include <gpuguard/detail/driver/nvml_api.hpp>
#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct nvlink_count {
  int up = 0;
  int down = 0;
};

/// A link is up if it is active (1), or sleeps to save power (2).
inline nvlink_count count_nvlinks(const nvml_session& session, nvml::device card) {
  std::array<nvml::field, nvml::most_nvlinks> links{};
  for (unsigned i = 0; i < links.size(); ++i) links[i] = {nvml::field_id::nvlink_state, i};
  session.fields(card, static_cast<int>(links.size()), links.data());
  nvlink_count count;
  for (const nvml::field& link : links) {
    if (link.known()) ++(link.value == 1 || link.value == 2 ? count.up : count.down);
  }
  return count;
}

__attribute__((cold)) inline peer_snapshot probe_peers(const nvml_session& session, nvml::device card,
                                                       const std::string& pci_bus_id) {
  peer_snapshot peers;

  // MIG takes a card's links down.
  if (session.is_partitioned(card)) return peers;
  if (nvml::fabric fabric; session.fabric(card, &fabric) == nvml::success) {
    peers.fabric_state = fabric.state;
    peers.fabric_error = fabric.status;
    // Two bits each, of which 1 means yes: the bandwidth is degraded, and further up, a route is unhealthy.
    peers.fabric_degraded = (fabric.health & 3U) == 1 || (fabric.health >> 4U & 3U) == 1;
  }
  const nvlink_count own = count_nvlinks(session, card);
  peers.nvlinks = own.up;
  peers.iommu = read_pci_value(pci_bus_id, "iommu_group/type");
  unsigned cards = 0;
  if (own.up == 0 || own.down > 0) session.count(&cards);
  for (unsigned i = 0; i < cards; ++i) {
    nvml::device other = nullptr;
    if (session.by_index(i, &other) != nvml::success || other == card) continue;
    if (own.down > 0 && session.model_of(other) == session.model_of(card)) {
      peers.nvlinks_of_like_gpus =
          std::max(peers.nvlinks_of_like_gpus.value_or(0), count_nvlinks(session, other).up);
    }
    unsigned refusal = 1;
    if (own.up == 0 && !peers.pcie_peer) {
      peers.pcie_peer =
          session.peer_status(card, other, nvml::peer_reads, &refusal) == nvml::success && refusal == 0;
    }
  }
  return peers;
}

GPUGUARD_DETAIL_END_INTERNAL
