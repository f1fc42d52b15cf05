#pragma once

#include <chrono>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// NVML's statuses, and its reasons for holding a clock down.
namespace nvml {
inline constexpr int success = 0;
inline constexpr int not_supported = 3;
inline constexpr int no_permission = 4;
inline constexpr int not_found = 6;

inline constexpr int driver_not_loaded = 9;
inline constexpr int library_not_found = 12;
inline constexpr int function_not_found = 13;
inline constexpr int gpu_is_lost = 15;
inline constexpr int reset_required = 16;
inline constexpr int version_mismatch = 18;
inline constexpr int unknown_error = 999;

inline constexpr int compute_prohibited = 2;
inline constexpr int compute_exclusive = 3;

inline constexpr int fabric_completed = 3;

inline constexpr int recover_by_reset = 1;
inline constexpr int recover_by_reboot = 2;
inline constexpr int recover_by_draining_peers = 3;
inline constexpr int recover_by_drain_and_reset = 4;
inline constexpr int recover_imex = 5;
inline constexpr int recover_by_bus_reset = 6;
inline constexpr int recover_by_system_reboot = 7;

inline constexpr unsigned long long gpu_idle = 0x1;
inline constexpr unsigned long long clocks_setting = 0x2;
inline constexpr unsigned long long power_cap = 0x4;
inline constexpr unsigned long long hardware_slowdown = 0x8;
inline constexpr unsigned long long software_thermal = 0x20;
inline constexpr unsigned long long hardware_thermal = 0x40;
inline constexpr unsigned long long power_brake = 0x80;
inline constexpr unsigned long long any_thermal = software_thermal | hardware_thermal;
inline constexpr unsigned long long any_slowdown = any_thermal | hardware_slowdown | power_brake;
}  // namespace nvml

/// From this use on, a card should be at its working clocks, and its link awake.
inline constexpr int busy_percent = 90;

/// A slowdown "lasts" when it shows in this many samples, spread over this long.
inline constexpr int lasting_samples = 3;
inline constexpr std::chrono::milliseconds lasting_time{1000};

GPUGUARD_DETAIL_END_INTERNAL
