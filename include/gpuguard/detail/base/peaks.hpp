// The most that a GPU can compute and read in a second.

#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr std::array<const char*, 5> arithmetic_names{"float64", "float32", "tf32", "half", "float8"};

inline const char* name_of(arithmetic type) { return arithmetic_names.at(static_cast<std::size_t>(type)); }

/// "of the 16-bit peak".
inline std::string of_peak_text(arithmetic type) {
  constexpr std::array<const char*, 5> words{"float64", "float32", "TF32", "16-bit", "8-bit"};
  return cat(" of the ", words.at(static_cast<std::size_t>(type)), " peak");
}

inline std::string percent_text(double share) { return fixed(100 * share, 0) + "%"; }

inline std::string flops_text(double per_second) {
  return scaled_text(per_second, 1000,
                     {" FLOP/s", " kFLOP/s", " MFLOP/s", " GFLOP/s", " TFLOP/s", " PFLOP/s"});
}

/// The FLOPs of one SM in one cycle, on dense matrices. It is 0 for what a GPU cannot do.
struct cycle_rates {
  std::array<double, arithmetic_names.size()> flops{};
  /// The tensor cores of some GPUs are rated at this share of the boost clock.
  double tensor_clock = 1;

  double operator[](arithmetic type) const {
    return flops.at(static_cast<std::size_t>(type)) * (type > arithmetic::float32 ? tensor_clock : 1);
  }
};

/// `capability` is 90 for 9.0. The rates follow from NVIDIA's data sheets; nothing is known of other GPUs.
__attribute__((cold)) inline std::optional<cycle_rates> cycle_rates_of(int capability,
                                                                       std::string_view name) {
  // These sum in float32 at half the rate of the same chip in other cards.
  const double halved =
      contains(name, "GeForce") || contains(name, "TITAN RTX") || ends_with(name, " L40") ? 0.5 : 1;
  switch (capability) {
    case 70:
      return cycle_rates{{64, 128, 0, 1024, 0}};
    case 75:
      for (const char* without_tensor_cores :
           {"GTX 16", "MX", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000"}) {
        if (contains(name, without_tensor_cores)) return cycle_rates{{4, 128, 0, 0, 0}};
      }
      return cycle_rates{{4, 128, 0, contains(name, "GeForce") ? 512.0 : 1024.0, 0}};
    case 80:
      return cycle_rates{{128, 128, 1024, 2048, 0}};
    case 86:
      return cycle_rates{{4, 256, 512 * halved, 1024 * halved, 0}};
    case 87:
      return cycle_rates{{4, 256, 1024, 2048, 0}};
    case 89:
    case 120:
      return cycle_rates{{4, 256, 512 * halved, 1024 * halved, 2048 * halved}};
    case 90:
      if (ends_with(name, " H20") || contains(name, " H20-"))
        return cycle_rates{{8, 256, 512, 1024, 2048}, 0.935};
      return cycle_rates{{contains(name, "H800") ? 4.0 : 256.0, 256, 2048, 4096, 8192}, 0.924};
    case 100:
      return cycle_rates{{128, 256, 4096, 8192, 16384}, 0.945};
    case 103:
      return cycle_rates{{4, 256, 4096, 8192, 16384}, 0.945};
    default:
      return std::nullopt;
  }
}

/// Each is 0 where it is not known.
struct gpu_peaks {
  std::optional<cycle_rates> rates;
  int processors = 0;
  int clock_mhz = 0;
  double bytes_per_second = 0;

  [[nodiscard]] double flops_per_second(arithmetic type) const {
    return rates ? (*rates)[type] * processors * clock_mhz * 1e6 : 0;
  }
};

/// Empty if the peak is not known.
inline std::optional<double> share_of_peak(double rate, double peak) {
  return peak > 0 ? std::optional(rate / peak) : std::nullopt;
}

GPUGUARD_DETAIL_END_INTERNAL
