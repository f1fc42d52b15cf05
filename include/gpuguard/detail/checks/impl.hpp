// The definitions for <gpuguard/preflight.hpp> and <gpuguard/snapshot.hpp>.

#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/report_format.hpp>
#include <gpuguard/detail/checks/snapshot_format.hpp>
#include <gpuguard/detail/checks/take_snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE snapshot take_snapshot(const requirements& needs, detail::calling_file caller) {
  return detail::probe_host(detail::input_for({}, needs), needs, caller, true);
}

GPUGUARD_DETAIL_INLINE report run_preflight(const requirements& needs, detail::calling_file caller) {
  return detail::run_checks({}, needs, caller);
}

GPUGUARD_DETAIL_INLINE report judge(const snapshot& host, const requirements& needs) {
  return detail::judge_checks(host, needs);
}

GPUGUARD_DETAIL_END_INTERFACE

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A caller who asks about one thing is told when it could not be measured, too.
inline void assert_only(const check_selection& checks, requirements needs, calling_file caller) {
  needs.custom_checks.clear();
  enforce(run_checks(checks, needs, caller), status::unknown, caller.site);
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE report assert_ready(const requirements& needs, detail::calling_file caller) {
  return detail::enforce(run_preflight(needs, caller), status::warn, caller.site);
}

GPUGUARD_DETAIL_INLINE report ready_or_exit(const requirements& needs, detail::calling_file caller) {
  report result = run_preflight(needs, caller);
  detail::print_if_any(result, status::warn);
  if (!result.ok()) std::exit(EXIT_FAILURE);
  return result;
}

GPUGUARD_DETAIL_INLINE void assert_arch_compatible(const requirements& needs, detail::calling_file caller) {
  detail::assert_only({"driver", "arch"}, needs, caller);
}

GPUGUARD_DETAIL_INLINE void assert_cudnn_loaded(requirements needs, detail::calling_file caller) {
  needs.cudnn = usage::required;
  detail::assert_only({"cudnn"}, std::move(needs), caller);
}

GPUGUARD_DETAIL_INLINE void assert_benchmark_mode(requirements needs, detail::calling_file caller) {
  needs.benchmark_mode = usage::required;
  detail::assert_only({"benchmark_mode"}, std::move(needs), caller);
}

GPUGUARD_DETAIL_INLINE void assert_not_throttled(const requirements& needs, detail::calling_file caller) {
  detail::assert_only({"driver", "thermal", "power"}, needs, caller);
}

GPUGUARD_DETAIL_END_INTERFACE

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline finding judge_kernel(kernel_load load, const snapshot& host) {
  const cudaError_t outcome = load.outcome;
  if (outcome == cudaSuccess)
    return verdict(status::pass, "the kernel loads", cat("as sm_", load.binary_version));
  const auto capability = host.devices.empty() ? std::nullopt : host.devices.front().capability;
  const bool is_kernel =
      outcome != cudaErrorInvalidDeviceFunction && outcome != cudaErrorInvalidResourceHandle;
  return verdict(status::fail, "the driver cannot load the kernel",
                 cat(cudaGetErrorName(outcome), ": ", cudaGetErrorString(outcome)),
                 is_kernel && capability ? rebuild_advice(*capability)
                                         : "pass a __global__ function of the calling module");
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void check_kernel(const void* kernel, kernel_load (*load)(const void*),
                                         source_location where, calling_file caller) {
  const snapshot host = probe_host(
      input_for({"driver", "arch"}, {}) == reads::nothing ? reads::nothing : reads::gpus, {}, caller);
  report_builder builder(host, false);
  if (builder.admit("driver")) builder.add("driver", {judge_driver(host, {})});
  if (!diagnose_driver(host) && builder.admit("arch")) {
    builder.add("arch", {about(cat(where.file, ":", where.line), judge_kernel(load(kernel), host))});
  }
  enforce(builder.finish(), status::warn, caller.site);
}

}  // namespace detail

__attribute__((cold)) GPUGUARD_DETAIL_INLINE std::string to_text(const report& result,
                                                                 const text_style& style) {
  std::string text = detail::heading(result) + detail::findings_text(result, style);
  if (style.verbose) return text;
  std::set<std::string> mentioned;
  for (const finding& each : result.findings) {
    if (each.status <= status::unknown) mentioned.insert(each.check);
  }
  for (const status quiet : {status::pass, status::skipped}) {
    std::vector<std::string> checks;
    for (const finding& each : result.findings) {
      if (each.status == quiet && mentioned.insert(each.check).second) checks.push_back(each.check);
    }
    if (!checks.empty()) {
      text += detail::cat(detail::status_label(quiet, style.colour), detail::printable(detail::join(checks)),
                          "\n");
    }
  }
  return text;
}

GPUGUARD_DETAIL_INLINE void print_report(const report& result, std::FILE* stream, bool verbose) {
  std::fputs(to_text(result, {detail::wants_colour(stream), verbose}).c_str(), stream);
  std::fflush(stream);
}

GPUGUARD_DETAIL_INLINE std::string to_json(const report& result) {
  detail::json_writer json(3);
  json.begin_object();
  json.key("format").value(1);
  json.key("ok").value(result.ok());
  json.key("host").value(result.host);
  json.key("rank").value(result.rank);
  if (result.job) {
    json.key("job").begin_object();
    json.key("ranks").value(result.job->ranks);
    json.key("hosts").value(result.job->hosts);
    json.end_object();
  }
  json.key("gpus").begin_array();
  for (const reported_gpu& gpu : result.gpus) {
    json.begin_object();
    json.key("name").value(gpu.name);
    json.key("uuid").value(gpu.uuid);
    json.end_object();
  }
  json.end_array();
  json.key("findings").begin_array();
  for (const finding& each : result.findings) {
    json.begin_object();
    detail::write_keys(json, each);
    if (result.job) {
      json.key("ranks").begin_array();
      for (const int rank : each.ranks) json.value(rank);
      json.end_array();
    }
    json.end_object();
  }
  json.end_array();
  json.end_object();
  return json.finish();
}

GPUGUARD_DETAIL_INLINE std::string to_json(const snapshot& host) {
  return detail::snapshot_writer().document(host);
}

GPUGUARD_DETAIL_INLINE std::string to_string(compute_capability capability) {
  return detail::cat(capability.major, ".", capability.minor);
}

__attribute__((cold)) GPUGUARD_DETAIL_INLINE std::optional<compute_capability> parse_compute_capability(
    std::string_view text) {
  const std::string lowered = detail::lower_case(detail::trim(text));
  std::string_view rest = lowered;
  for (const std::string_view prefix : {"sm_", "sm", "compute_"}) {
    if (detail::starts_with(rest, prefix)) rest.remove_prefix(prefix.size());
  }
  // PyTorch's and CMake's lists have these suffixes.
  for (const std::string_view suffix : {"+ptx", "-real", "-virtual"}) {
    if (detail::ends_with(rest, suffix)) rest.remove_suffix(suffix.size());
  }
  if (!rest.empty() && (rest.back() == 'a' || rest.back() == 'f')) rest.remove_suffix(1);
  std::string digits(rest);
  if (digits.size() >= 3 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);

  // "12" is far more likely a slip for 12.0 than a card from 2009, and "900" is __CUDA_ARCH__ for 9.0.
  constexpr int oldest = 20;
  const int newest = digits == rest ? 199 : 999;
  const auto number = detail::parse_integer<int>(digits);
  if (!number || *number < oldest || *number > newest) return std::nullopt;
  return compute_capability{*number / 10, *number % 10};
}

GPUGUARD_DETAIL_END_INTERFACE
