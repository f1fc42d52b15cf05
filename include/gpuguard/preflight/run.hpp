#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/host/benchmark_mode_probe.hpp>
#include <gpuguard/detail/host/cudnn_probe.hpp>
#include <gpuguard/detail/host/gpu_probe.hpp>
#include <gpuguard/detail/host/loaded_modules.hpp>
#include <gpuguard/detail/preflight/load.hpp>
#include <gpuguard/preflight/judge.hpp>

// Known only where cudnn.h came first: a header that merely lies on the include path may not be the one in
// use.
#ifdef CUDNN_MAJOR
#define GPUGUARD_DETAIL_CUDNN_VERSION CUDNN_VERSION
#else
#define GPUGUARD_DETAIL_CUDNN_VERSION 0
#endif

// A default argument, so that it describes the calling file whichever copy of a function the linker keeps.
#define GPUGUARD_DETAIL_THIS_BUILD \
  ::gpuguard::detail::build_versions { CUDART_VERSION, GPUGUARD_DETAIL_CUDNN_VERSION }

namespace gpuguard { inline namespace v1 {
namespace detail {

struct build_versions {
  int cuda_runtime;
  int cudnn;
};

/// Runs only the probes that `checks` need.
GPUGUARD_DETAIL_RAISES inline snapshot probe_for(const std::vector<std::string>& checks,
                                                 const requirements& needs, build_versions build,
                                                 bool for_keeping = false, const step_agreement& agree = {}) {
  const operator_switches switches{};
  const auto wanted = [&](const char* check) { return holds(checks, check) && !switches.skips(check); };
  snapshot host = begin_snapshot();
  // Listed first: libraries that our own probes load are not the application's.
  const std::vector<loaded_module> loaded = list_loaded_modules();
  if (wanted("arch") || wanted("build")) host.modules = probe_loaded_modules(loaded);
  if (wanted("cudnn")) {
    host.cudnn = probe_cudnn(loaded, build.cudnn != 0 ? std::optional(build.cudnn) : std::nullopt);
    if (needs.read_libtorch != nullptr) host.libtorch = needs.read_libtorch();
  }
  if (wanted("benchmark_mode")) host.benchmark_mode = probe_benchmark_mode();
  if (holds(checks, "driver") || wanted("cudnn")) {
    probe_gpus({needs.devices, needs.all_devices, needs.start_cuda, wanted("thermal") || wanted("power"),
                for_keeping},
               host);
    host.driver.runtime_version = build.cuda_runtime;
  }
  if (wanted("thermal") || wanted("power") || wanted("pcie")) apply_load(needs.load, host, agree);
  return host;
}

GPUGUARD_DETAIL_RAISES inline report run_checks(const std::vector<std::string>& checks,
                                                const requirements& needs, build_versions build) {
  return judge_checks(probe_for(checks, needs, build), needs, checks);
}

}  // namespace detail

/// Reads this machine and process. Without `needs.load`, it creates no CUDA context and loads no kernel.
[[nodiscard]] GPUGUARD_DETAIL_RAISES inline snapshot take_snapshot(
    const requirements& needs = {}, detail::build_versions build = GPUGUARD_DETAIL_THIS_BUILD) {
  return detail::probe_for(detail::built_in_checks(), needs, build, true);
}

/// Runs every check, prints nothing, and leaves the decision to the caller.
[[nodiscard]] GPUGUARD_DETAIL_RAISES inline report run_preflight(
    const requirements& needs = {}, detail::build_versions build = GPUGUARD_DETAIL_THIS_BUILD) {
  return detail::run_checks(detail::built_in_checks(), needs, build);
}

}}  // namespace gpuguard::v1
