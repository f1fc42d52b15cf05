#pragma once

#include <gpuguard/host/snapshot.hpp>

// The JSON key of every snapshot field, once, for both the writer and the doctor's reader.
// Stored snapshots depend on these keys: add to them, never rename.

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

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
}

template <class Visit>
void visit_keys(keys_of<device_sample>, Visit&& visit) {
  using record = device_sample;
  visit("at_ms", &record::at);
  visit("clock_event_reasons", &record::clock_event_reasons);
  visit("temperature_c", &record::temperature_c);
  visit("sm_clock_mhz", &record::sm_clock_mhz);
  visit("utilization_percent", &record::utilization_percent);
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
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
