#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/binaries/fatbin.hpp>
#include <gpuguard/detail/elf/elf_file.hpp>
#include <gpuguard/detail/sorting.hpp>

// After a device link (-rdc) the linked container holds cubins alone, or nothing. The PTX and the -G mark
// stay with its inputs, which the driver compiles and links when no cubin fits.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::vector<std::string> targets_starting(const container_group& code, std::string_view prefix) {
  std::vector<std::string> targets;
  for (const std::string& target : code.targets) {
    if (starts_with(target, prefix)) targets.push_back(target);
  }
  return targets;
}

/// Where the device linker's containers lie in .nv_fatbin, in order. Empty if the linker left the pointers
/// for the loader.
__attribute__((cold)) inline std::vector<std::uint64_t> device_link_offsets(const elf_file& elf) {
  struct wrapper {
    std::uint32_t magic, version;
    std::uint64_t container, inputs;
  };
  const elf_section* wrappers = elf.section_named(".nvFatBinSegment");
  const elf_section* containers = elf.section_named(".nv_fatbin");
  std::vector<std::uint64_t> offsets;
  if (wrappers == nullptr || containers == nullptr) return offsets;
  for (const wrapper& each : elf.records<wrapper>(*wrappers)) {
    if (each.version == 2 && each.container != 0) offsets.push_back(each.container - containers->sh_addr);
  }
  sort_stably(offsets, std::less<>());
  return offsets;
}

/// What the inputs add up to. Its targets are the PTX that all of them have.
__attribute__((cold)) inline container_group sum_of_link_inputs(const std::vector<fatbin_container>& inputs,
                                                                const container_group& linked) {
  // libcudadevrt is built for every architecture, and is never the limit.
  constexpr std::size_t fewest_in_device_runtime = 8;
  container_group sum;
  sum.count = 0;
  for (const fatbin_container& input : inputs) {
    const std::vector<std::string> cubins = targets_starting(input.code, "sm_");
    const std::vector<std::string> ptx = targets_starting(input.code, "compute_");
    if (!input.has_code ||
        (cubins.size() >= fewest_in_device_runtime && cubins != linked.targets && inputs.size() > 1)) {
      continue;
    }
    sum.debug = sum.debug || input.code.debug;
    sum.ptx_bytes += input.code.ptx_bytes;
    sum.ptx_isa = std::max(sum.ptx_isa, input.code.ptx_isa);
    if (sum.count++ == 0 || ptx.empty()) sum.targets = ptx;
  }
  return sum;
}

__attribute__((cold)) inline void inherit_from_link_inputs(const elf_file& elf,
                                                           std::vector<fatbin_container>& loadable,
                                                           const std::vector<fatbin_container>& inputs) {
  if (inputs.empty()) return;
  const std::vector<std::uint64_t> offsets = device_link_offsets(elf);
  std::optional<container_group> sum;
  for (fatbin_container& container : loadable) {
    container_group& code = container.code;
    const bool is_linked = offsets.empty()
                               ? targets_starting(code, "compute_").empty()
                               : std::binary_search(offsets.begin(), offsets.end(), container.offset);
    if (!is_linked || (!container.has_code && !code.targets.empty())) continue;
    if (!sum) sum = sum_of_link_inputs(inputs, code);
    if (sum->count == 0) return;
    container.has_code = true;
    code.debug = code.debug || sum->debug;
    if (sum->targets.empty()) continue;
    for (const std::string& target : sum->targets) code.targets.push_back(target);
    code.ptx_isa = sum->ptx_isa;
    code.ptx_bytes = std::exchange(sum->ptx_bytes, 0);
  }
}

GPUGUARD_DETAIL_END_INTERNAL
