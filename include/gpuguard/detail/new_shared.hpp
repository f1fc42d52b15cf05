#pragma once

#include <memory>
#include <utility>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// As std::make_shared, which instantiates three times as many templates for each type.
template <class T, class... Arguments>
std::shared_ptr<T> new_shared(Arguments&&... arguments) {
  return std::shared_ptr<T>(new T(std::forward<Arguments>(arguments)...));  // NOLINT(modernize-make-shared)
}

GPUGUARD_DETAIL_END_INTERNAL
