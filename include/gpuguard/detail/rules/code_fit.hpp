#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/host/snapshot.hpp>

// Which device code runs on which GPU.

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One entry of `container_group::targets`.
struct code_target {
  bool is_ptx = false;
  compute_capability capability;
  /// 'a' for this architecture alone, 'f' for its family, else 0.
  char suffix = 0;
};

inline std::optional<code_target> parse_target(std::string_view text) {
  const bool is_ptx = starts_with(text, "compute_");
  const auto capability = parse_compute_capability(text);
  if (!capability || (!is_ptx && !starts_with(text, "sm_"))) return std::nullopt;
  return code_target{is_ptx, *capability, text.back() == 'a' || text.back() == 'f' ? text.back() : '\0'};
}

/// These share no cubins with their neighbours, in either direction.
inline bool is_embedded(compute_capability gpu) {
  return holds(std::initializer_list<int>{32, 53, 62, 72, 87, 88, 101}, gpu.number());
}

inline bool runs_on(const code_target& code, compute_capability gpu) {
  if (code.capability == gpu) return true;
  // Thor was renamed from 10.1 to 11.0, and its old PTX compiles under the new name.
  if (code.is_ptx && code.capability.number() == 101 && gpu.number() == 110) return true;
  if (code.suffix == 'a' || code.capability.number() > gpu.number()) return false;
  if (code.is_ptx && code.suffix == 0) return true;
  return code.capability.major == gpu.major && !is_embedded(code.capability) && !is_embedded(gpu);
}

/// Orin takes Ampere's cubins from this driver on.
inline constexpr int first_driver_with_orin_as_ampere = 13020;

inline bool is_ampere_cubin_on_orin(const code_target& code, compute_capability gpu) {
  return gpu.number() == 87 && code.suffix == 0 &&
         (code.capability.number() == 80 || code.capability.number() == 86);
}

/// The oldest CUDA version whose driver compiles PTX of this ISA version; 0 if the text is not a version.
inline int driver_needed_for_ptx(std::string_view isa) {
  const std::size_t dot = isa.find('.');
  const int major = parse_integer<std::uint8_t>(isa.substr(0, dot)).value_or(0);
  const int minor =
      dot != std::string_view::npos ? parse_integer<std::uint8_t>(isa.substr(dot + 1)).value_or(0) : 0;
  if (major <= 5) return major == 5 ? 8000 : 0;
  if (major == 6) return minor <= 2 ? 9000 + 10 * minor : 10000 + 10 * (minor - 3);
  // CUDA 12.5 and 12.6 share ISA 8.5.
  return (major + 4) * 1000 + 10 * (major == 8 && minor >= 6 ? minor + 1 : minor);
}

/// Best first.
enum class code_fit {
  native,
  unsure,
  jit,
  not_understood,
  jit_disabled,
  ptx_too_new,
  compression_too_new,
  none
};

struct code_loader {
  compute_capability gpu;
  std::optional<int> driver_version;
  bool jit_forced = false;
  bool jit_disabled = false;
};

inline constexpr int first_driver_with_zstd = 12040;

__attribute__((cold)) inline code_fit fit_of(const container_group& code, const code_loader& loader) {
  const auto older_than = [&](int version) {
    return loader.driver_version > 0 && *loader.driver_version < version;
  };
  code_fit best = code_fit::none;
  for (const std::string& text : code.targets) {
    const auto target = parse_target(text);
    code_fit fit = code_fit::none;
    if (!target) {
      fit = code_fit::not_understood;
    } else if (!target->is_ptx && !loader.jit_forced) {
      const bool on_orin = is_ampere_cubin_on_orin(*target, loader.gpu);
      // Reports conflict on whether Thor takes the cubins that were built under its old name.
      const bool on_thor = loader.gpu.number() == 110 && target->capability.number() == 101;
      if (on_thor || (on_orin && loader.driver_version.value_or(0) == 0)) fit = code_fit::unsure;
      if (runs_on(*target, loader.gpu) ||
          (on_orin && loader.driver_version >= first_driver_with_orin_as_ampere)) {
        fit = code.zstd && older_than(first_driver_with_zstd) ? code_fit::compression_too_new
                                                              : code_fit::native;
      }
    } else if (target->is_ptx && runs_on(*target, loader.gpu)) {
      fit = loader.jit_disabled ? code_fit::jit_disabled : code_fit::jit;
      if (older_than(driver_needed_for_ptx(code.ptx_isa))) fit = code_fit::ptx_too_new;
    }
    best = std::min(best, fit);
  }
  return best;
}

/// Built for `a` or `f` targets alone: a fast path that its library takes only on those GPUs.
/// `-arch=sm_90a` adds plain PTX as well, so PTX decides only where there is no cubin.
__attribute__((cold)) inline bool is_specialised(const container_group& code) {
  const auto is_cubin = [](const std::string& target) { return starts_with(target, "sm_"); };
  const bool has_cubin = holds_any(code.targets, is_cubin);
  return !code.targets.empty() &&
         std::all_of(code.targets.begin(), code.targets.end(), [&](const std::string& text) {
           const auto target = parse_target(text);
           return (has_cubin && !is_cubin(text)) || (target && target->suffix != 0);
         });
}

GPUGUARD_DETAIL_END_INTERNAL
