#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include <gpuguard/detail/scopes/engines.hpp>

/// An NVTX range from here to the end of the block. Takes the arguments of `gpuguard::nvtx_range`.
#define GPUGUARD_RANGE(...) GPUGUARD_DETAIL_SCOPE(nvtx_range, __VA_ARGS__)

GPUGUARD_DETAIL_BEGIN_INTERFACE

inline namespace GPUGUARD_DETAIL_SCOPES {

/// A nested range on the calling thread, for Nsight Systems. Without a profiler it costs one branch.
class nvtx_range : detail::stack_only {
 public:
  explicit nvtx_range(scope_name name) noexcept { push(name, detail::default_scope_settings); }
  nvtx_range(scope_name name, const scope_options& options) noexcept { push(name, settings_of(options)); }
  ~nvtx_range() { stop(); }

  /// Ends the range before its scope does.
  void stop() noexcept {
    if (GPUGUARD_DETAIL_NVTX && open_) detail::range_engine<>::pop(domain_);
    open_ = false;
  }

  /// Ends the range and begins its successor.
  void next(scope_name name, const scope_options& options = {}) noexcept {
    stop();
    push(name, settings_of(options));
  }

 private:
  void push(scope_name name, const detail::scope_settings& settings) noexcept {
    if (!GPUGUARD_DETAIL_NVTX || !detail::profiler_attached()) return;
    domain_ = detail::range_engine<>::push(name.text(), name.is_literal(), settings);
    open_ = true;
  }

  void* domain_ = nullptr;
  bool open_ = false;
};

/// A range that may overlap others, be moved, and end on another thread: a batch on its way through a queue.
class nvtx_span {
 public:
  nvtx_span() = default;
  explicit nvtx_span(scope_name name, const scope_options& options = {}) noexcept {
    if (GPUGUARD_DETAIL_NVTX && detail::profiler_attached()) {
      id_ = detail::range_engine<>::start(name, settings_of(options), domain_);
    }
  }
  nvtx_span(nvtx_span&& other) noexcept
      : domain_(other.domain_), id_(std::exchange(other.id_, std::nullopt)) {}
  nvtx_span& operator=(nvtx_span&& other) noexcept {
    if (this != &other) {
      stop();
      domain_ = other.domain_;
      id_ = std::exchange(other.id_, std::nullopt);
    }
    return *this;
  }
  ~nvtx_span() { stop(); }

  void stop() noexcept {
    if (GPUGUARD_DETAIL_NVTX && id_) detail::range_engine<>::end(domain_, *id_);
    id_.reset();
  }

 private:
  void* domain_ = nullptr;
  std::optional<std::uint64_t> id_;
};

/// A point in time on the calling thread.
inline void nvtx_mark(scope_name name, const scope_options& options = {}) noexcept {
  if (GPUGUARD_DETAIL_NVTX && detail::profiler_attached()) {
    detail::range_engine<>::mark(name, settings_of(options));
  }
}

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE
