#pragma once

#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include <gpuguard/detail/driver/nvml_api.hpp>
#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/host/snapshot.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Reads one GPU's sensors. Whatever NVML cannot or may not tell is left unknown.
class gpu_sensors {
 public:
  /// Finds the GPU by its UUID, and corrects the UUID's prefix if it names a MIG instance.
  gpu_sensors(const nvml_session& session, device_snapshot& gpu) : nvml_(session), gpu_(gpu) {
    int status = nvml_.status();
    if (status == nvml::success) status = find_handles();
    if (status != nvml::success) {
      card_ = nullptr;
      gpu_.nvml_error = status;
    }
  }

  void read_fixed_values() {
    if (card_ == nullptr) return;
    gpu_.slowdown_temperature_c = positive(nvml_.temperature_threshold, nvml::slowdown_threshold);
    read_power_limit();
    if (const auto milliwatts = positive(nvml_.default_power_limit)) {
      gpu_.default_power_limit_w = *milliwatts / 1000.0;
    }
    read_memory();
    read_link();
  }

  void read_power_limit() {
    if (card_ == nullptr) return;
    if (const auto milliwatts = positive(nvml_.power_limit)) gpu_.power_limit_w = *milliwatts / 1000.0;
  }

  /// Call right after a copy. It keeps the best state seen, as a link takes a moment to wake.
  void read_busy_link() {
    if (card_ == nullptr) return;
    gpu_.pcie.generation = std::max(gpu_.pcie.generation, positive(nvml_.link_generation));
    gpu_.pcie.width = std::max(gpu_.pcie.width, positive(nvml_.link_width));
    gpu_.pcie.under_load = true;
  }

  /// Slow to read, and the rules need them only for a card whose clocks are being held down.
  void read_reference_clocks() {
    if (card_ == nullptr) return;
    gpu_.max_sm_clock_mhz = positive(nvml_.max_clock, nvml::sm_clock);
    gpu_.default_sm_clock_mhz = positive(nvml_.default_clock, nvml::sm_clock);
  }

  /// Adds a sample, and returns whether it shows a slowdown.
  bool sample(std::chrono::milliseconds at) {
    if (card_ == nullptr) return false;
    device_sample now;
    now.at = at;
    unsigned long long reasons = 0;
    const int status = nvml_.event_reasons(card_, &reasons);
    if (status == nvml::success) {
      now.clock_event_reasons = reasons;
      gpu_.nvml_error.reset();
    } else {
      gpu_.nvml_error = status;
    }

    nvml::temperature heat;
    now.temperature_c = nvml_.temperature(card_, &heat) == nvml::success
                            ? heat.celsius
                            : positive(nvml_.old_temperature, nvml::gpu_sensor);
    now.sm_clock_mhz = positive(nvml_.clock, nvml::sm_clock);
    nvml::utilization busy{};
    if (nvml_.utilization(card_, &busy) == nvml::success) {
      now.utilization_percent = static_cast<int>(busy.gpu);
    }
    constexpr int loaded_percent = 90;
    if (gpu_.samples.empty()) gpu_.pcie.under_load = now.utilization_percent >= loaded_percent;
    gpu_.samples.push_back(now);
    return (now.clock_event_reasons.value_or(0) & nvml::any_slowdown) != 0;
  }

 private:
  int find_handles() {
    int status = nvml_.by_uuid(gpu_.uuid.c_str(), &instance_);
    if (status != nvml::success) {
      const std::string as_instance = replace_all(gpu_.uuid, "GPU-", "MIG-");
      if (nvml_.by_uuid(as_instance.c_str(), &instance_) == nvml::success) {
        gpu_.uuid = as_instance;
        status = nvml::success;
      }
    }
    // Sensors belong to the whole card, memory to the instance.
    if (status == nvml::success && nvml_.mig_parent(instance_, &card_) != nvml::success) card_ = instance_;
    if (status == nvml::success) return status;
    instance_ = nullptr;
    return !gpu_.pci_bus_id.empty() && nvml_.by_bus_id(gpu_.pci_bus_id.c_str(), &card_) == nvml::success
               ? nvml::success
               : status;
  }

  /// Virtual GPUs answer 0 for what they do not know.
  template <class Reading, class... Arguments>
  [[nodiscard]] std::optional<int> positive(const Reading& reading, Arguments... arguments) const {
    unsigned value = 0;
    if (reading(card_, arguments..., &value) != nvml::success || static_cast<int>(value) <= 0) {
      return std::nullopt;
    }
    return static_cast<int>(value);
  }

  void read_memory() {
    nvml::memory memory{};
    if (instance_ != nullptr && nvml_.memory(instance_, &memory) == nvml::success) {
      gpu_.free_memory_bytes = memory.free;
      gpu_.total_memory_bytes = memory.total;
    }
    unsigned correctable = 0;
    unsigned uncorrectable = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (nvml_.remapped_rows(card_, &correctable, &uncorrectable, &pending, &failed) == nvml::success) {
      gpu_.remap_pending = pending != 0;
      gpu_.remap_failed = failed != 0;
    }
  }

  void read_link() {
    pcie_snapshot& link = gpu_.pcie;
    link.generation = positive(nvml_.link_generation);
    link.max_generation = positive(nvml_.max_link_generation);
    link.gpu_max_generation = positive(nvml_.gpu_max_link_generation);
    link.width = positive(nvml_.link_width);
    link.max_width = positive(nvml_.max_link_width);
    link.bypassed = positive(nvml_.chip_to_chip).has_value();
    // NVML does not say how many lanes the card itself has. The kernel writes 255 or 63 for "unknown".
    const auto lanes = parse_integer<int>(
        trim(read_system_file(cat("/sys/bus/pci/devices/", lower_case(gpu_.pci_bus_id), "/max_link_width"))));
    if (lanes >= 1 && lanes <= 32) link.gpu_max_width = lanes;
  }

  const nvml_session& nvml_;
  device_snapshot& gpu_;
  nvml::device instance_ = nullptr;
  nvml::device card_ = nullptr;
};

/// Returns at once for healthy cards. With `confirm_slowdowns`, cards that show one are watched together for
/// a second.
inline void probe_sensors(const nvml_session& session, std::vector<device_snapshot>& gpus,
                          bool confirm_slowdowns, bool for_keeping) {
  std::vector<gpu_sensors> sensors;
  std::vector<std::size_t> slowed;
  for (device_snapshot& gpu : gpus) {
    sensors.emplace_back(session, gpu).read_fixed_values();
    if (sensors.back().sample({}) && confirm_slowdowns) slowed.push_back(sensors.size() - 1);
    const std::uint64_t reasons =
        gpu.samples.empty() ? 0 : gpu.samples.front().clock_event_reasons.value_or(0);
    if (for_keeping || (reasons & (nvml::any_slowdown | nvml::clocks_setting)) != 0) {
      sensors.back().read_reference_clocks();
    }
  }
  const auto start = std::chrono::steady_clock::now();
  for (int round = 1; round < lasting_samples && !slowed.empty(); ++round) {
    std::this_thread::sleep_until(start + lasting_time * round / (lasting_samples - 1));
    const auto at =
        std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
    slowed.erase(
        std::remove_if(slowed.begin(), slowed.end(), [&](std::size_t i) { return !sensors[i].sample(at); }),
        slowed.end());
  }
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
