#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The `CUresult` values that gpuguard tells apart. `driver_too_old` is the runtime's own.
namespace cu {
inline constexpr int success = 0;
inline constexpr int invalid_value = 1;
inline constexpr int out_of_memory = 2;
inline constexpr int not_initialized = 3;
inline constexpr int deinitialized = 4;
inline constexpr int stub_library = 34;
inline constexpr int driver_too_old = 35;
inline constexpr int devices_unavailable = 46;
inline constexpr int no_device = 100;
inline constexpr int invalid_device = 101;
inline constexpr int invalid_context = 201;
inline constexpr int operating_system = 304;
inline constexpr int not_found = 500;
inline constexpr int not_ready = 600;
inline constexpr int context_is_destroyed = 709;
inline constexpr int not_supported = 801;
inline constexpr int system_not_ready = 802;
inline constexpr int system_driver_mismatch = 803;
inline constexpr int compat_not_supported = 804;
inline constexpr int mps_connection_failed = 805;
inline constexpr int mps_rpc_failure = 806;
inline constexpr int mps_server_not_ready = 807;
inline constexpr int mps_max_clients = 808;
inline constexpr int mps_max_connections = 809;

inline constexpr int ecc_uncorrectable = 214;
inline constexpr int nvlink_uncorrectable = 220;
inline constexpr int illegal_address = 700;
inline constexpr int launch_timeout = 702;
inline constexpr int failed_assert = 710;
inline constexpr int hardware_stack_error = 714;
inline constexpr int launch_failed = 719;

constexpr bool is_hardware_fault(int code) {
  return code == ecc_uncorrectable || code == nvlink_uncorrectable;
}

/// Whether every later call in the context fails with it too.
constexpr bool is_lasting(int code) {
  return is_hardware_fault(code) || code == illegal_address || code == launch_timeout ||
         code == failed_assert || (code >= hardware_stack_error && code <= launch_failed);
}

inline constexpr int attribute_clock_khz = 13;
inline constexpr int attribute_processors = 16;
inline constexpr int attribute_major = 75;
inline constexpr int attribute_minor = 76;
inline constexpr int attribute_host_page_tables = 100;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned event_record_external = 1;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned host_portable = 1;
inline constexpr unsigned host_mapped = 2;
inline constexpr unsigned replace_dependencies = 1;
inline constexpr unsigned user_object_no_sync = 1;
inline constexpr unsigned user_object_move = 1;
inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_buffer_id = 7;
inline constexpr int pointer_is_managed = 8;
inline constexpr unsigned memory_type_host = 1;
}  // namespace cu

GPUGUARD_DETAIL_END_INTERNAL
