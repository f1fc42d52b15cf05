#pragma once

#include "released/interface/checks.hpp"

namespace released {

static_assert(has_fields(field<int>(&compute_capability::major), field<int>(&compute_capability::minor)));
static_assert(compute_capability().major == 0 && compute_capability().minor == 0);
static_assert(is<compute_capability, int() const noexcept>(&compute_capability::number));
static_assert(compute_capability{8, 6}.number() == 86);
static_assert(compute_capability{9, 0} == compute_capability{9, 0} &&
              compute_capability{9, 0} != compute_capability{9, 1});
static_assert(noexcept(compute_capability() == compute_capability()));
static_assert(noexcept(compute_capability() != compute_capability()));
static_assert(is<string(compute_capability)>(&to_string));
static_assert(is<optional<compute_capability>(string_view)>(&parse_compute_capability));

static_assert(has_fields(
    field<optional<int>>(&driver_snapshot::init_error), field<bool>(&driver_snapshot::cuda_started),
    field<optional<bool>>(&driver_snapshot::found), field<string>(&driver_snapshot::load_error),
    field<string>(&driver_snapshot::path), field<optional<int>>(&driver_snapshot::cuda_version),
    field<optional<int>>(&driver_snapshot::runtime_version),
    field<string>(&driver_snapshot::kernel_module_version),
    field<optional<bool>>(&driver_snapshot::device_nodes_usable),
    field<optional<int>>(&driver_snapshot::physical_gpus),
    field<optional<int>>(&driver_snapshot::visible_gpus), field<optional<int>>(&driver_snapshot::nvml_error),
    field<bool>(&driver_snapshot::forked), field<string>(&driver_snapshot::stuck_call),
    field<optional<std::chrono::milliseconds>>(&driver_snapshot::stuck_for),
    field<optional<int>>(&driver_snapshot::context_error), field<int>(&driver_snapshot::lost_gpus),
    field<int>(&driver_snapshot::mig_gpus), field<optional<bool>>(&driver_snapshot::wsl)));

static_assert(has_fields(field<milliseconds>(&device_sample::at),
                         field<optional<uint64_t>>(&device_sample::clock_event_reasons),
                         field<optional<int>>(&device_sample::temperature_c),
                         field<optional<int>>(&device_sample::sm_clock_mhz),
                         field<optional<int>>(&device_sample::utilization_percent),
                         field<optional<int>>(&device_sample::thermal_margin_c)));

static_assert(has_fields(
    field<optional<int>>(&pcie_snapshot::generation), field<optional<int>>(&pcie_snapshot::max_generation),
    field<optional<int>>(&pcie_snapshot::gpu_max_generation), field<optional<int>>(&pcie_snapshot::width),
    field<optional<int>>(&pcie_snapshot::max_width), field<optional<int>>(&pcie_snapshot::gpu_max_width),
    field<bool>(&pcie_snapshot::under_load), field<bool>(&pcie_snapshot::bypassed),
    field<optional<double>>(&pcie_snapshot::upload_bytes_per_second),
    field<optional<double>>(&pcie_snapshot::download_bytes_per_second),
    field<optional<int>>(&pcie_snapshot::slot_max_width)));

static_assert(has_fields(
    field<optional<int>>(&device_snapshot::ordinal), field<string>(&device_snapshot::name),
    field<string>(&device_snapshot::uuid), field<string>(&device_snapshot::pci_bus_id),
    field<optional<compute_capability>>(&device_snapshot::capability),
    field<bool>(&device_snapshot::candidate), field<optional<int>>(&device_snapshot::nvml_error),
    field<optional<int>>(&device_snapshot::max_sm_clock_mhz),
    field<optional<int>>(&device_snapshot::default_sm_clock_mhz),
    field<optional<int>>(&device_snapshot::slowdown_temperature_c),
    field<optional<double>>(&device_snapshot::power_limit_w),
    field<optional<double>>(&device_snapshot::default_power_limit_w),
    field<optional<bool>>(&device_snapshot::remap_pending),
    field<optional<bool>>(&device_snapshot::remap_failed),
    field<optional<uint64_t>>(&device_snapshot::free_memory_bytes),
    field<optional<uint64_t>>(&device_snapshot::total_memory_bytes),
    field<pcie_snapshot>(&device_snapshot::pcie), field<vector<device_sample>>(&device_snapshot::samples),
    field<optional<milliseconds>>(&device_snapshot::load_time), field<string>(&device_snapshot::load_error),
    field<bool>(&device_snapshot::failed_under_load),
    field<optional<int>>(&device_snapshot::rated_sm_clock_mhz),
    field<optional<int>>(&device_snapshot::recovery_action),
    field<optional<bool>>(&device_snapshot::unrepairable_memory),
    field<optional<bool>>(&device_snapshot::retirement_pending),
    field<optional<int>>(&device_snapshot::retired_pages),
    field<optional<int>>(&device_snapshot::uncorrectable_errors),
    field<optional<int>>(&device_snapshot::compute_mode), field<bool>(&device_snapshot::in_use),
    field<optional<uint64_t>>(&device_snapshot::others_memory_bytes),
    field<vector<string>>(&device_snapshot::other_processes),
    field<bool>(&device_snapshot::in_virtual_machine), field<string>(&device_snapshot::near_cpus),
    field<peer_snapshot>(&device_snapshot::peers)));

static_assert(has_fields(field<vector<string>>(&container_group::targets),
                         field<uint64_t>(&container_group::count), field<string>(&container_group::ptx_isa),
                         field<uint64_t>(&container_group::ptx_bytes), field<bool>(&container_group::debug),
                         field<bool>(&container_group::zstd), field<bool>(&container_group::maybe_empty)));

static_assert(has_fields(field<string>(&module_snapshot::path), field<bool>(&module_snapshot::executable),
                         field<vector<container_group>>(&module_snapshot::containers),
                         field<optional<int>>(&module_snapshot::runtime_version),
                         field<string>(&module_snapshot::error), field<string>(&module_snapshot::package)));

static_assert(has_fields(field<string>(&cudnn_library::name), field<string>(&cudnn_library::path),
                         field<optional<int>>(&cudnn_library::version), field<string>(&cudnn_library::error),
                         field<string>(&cudnn_library::unresolved_symbol),
                         field<bool>(&cudnn_library::optional)));

static_assert(has_fields(
    field<optional<bool>>(&cudnn_snapshot::installed), field<optional<bool>>(&cudnn_snapshot::loaded_by_app),
    field<optional<int>>(&cudnn_snapshot::compiled_version),
    field<optional<int>>(&cudnn_snapshot::loaded_version), field<string>(&cudnn_snapshot::path),
    field<optional<int>>(&cudnn_snapshot::front_version),
    field<vector<cudnn_library>>(&cudnn_snapshot::libraries),
    field<vector<string>>(&cudnn_snapshot::searched), field<string>(&cudnn_snapshot::needed_by),
    field<string>(&cudnn_snapshot::framework), field<optional<int>>(&cudnn_snapshot::cuda_version),
    field<string>(&cudnn_snapshot::missing_cublas), field<bool>(&cudnn_snapshot::left_to_pip),
    field<optional<int>>(&cudnn_snapshot::needed_major)));

static_assert(has_fields(field<bool>(&benchmark_mode_snapshot::observable),
                         field<string>(&benchmark_mode_snapshot::source),
                         field<optional<bool>>(&benchmark_mode_snapshot::enabled),
                         field<bool>(&benchmark_mode_snapshot::deterministic)));

static_assert(has_fields(field<optional<bool>>(&libtorch_state::built_with_cuda),
                         field<optional<bool>>(&libtorch_state::built_with_cudnn),
                         field<optional<bool>>(&libtorch_state::cudnn_enabled),
                         field<bool>(&libtorch_state::benchmark_mode),
                         field<bool>(&libtorch_state::deterministic)));

static_assert(has_fields(
    field<string>(&snapshot::host), field<optional<int>>(&snapshot::rank), field<bool>(&snapshot::files_only),
    field<driver_snapshot>(&snapshot::driver), field<vector<device_snapshot>>(&snapshot::devices),
    field<optional<vector<module_snapshot>>>(&snapshot::modules),
    field<optional<cudnn_snapshot>>(&snapshot::cudnn), field<vector<cudnn_snapshot>>(&snapshot::other_cudnn),
    field<benchmark_mode_snapshot>(&snapshot::benchmark_mode),
    field<optional<std::map<string, string>>>(&snapshot::environment),
    field<optional<libtorch_state>>(&snapshot::libtorch),
    field<vector<library_snapshot>>(&snapshot::libraries), field<string>(&snapshot::framework_without_cuda),
    field<optional<uint64_t>>(&snapshot::files_read), field<cpu_snapshot>(&snapshot::cpu),
    field<interconnect_snapshot>(&snapshot::interconnect)));

static_assert(has_fields(field<optional<int>>(&peer_snapshot::nvlinks),
                         field<optional<int>>(&peer_snapshot::nvlinks_of_like_gpus),
                         field<optional<int>>(&peer_snapshot::fabric_state),
                         field<optional<int>>(&peer_snapshot::fabric_error),
                         field<bool>(&peer_snapshot::fabric_degraded), field<bool>(&peer_snapshot::pcie_peer),
                         field<string>(&peer_snapshot::iommu), field<string>(&peer_snapshot::copy_error)));

static_assert(has_fields(
    field<string>(&library_snapshot::name), field<string>(&library_snapshot::path),
    field<string>(&library_snapshot::needed_by), field<bool>(&library_snapshot::essential),
    field<bool>(&library_snapshot::loaded), field<string>(&library_snapshot::found_through),
    field<string>(&library_snapshot::own_copy), field<bool>(&library_snapshot::other_release),
    field<string>(&library_snapshot::error), field<vector<string>>(&library_snapshot::missing_symbols),
    field<vector<string>>(&library_snapshot::listed_by), field<bool>(&library_snapshot::gone),
    field<vector<string>>(&library_snapshot::requirements),
    field<optional<int>>(&library_snapshot::version)));

static_assert(has_fields(field<string>(&cpu_snapshot::allowed), field<string>(&cpu_snapshot::available),
                         field<optional<int>>(&cpu_snapshot::threads_per_core),
                         field<optional<double>>(&cpu_snapshot::quota_cpus),
                         field<optional<int>>(&cpu_snapshot::local_ranks),
                         field<bool>(&cpu_snapshot::threads_capped),
                         field<bool>(&cpu_snapshot::bound_by_openmp)));

static_assert(has_fields(field<optional<int>>(&interconnect_snapshot::ranks),
                         field<optional<uint64_t>>(&interconnect_snapshot::free_shared_memory_bytes),
                         field<bool>(&interconnect_snapshot::rdma_device),
                         field<optional<uint64_t>>(&interconnect_snapshot::lockable_bytes),
                         field<vector<string>>(&interconnect_snapshot::nccl_switches)));

static_assert(is<string(const snapshot&)>(&to_json));
static_assert(is<void(const snapshot&, const string&)>(&save_snapshot));

}  // namespace released
