#pragma once

#include <string>
#include <string_view>

#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/host/snapshot.hpp>

// What a snapshot says of how the job's GPUs will talk. Probes ask, to skip what no rule will need.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline const library_snapshot* nccl_of(const snapshot& host) {
  for (const library_snapshot& library : host.libraries) {
    if (library_stem(library.name) == "libnccl") return &library;
  }
  return nullptr;
}

/// A launcher may show each rank only its own GPU.
inline bool may_use_several_gpus(const snapshot& host) {
  return host.driver.visible_gpus > 1 || host.devices.size() > 1 || host.interconnect.ranks > 1;
}

/// "NAME in PLACE", or empty if that switch is off.
inline std::string nccl_switch(const snapshot& host, std::string_view name) {
  for (const std::string& each : host.interconnect.nccl_switches) {
    if (each.substr(0, each.find(' ')) == name) return each;
  }
  return "";
}

GPUGUARD_DETAIL_END_INTERNAL
