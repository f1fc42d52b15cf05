#include "report/prometheus.hpp"

#include <chrono>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <map>
#include <sstream>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/findings.hpp>

#include "common/input.hpp"
#include "common/messages.hpp"
#include "common/output_file.hpp"

namespace reporting {
namespace {

using gpuguard::status;

constexpr std::string_view first_words = "# HELP gpuguard_";

/// Values by their labels. The collector drops the whole file if a series comes twice.
using series = std::map<std::string, double>;

std::string label(const char* name, std::string_view value) {
  std::ostringstream text;
  text << name << '=' << std::quoted(gpuguard::detail::printable(value));
  return text.str();
}

std::string gpu_labels(const gpuguard::reported_gpu& gpu) {
  return label("gpu", gpu.name) + "," + label("uuid", gpu.uuid);
}

std::string gauge(const char* name, const char* help, const series& values) {
  if (values.empty()) return "";
  std::ostringstream text;
  text << first_words << name << ' ' << help << "\n# TYPE gpuguard_" << name << " gauge\n";
  for (const auto& [labels, value] : values) {
    text << "gpuguard_" << name << (labels.empty() ? "" : "{" + labels + "}") << ' ' << std::llround(value)
         << '\n';
  }
  return text.str();
}

series severities(const gpuguard::report& result) {
  std::map<std::string, std::string> gpus;
  for (const gpuguard::reported_gpu& gpu : result.gpus) gpus[gpu.name] = gpu_labels(gpu);
  const std::map<status, double> severity{
      {status::pass, 0}, {status::unknown, 1}, {status::warn, 2}, {status::fail, 3}};
  series worst;
  for (const gpuguard::finding& each : result.findings) {
    if (each.status == status::skipped) continue;
    const auto gpu = gpus.find(each.subject);
    double& value =
        worst[label("check", each.check) + "," + (gpu != gpus.end() ? gpu->second : gpu_labels({}))];
    value = std::max(value, severity.at(each.status));
  }
  return worst;
}

std::string readings(const gpuguard::snapshot& host, const gpuguard::report& result) {
  series temperatures;
  series clocks;
  series rates;
  for (std::size_t i = 0; i < host.devices.size(); ++i) {
    const gpuguard::device_snapshot& gpu = host.devices[i];
    const std::string labels = gpu_labels(result.gpus.at(i));
    const gpuguard::device_sample last = gpu.samples.empty() ? gpuguard::device_sample() : gpu.samples.back();
    if (last.temperature_c) temperatures[labels] = *last.temperature_c;
    if (last.sm_clock_mhz) clocks[labels] = *last.sm_clock_mhz * 1e6;
    if (const auto rate = gpu.pcie.upload_bytes_per_second)
      rates[label("direction", "upload") + "," + labels] = *rate;
    if (const auto rate = gpu.pcie.download_bytes_per_second)
      rates[label("direction", "download") + "," + labels] = *rate;
  }
  return gauge("temperature_celsius", "The GPU's temperature at the last sample.", temperatures) +
         gauge("sm_clock_hertz", "The GPU's SM clock at the last sample.", clocks) +
         gauge("copy_bytes_per_second", "The best copy rate from or to pinned memory during --load.", rates);
}

std::string prometheus_text(const gpuguard::snapshot& host, const gpuguard::report& result,
                            std::chrono::system_clock::time_point now) {
  const double seconds = std::chrono::duration<double>(now.time_since_epoch()).count();
  return gauge("ok", "1 if no check failed.", {{"", result.ok() ? 1 : 0}}) +
         gauge("last_run_timestamp_seconds", "When the checks were judged.", {{"", seconds}}) +
         gauge("check_severity", "The worst finding: 0 pass, 1 unknown, 2 warn, 3 fail.",
               severities(result)) +
         readings(host, result);
}

}  // namespace

void save_metrics(const gpuguard::snapshot& host, const gpuguard::report& result, const std::string& path) {
  gpuguard::detail::save_text(path, prometheus_text(host, result, std::chrono::system_clock::now()),
                              gpuguard::detail::call_site());
}

void require_own_metrics(const std::string& path) {
  if (!common::would_overwrite(path)) return;
  std::ifstream file(path, std::ios::binary);
  std::string start(first_words.size(), '\0');
  file.read(start.data(), static_cast<std::streamsize>(start.size()));
  if (start == first_words) return;
  throw common::input_error("will not overwrite " + path +
                            ", which does not hold gpuguard's metrics: give --prometheus another name");
}

}  // namespace reporting
