#pragma once

#include <array>
#include <cstddef>

#include <gpuguard/explain/recording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline const char* framework_name(framework which) {
  constexpr std::array<const char*, 4> names{"cuda", "pytorch", "jax", "cupy"};
  return names.at(static_cast<std::size_t>(which));
}

GPUGUARD_DETAIL_END_INTERNAL
