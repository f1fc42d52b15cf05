#pragma once

#include <array>
#include <string_view>
#include <vector>

#include <gpuguard/detail/rules/arch.hpp>
#include <gpuguard/detail/rules/benchmark_mode.hpp>
#include <gpuguard/detail/rules/build.hpp>
#include <gpuguard/detail/rules/cpu.hpp>
#include <gpuguard/detail/rules/cudnn.hpp>
#include <gpuguard/detail/rules/driver.hpp>
#include <gpuguard/detail/rules/environment.hpp>
#include <gpuguard/detail/rules/interconnect.hpp>
#include <gpuguard/detail/rules/libraries.hpp>
#include <gpuguard/detail/rules/memory_health.hpp>
#include <gpuguard/detail/rules/pcie.hpp>
#include <gpuguard/detail/rules/power.hpp>
#include <gpuguard/detail/rules/resources.hpp>
#include <gpuguard/detail/rules/thermal.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What has to be probed for a check.
enum class reads : unsigned {
  nothing = 0,
  gpus = 1U << 0U,
  modules = 1U << 1U,
  cudnn = 1U << 2U,
  benchmark_mode = 1U << 3U,
  /// Whether a slowdown lasts, which takes a second where there is one.
  slowdowns = 1U << 4U,
  /// The load test, if the application asked for one.
  load = 1U << 5U,
  /// The GPUs, and what NVML says of them.
  sensors = gpus | 1U << 6U,
  libraries = 1U << 7U,
  /// These two read the GPUs only along with another check, so that skipping the older checks still spares
  /// NVML.
  peers = 1U << 8U,
  cpu = 1U << 9U,
};

constexpr reads operator|(reads a, reads b) {
  return static_cast<reads>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

constexpr bool includes(reads all, reads one) { return (all | one) == all; }

enum class applies_to { hosts, hosts_and_files };

struct built_in_check {
  const char* id;
  std::vector<finding> (*rule)(const snapshot&, const requirements&);
  reads input;
  applies_to subject = applies_to::hosts;
};

/// In the order of the report.
inline constexpr std::array built_in_checks{
    built_in_check{"driver", judge_driver_and_gpus, reads::sensors},
    built_in_check{"arch", judge_arch, reads::gpus | reads::modules, applies_to::hosts_and_files},
    built_in_check{"cudnn", judge_cudnn, reads::gpus | reads::cudnn | reads::libraries,
                   applies_to::hosts_and_files},
    built_in_check{"benchmark_mode", judge_benchmark_mode, reads::benchmark_mode},
    built_in_check{"thermal", on_each_gpu<judge_thermal>, reads::sensors | reads::slowdowns | reads::load},
    built_in_check{"power", on_each_gpu<judge_power>, reads::sensors | reads::slowdowns | reads::load},
    built_in_check{"memory_health", on_each_gpu<judge_memory_health>, reads::sensors},
    built_in_check{"pcie", on_each_gpu<judge_pcie>, reads::sensors | reads::load},
    built_in_check{"build", judge_build, reads::modules, applies_to::hosts_and_files},
    built_in_check{"environment", judge_environment, reads::nothing},
    built_in_check{"resources", judge_resources, reads::sensors},
    built_in_check{"libraries", judge_libraries, reads::libraries | reads::modules,
                   applies_to::hosts_and_files},
    built_in_check{"cpu", judge_cpu, reads::cpu},
    built_in_check{"interconnect", judge_interconnect, reads::peers | reads::libraries | reads::cpu},
};

/// The ids that a single assertion runs. Empty: all of them.
using check_selection = std::vector<std::string_view>;

inline bool is_chosen(const built_in_check& check, const check_selection& only) {
  return only.empty() || holds(only, check.id);
}

GPUGUARD_DETAIL_END_INTERNAL
