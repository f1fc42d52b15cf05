#include "prometheus.hpp"

#include <filesystem>
#include <map>

#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/detail/text/unicode.hpp>

#include "input_error.hpp"

namespace doctor {
namespace {

using namespace gpuguard::detail;
using gpuguard::status;

constexpr std::string_view first_words = "# HELP gpuguard_";

/// Values by their labels. The collector drops the whole file if a series comes twice.
using series = std::map<std::string, double>;

std::string label(const char* name, std::string_view value) {
  return cat(name, "=\"", replace_all(replace_all(printable(value), "\\", "\\\\"), "\"", "\\\""), "\"");
}

std::string gpu_labels(const std::string& name, const std::string& uuid) {
  return cat(label("gpu", name), ",", label("uuid", uuid));
}

std::string gauge(const char* name, const char* help, const series& values) {
  if (values.empty()) return "";
  std::string text = cat(first_words, name, " ", help, "\n# TYPE gpuguard_", name, " gauge\n");
  for (const auto& [labels, value] : values)
    text += cat("gpuguard_", name, labels.empty() ? "" : "{" + labels + "}", " ", fixed(value, 0), "\n");
  return text;
}

series severities(const gpuguard::report& result) {
  std::map<std::string, std::string> gpus;
  for (const gpuguard::reported_gpu& gpu : result.gpus) gpus[gpu.name] = gpu_labels(gpu.name, gpu.uuid);
  const std::map<status, double> severity{
      {status::pass, 0}, {status::unknown, 1}, {status::warn, 2}, {status::fail, 3}};
  series worst;
  for (const gpuguard::finding& each : result.findings) {
    if (each.status == status::skipped) continue;
    const auto gpu = gpus.find(each.subject);
    double& value =
        worst[cat(label("check", each.check), ",", gpu != gpus.end() ? gpu->second : gpu_labels("", ""))];
    value = std::max(value, severity.at(each.status));
  }
  return worst;
}

std::string readings(const gpuguard::snapshot& host) {
  series temperatures;
  series clocks;
  series rates;
  for (const gpuguard::device_snapshot& gpu : host.devices) {
    const std::string labels = gpu_labels(device_label(gpu), gpu.uuid);
    const gpuguard::device_sample last = gpu.samples.empty() ? gpuguard::device_sample() : gpu.samples.back();
    if (last.temperature_c) temperatures[labels] = *last.temperature_c;
    if (last.sm_clock_mhz) clocks[labels] = *last.sm_clock_mhz * 1e6;
    if (const auto rate = gpu.pcie.upload_bytes_per_second)
      rates[cat(label("direction", "upload"), ",", labels)] = *rate;
    if (const auto rate = gpu.pcie.download_bytes_per_second)
      rates[cat(label("direction", "download"), ",", labels)] = *rate;
  }
  return gauge("temperature_celsius", "The GPU's temperature at the last sample.", temperatures) +
         gauge("sm_clock_hertz", "The GPU's SM clock at the last sample.", clocks) +
         gauge("copy_bytes_per_second", "The best copy rate from or to pinned memory during --load.", rates);
}

}  // namespace

std::string prometheus_text(const gpuguard::snapshot& host, const gpuguard::report& result,
                            std::chrono::system_clock::time_point now) {
  const double seconds = std::chrono::duration<double>(now.time_since_epoch()).count();
  return gauge("ok", "1 if no check failed.", {{"", result.ok() ? 1 : 0}}) +
         gauge("last_run_timestamp_seconds", "When the checks were judged.", {{"", seconds}}) +
         gauge("check_severity", "The worst finding: 0 pass, 1 unknown, 2 warn, 3 fail.",
               severities(result)) +
         readings(host);
}

void require_own_metrics(const std::string& path) {
  std::error_code ignored;
  if (starts_with(path, "/dev/") || !std::filesystem::is_regular_file(path, ignored)) return;
  std::string start;
  const int failure = read_whole(path, first_words.size(), start);
  if (start.empty() ? failure == 0 : starts_with(start, first_words)) return;
  throw input_error(cat("will not overwrite ", path,
                        ", which does not hold gpuguard's metrics: give --prometheus another name"));
}

}  // namespace doctor
