// Probes through NVML: each GPU's sensors, links and other users.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/card_memory.hpp>
#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/nvml_api.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/sysfs.hpp>
#include <gpuguard/detail/checks/host_probe.hpp>
#include <gpuguard/detail/checks/readings.hpp>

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

/// The MPS server holds an exclusive GPU on behalf of its clients, even while it has none.
inline bool is_mps_running() {
  const std::string pipes = setting("CUDA_MPS_PIPE_DIRECTORY");
  return ::access(cat(pipes.empty() ? "/tmp/nvidia-mps" : pipes, "/control").c_str(), F_OK) == 0;
}

/// Finds who else is on the GPU, whose memory and compute mode must have been read.
__attribute__((cold)) inline void probe_other_processes(const nvml_session& session, nvml::device handle,
                                                        device_snapshot& gpu) {
  if (!gpu.total_memory_bytes || !gpu.free_memory_bytes) return;
  // Under WSL2 the memory of each process is not known, and Windows pages out what others hold.
  const bool is_wsl = ::access("/dev/dxg", F_OK) == 0;
  const std::uint64_t used = *gpu.total_memory_bytes - *gpu.free_memory_bytes;
  gpu.others_memory_bytes = 0;
  if (is_wsl || (used <= *gpu.total_memory_bytes / 2 && gpu.compute_mode != nvml::compute_exclusive)) return;

  bool has_mps = false;
  for_each_process(session.mps_processes, handle, [&](unsigned, std::uint64_t) { has_mps = true; });
  std::uint64_t excused = 0;
  for_each_process(session.graphics_processes, handle,
                   [&](unsigned, std::uint64_t bytes) { excused += bytes; });
  std::uint64_t listed = 0;
  std::uint64_t largest = 0;
  bool has_found_self = false;
  for_each_process(session.compute_processes, handle, [&](unsigned pid, std::uint64_t bytes) {
    const std::string facts = read_system_file(cat("/proc/", pid, "/status"));
    const std::string name = word_after(facts, "Name");
    const bool is_self = pid == static_cast<unsigned>(::getpid());
    const bool is_fellow_rank =
        job_rank() && number_after(facts, "PPid") == static_cast<unsigned>(::getppid());
    has_found_self = has_found_self || is_self;
    gpu.in_use = gpu.in_use || is_self;
    has_mps = has_mps || starts_with(name, "nvidia-cuda-mps");
    if (is_self || is_fellow_rank) {
      excused += bytes != 0 ? bytes : used;
      return;
    }
    listed += bytes;
    largest = std::max(largest, bytes);
    gpu.other_processes.push_back(
        cat("process ", pid, name.empty() ? "" : " ", name, " (", bytes_text(bytes), ")"));
  });
  if (has_mps || (gpu.compute_mode == nvml::compute_exclusive && is_mps_running()))
    return gpu.other_processes.clear();
  if (gpu.in_use && !has_found_self) {
    // This process is there under another id, and may be the largest.
    gpu.others_memory_bytes = listed - largest;
    if (listed - largest <= *gpu.total_memory_bytes / 2) gpu.others_memory_bytes.reset();
  } else {
    // On NVLink-C2C, what no process holds is Linux's cache.
    gpu.others_memory_bytes = gpu.pcie.bypassed ? listed : used - std::min(used, excused);
  }
}

/// NVML tells neither the card's own lanes nor the slot's. `root` stands for "/".
inline void read_lanes(device_snapshot& gpu, const std::string& root = "") {
  const auto lanes_in = [&](const char* name) {
    const auto lanes = parse_integer<int>(read_pci_value(gpu.pci_bus_id, name, root));
    // The kernel writes 255 or 63 for "unknown".
    return lanes >= 1 && lanes <= 32 ? lanes : std::nullopt;
  };
  gpu.pcie.gpu_max_width = lanes_in("max_link_width");
  // A virtual machine's bridge is made up, and may claim fewer lanes than are in use.
  const std::optional<int> slot = lanes_in("../max_link_width");
  if (!gpu.in_virtual_machine && slot >= gpu.pcie.width) gpu.pcie.slot_max_width = slot;
}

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

  /// What decides whether a job should start here. A watch needs none of it.
  void read_fitness(bool with_peers) {
    if (card_ == nullptr) return;
    read_memory_faults();
    gpu_.compute_mode = positive(nvml_.compute_mode);
    gpu_.near_cpus = cpus_near(gpu_.pci_bus_id);
    if (instance_ != nullptr) probe_other_processes(nvml_, instance_, gpu_);
    if (with_peers) gpu_.peers = probe_peers(nvml_, card_, gpu_.pci_bus_id);
  }

  /// Null if NVML does not know the GPU.
  [[nodiscard]] nvml::device card() const { return card_; }
  /// The same, or the MIG instance, which has its own memory.
  [[nodiscard]] nvml::device instance() const { return instance_; }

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

  /// Slow to read, and the rules need them only for a card that is busy, or whose clocks are being held down.
  void read_reference_clocks() {
    if (card_ == nullptr) return;
    gpu_.max_sm_clock_mhz = positive(nvml_.max_clock, nvml::sm_clock);
    gpu_.default_sm_clock_mhz = positive(nvml_.default_clock, nvml::sm_clock);
    int khz = 0;
    if (gpu_.ordinal && may_call_cuda() &&
        driver().device_attribute(&khz, cu::attribute_clock_khz, *gpu_.ordinal) == cu::success && khz > 0) {
      gpu_.rated_sm_clock_mhz = khz / 1000;
    }
  }

  __attribute__((cold)) void sample(std::chrono::milliseconds at) {
    if (card_ == nullptr) return;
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
    if (nvml::margin margin; now.temperature_c > 0 && nvml_.thermal_margin(card_, &margin) == nvml::success)
      now.thermal_margin_c = margin.celsius;
    now.sm_clock_mhz = positive(nvml_.clock, nvml::sm_clock);
    nvml::utilization busy{};
    if (nvml_.utilization(card_, &busy) == nvml::success) {
      now.utilization_percent = static_cast<int>(busy.gpu);
    }

    if (gpu_.samples.empty()) gpu_.pcie.under_load = now.utilization_percent >= busy_percent;
    gpu_.samples.push_back(now);
  }

  [[nodiscard]] bool is_slowed() const {
    return !gpu_.samples.empty() &&
           ((gpu_.samples.back().clock_event_reasons.value_or(0) & nvml::any_slowdown) != 0 ||
            is_slow_without_reason(gpu_.samples.back(), gpu_));
  }

 private:
  int find_handles() {
    const int status = find_by_uuid(nvml_, gpu_.uuid, instance_);
    // Sensors belong to the whole card, memory to the instance.
    if (status == nvml::success && nvml_.mig_parent(instance_, &card_) != nvml::success) card_ = instance_;
    if (status == nvml::success) return status;
    instance_ = nullptr;
    // By bus id, "lost" means this GPU. By UUID it may mean any.
    return gpu_.pci_bus_id.empty() ? status : nvml_.by_bus_id(gpu_.pci_bus_id.c_str(), &card_);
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
  }

  __attribute__((cold)) void read_memory_faults() {
    unsigned correctable = 0;
    unsigned uncorrectable = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (nvml_.remapped_rows(card_, &correctable, &uncorrectable, &pending, &failed) == nvml::success) {
      gpu_.remap_pending = pending != 0;
      gpu_.remap_failed = failed != 0;
    }
    if (unsigned flag = 0; nvml_.unrepairable_memory(card_, &flag) == nvml::success)
      gpu_.unrepairable_memory = flag != 0;
    using id = nvml::field_id;
    std::array<nvml::field, 5> fields{{{id::recovery_action},
                                       {id::uncorrectable_errors},
                                       {id::retirement_pending},
                                       {id::pages_retired_for_single_bits},
                                       {id::pages_retired_for_double_bits}}};
    // A card that remaps rows retires no pages.
    nvml_.fields(card_, gpu_.remap_failed ? 2 : 5, fields.data());
    gpu_.recovery_action = fields[0].known();
    gpu_.uncorrectable_errors = fields[1].known();
    if (fields[2].known()) gpu_.retirement_pending = fields[2].value != 0;
    if (fields[3].known() && fields[4].known()) gpu_.retired_pages = fields[3].value + fields[4].value;
  }

  __attribute__((cold)) void read_link() {
    pcie_snapshot& link = gpu_.pcie;
    link.generation = positive(nvml_.link_generation);
    link.max_generation = positive(nvml_.max_link_generation);
    link.gpu_max_generation = positive(nvml_.gpu_max_link_generation);
    link.width = positive(nvml_.link_width);
    link.max_width = positive(nvml_.max_link_width);
    link.bypassed = positive(nvml_.chip_to_chip).has_value();
    constexpr int passed_through = 1;
    constexpr int virtual_gpu = 2;
    const std::optional<int> mode = positive(nvml_.virtualization);
    gpu_.in_virtual_machine = mode == passed_through || mode == virtual_gpu;
    read_lanes(gpu_);
  }

  const nvml_session& nvml_;
  device_snapshot& gpu_;
  nvml::device instance_ = nullptr;
  nvml::device card_ = nullptr;
};

/// Returns at once for healthy cards. With `confirm_slowdowns`, cards that show one are watched together for
/// a second.
__attribute__((cold)) inline void probe_sensors(const nvml_session& session,
                                                std::vector<device_snapshot>& gpus, bool confirm_slowdowns,
                                                bool for_keeping, bool with_peers) {
  std::vector<gpu_sensors> sensors;
  std::vector<std::size_t> slowed;
  for (device_snapshot& gpu : gpus) {
    gpu_sensors& own = sensors.emplace_back(session, gpu);
    own.read_fixed_values();
    own.read_fitness(with_peers);
    own.sample({});
    const std::uint64_t reasons =
        gpu.samples.empty() ? 0 : gpu.samples.front().clock_event_reasons.value_or(0);
    if (for_keeping || gpu.pcie.under_load || (reasons & (nvml::any_slowdown | nvml::clocks_setting)) != 0) {
      own.read_reference_clocks();
    }
    if (confirm_slowdowns && own.is_slowed()) slowed.push_back(sensors.size() - 1);
  }
  const auto start = std::chrono::steady_clock::now();
  for (int round = 1; round < lasting_samples && !slowed.empty(); ++round) {
    std::this_thread::sleep_until(start + lasting_time * round / (lasting_samples - 1));
    const auto at =
        std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
    stdx::erase_if(slowed, [&](std::size_t i) {
      sensors[i].sample(at);
      return !sensors[i].is_slowed();
    });
  }
}

GPUGUARD_DETAIL_END_INTERNAL
