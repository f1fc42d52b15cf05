#pragma once

#include <vector>

#include <gpuguard/detail/rules/judged_modules.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// `-G` switches off the optimiser for device code.
[[nodiscard]] __attribute__((cold)) inline std::vector<finding> judge_build(const snapshot& host,
                                                                            const requirements& needs) {
  if (!host.modules) return {verdict(status::unknown, "no binaries were read")};
  std::vector<finding> findings;
  bool any_code = false;
  for (const module_snapshot* module : judged_modules(*host.modules, needs)) {
    std::uint64_t debug_containers = 0;
    for (const container_group& code : module->containers) {
      any_code = true;
      if (code.debug) debug_containers += code.count;
    }
    if (debug_containers == 0) continue;
    findings.push_back(
        about(module->path,
              verdict(status::warn, "its device code is a debug build (-G), which runs many times slower",
                      cat("-G is set in ", counted(debug_containers, "container")),
                      "rebuild without -G; -lineinfo gives profilers source lines at no cost")));
  }
  if (findings.empty()) {
    findings.push_back(any_code ? verdict(status::pass, "no device code was built with -G")
                                : verdict(status::skipped, "no device code was read"));
  }
  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
