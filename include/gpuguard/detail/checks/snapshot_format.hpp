// The keys of a saved snapshot, which its writer and its reader share.

#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/json_writer.hpp>

// The JSON key of every snapshot field, once, for both the writer and the doctor's reader.
// Stored snapshots depend on these keys: add to them, never rename.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr int snapshot_format = 1;

template <class Record>
struct keys_of {};

template <class Visit>
void visit_keys(keys_of<driver_snapshot>, Visit&& visit) {
  using record = driver_snapshot;
  visit("init_error", &record::init_error);
  visit("cuda_started", &record::cuda_started);
  visit("found", &record::found);
  visit("load_error", &record::load_error);
  visit("path", &record::path);
  visit("cuda_version", &record::cuda_version);
  visit("runtime_version", &record::runtime_version);
  visit("kernel_module_version", &record::kernel_module_version);
  visit("device_nodes_usable", &record::device_nodes_usable);
  visit("physical_gpus", &record::physical_gpus);
  visit("visible_gpus", &record::visible_gpus);
  visit("nvml_error", &record::nvml_error);
  visit("forked", &record::forked);
  visit("stuck_call", &record::stuck_call);
  visit("stuck_ms", &record::stuck_for);
  visit("context_error", &record::context_error);
  visit("lost_gpus", &record::lost_gpus);
  visit("mig_gpus", &record::mig_gpus);
  visit("wsl", &record::wsl);
}

template <class Visit>
void visit_keys(keys_of<device_sample>, Visit&& visit) {
  using record = device_sample;
  visit("at_ms", &record::at);
  visit("clock_event_reasons", &record::clock_event_reasons);
  visit("temperature_c", &record::temperature_c);
  visit("sm_clock_mhz", &record::sm_clock_mhz);
  visit("utilization_percent", &record::utilization_percent);
  visit("thermal_margin_c", &record::thermal_margin_c);
}

template <class Visit>
void visit_keys(keys_of<pcie_snapshot>, Visit&& visit) {
  using record = pcie_snapshot;
  visit("generation", &record::generation);
  visit("max_generation", &record::max_generation);
  visit("gpu_max_generation", &record::gpu_max_generation);
  visit("width", &record::width);
  visit("max_width", &record::max_width);
  visit("gpu_max_width", &record::gpu_max_width);
  visit("under_load", &record::under_load);
  visit("bypassed", &record::bypassed);
  visit("upload_bytes_per_second", &record::upload_bytes_per_second);
  visit("download_bytes_per_second", &record::download_bytes_per_second);
  visit("slot_max_width", &record::slot_max_width);
}

template <class Visit>
void visit_keys(keys_of<peer_snapshot>, Visit&& visit) {
  using record = peer_snapshot;
  visit("nvlinks", &record::nvlinks);
  visit("nvlinks_of_like_gpus", &record::nvlinks_of_like_gpus);
  visit("fabric_state", &record::fabric_state);
  visit("fabric_error", &record::fabric_error);
  visit("fabric_degraded", &record::fabric_degraded);
  visit("pcie_peer", &record::pcie_peer);
  visit("iommu", &record::iommu);
  visit("copy_error", &record::copy_error);
}

template <class Visit>
void visit_keys(keys_of<device_snapshot>, Visit&& visit) {
  using record = device_snapshot;
  visit("ordinal", &record::ordinal);
  visit("name", &record::name);
  visit("uuid", &record::uuid);
  visit("pci_bus_id", &record::pci_bus_id);
  visit("compute_capability", &record::capability);
  visit("candidate", &record::candidate);
  visit("nvml_error", &record::nvml_error);
  visit("max_sm_clock_mhz", &record::max_sm_clock_mhz);
  visit("default_sm_clock_mhz", &record::default_sm_clock_mhz);
  visit("slowdown_temperature_c", &record::slowdown_temperature_c);
  visit("power_limit_w", &record::power_limit_w);
  visit("default_power_limit_w", &record::default_power_limit_w);
  visit("remap_pending", &record::remap_pending);
  visit("remap_failed", &record::remap_failed);
  visit("free_memory_bytes", &record::free_memory_bytes);
  visit("total_memory_bytes", &record::total_memory_bytes);
  visit("pcie", &record::pcie);
  visit("samples", &record::samples);
  visit("load_ms", &record::load_time);
  visit("load_error", &record::load_error);
  visit("failed_under_load", &record::failed_under_load);
  visit("rated_sm_clock_mhz", &record::rated_sm_clock_mhz);
  visit("recovery_action", &record::recovery_action);
  visit("unrepairable_memory", &record::unrepairable_memory);
  visit("retirement_pending", &record::retirement_pending);
  visit("retired_pages", &record::retired_pages);
  visit("uncorrectable_errors", &record::uncorrectable_errors);
  visit("compute_mode", &record::compute_mode);
  visit("in_use", &record::in_use);
  visit("others_memory_bytes", &record::others_memory_bytes);
  visit("other_processes", &record::other_processes);
  visit("in_virtual_machine", &record::in_virtual_machine);
  visit("near_cpus", &record::near_cpus);
  visit("peers", &record::peers);
}

template <class Visit>
void visit_keys(keys_of<container_group>, Visit&& visit) {
  using record = container_group;
  visit("targets", &record::targets);
  visit("count", &record::count);
  visit("ptx_isa", &record::ptx_isa);
  visit("ptx_bytes", &record::ptx_bytes);
  visit("debug", &record::debug);
  visit("zstd", &record::zstd);
  visit("maybe_empty", &record::maybe_empty);
}

template <class Visit>
void visit_keys(keys_of<module_snapshot>, Visit&& visit) {
  using record = module_snapshot;
  visit("path", &record::path);
  visit("executable", &record::executable);
  visit("containers", &record::containers);
  visit("runtime_version", &record::runtime_version);
  visit("error", &record::error);
  visit("package", &record::package);
}

template <class Visit>
void visit_keys(keys_of<cudnn_library>, Visit&& visit) {
  using record = cudnn_library;
  visit("name", &record::name);
  visit("path", &record::path);
  visit("version", &record::version);
  visit("error", &record::error);
  visit("unresolved_symbol", &record::unresolved_symbol);
  visit("optional", &record::optional);
}

template <class Visit>
void visit_keys(keys_of<cudnn_snapshot>, Visit&& visit) {
  using record = cudnn_snapshot;
  visit("installed", &record::installed);
  visit("loaded_by_app", &record::loaded_by_app);
  visit("compiled_version", &record::compiled_version);
  visit("loaded_version", &record::loaded_version);
  visit("path", &record::path);
  visit("front_version", &record::front_version);
  visit("libraries", &record::libraries);
  visit("searched", &record::searched);
  visit("needed_by", &record::needed_by);
  visit("framework", &record::framework);
  visit("cuda_version", &record::cuda_version);
  visit("missing_cublas", &record::missing_cublas);
  visit("left_to_pip", &record::left_to_pip);
  visit("needed_major", &record::needed_major);
}

template <class Visit>
void visit_keys(keys_of<benchmark_mode_snapshot>, Visit&& visit) {
  using record = benchmark_mode_snapshot;
  visit("observable", &record::observable);
  visit("source", &record::source);
  visit("enabled", &record::enabled);
  visit("deterministic", &record::deterministic);
}

template <class Visit>
void visit_keys(keys_of<libtorch_state>, Visit&& visit) {
  using record = libtorch_state;
  visit("built_with_cuda", &record::built_with_cuda);
  visit("built_with_cudnn", &record::built_with_cudnn);
  visit("cudnn_enabled", &record::cudnn_enabled);
  visit("benchmark_mode", &record::benchmark_mode);
  visit("deterministic", &record::deterministic);
}

template <class Visit>
void visit_keys(keys_of<library_snapshot>, Visit&& visit) {
  using record = library_snapshot;
  visit("name", &record::name);
  visit("path", &record::path);
  visit("needed_by", &record::needed_by);
  visit("essential", &record::essential);
  visit("loaded", &record::loaded);
  visit("found_through", &record::found_through);
  visit("own_copy", &record::own_copy);
  visit("other_release", &record::other_release);
  visit("error", &record::error);
  visit("missing_symbols", &record::missing_symbols);
  visit("listed_by", &record::listed_by);
  visit("gone", &record::gone);
  visit("requirements", &record::requirements);
  visit("version", &record::version);
}

template <class Visit>
void visit_keys(keys_of<cpu_snapshot>, Visit&& visit) {
  using record = cpu_snapshot;
  visit("allowed", &record::allowed);
  visit("available", &record::available);
  visit("threads_per_core", &record::threads_per_core);
  visit("quota_cpus", &record::quota_cpus);
  visit("local_ranks", &record::local_ranks);
  visit("threads_capped", &record::threads_capped);
  visit("bound_by_openmp", &record::bound_by_openmp);
}

template <class Visit>
void visit_keys(keys_of<interconnect_snapshot>, Visit&& visit) {
  using record = interconnect_snapshot;
  visit("ranks", &record::ranks);
  visit("free_shared_memory_bytes", &record::free_shared_memory_bytes);
  visit("rdma_device", &record::rdma_device);
  visit("lockable_bytes", &record::lockable_bytes);
  visit("nccl_switches", &record::nccl_switches);
}

template <class Visit>
void visit_keys(keys_of<snapshot>, Visit&& visit) {
  using record = snapshot;
  visit("host", &record::host);
  visit("rank", &record::rank);
  visit("files_only", &record::files_only);
  visit("driver", &record::driver);
  visit("devices", &record::devices);
  visit("modules", &record::modules);
  visit("cudnn", &record::cudnn);
  visit("other_cudnn", &record::other_cudnn);
  visit("benchmark_mode", &record::benchmark_mode);
  visit("environment", &record::environment);
  visit("libtorch", &record::libtorch);
  visit("libraries", &record::libraries);
  visit("framework_without_cuda", &record::framework_without_cuda);
  visit("files_read", &record::files_read);
  visit("cpu", &record::cpu);
  visit("interconnect", &record::interconnect);
}

class snapshot_writer {
 public:
  template <class Snapshot>
  std::string document(const Snapshot& host) {
    json_.begin_object();
    json_.key("format").value(snapshot_format);
    write_members(host);
    json_.end_object();
    return json_.finish();
  }

 private:
  template <class Record>
  void write_members(const Record& record) {
    visit_keys(keys_of<Record>{},
               [&](const char* key, auto member) { this->write_if_known(key, record.*member); });
  }

  template <class Value>
  void write_if_known(const char* key, const std::optional<Value>& maybe) {
    if (maybe) write_if_known(key, *maybe);
  }

  template <class Value>
  void write_if_known(const char* key, const Value& value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      if (value.empty()) return;
    }
    json_.key(key);
    write(value);
  }

  template <class Value>
  void write(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
      json_.value(value);
    } else {
      json_.begin_object();
      write_members(value);
      json_.end_object();
    }
  }

  template <class Value>
  void write(const std::vector<Value>& values) {
    json_.begin_array();
    for (const Value& value : values) write(value);
    json_.end_array();
  }

  void write(const std::map<std::string, std::string>& variables) {
    json_.begin_object();
    for (const auto& [name, value] : variables) json_.key(name).value(value);
    json_.end_object();
  }

  void write(compute_capability capability) { json_.value(to_string(capability)); }
  void write(std::chrono::milliseconds time) { json_.value(time.count()); }

  json_writer json_{4};
};

GPUGUARD_DETAIL_END_INTERNAL
