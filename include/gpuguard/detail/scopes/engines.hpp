#pragma once

// A scope type does its work through an engine. Engines are templates, so that a file which has their
// definitions inlines them, and one which has not links to those of another file.

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include <gpuguard/detail/scopes/build_mode.hpp>
#include <gpuguard/detail/scopes/scope_room.hpp>
#include <gpuguard/timing/scope_options.hpp>
#include <gpuguard/timing/sync_result.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// Every engine's argument, which puts the fix into the linker's error.
#if GPUGUARD_DETAIL_COMPILED
using engine_tag = struct define_GPUGUARD_IMPLEMENTATION_in_one_file;
#else
using engine_tag = struct put_GPUGUARD_DEFINE_SCOPES_in_one_file;
#endif

/// It has no code where NVTX is disabled.
template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE range_engine {
  /// NVTX looks for a tool once, at its first call, so only a `recorder` changes the answer.
  __attribute__((noinline)) static bool look_for_profiler(std::atomic<bool>& known_absent) noexcept;
  /// Returns the domain. The name comes in parts, which travel in registers: the caller then stores nothing
  /// when no profiler is there.
  __attribute__((noinline)) static void* push(std::string_view name, bool is_literal,
                                              const scope_settings& settings) noexcept;
  __attribute__((noinline)) static void pop(void* domain) noexcept;
  /// Returns the range's id.
  __attribute__((noinline)) static std::uint64_t start(scope_name name, const scope_settings& settings,
                                                       void*& domain) noexcept;
  static void end(void* domain, std::uint64_t id) noexcept;
  __attribute__((noinline)) static void mark(scope_name name, const scope_settings& settings) noexcept;
  static void name_thread(std::string_view name) noexcept;
  static void name_stream(cudaStream_t stream, std::string_view name) noexcept;
};

template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE async_engine {
  __attribute__((noinline, cold)) static const std::atomic<bool>& find_switch() noexcept;
  static void begin(scope_room& room, std::string_view name, cudaStream_t stream,
                    const scope_settings& settings) noexcept;
  static void end(scope_room& room) noexcept;
  /// These two come in pairs, and share one event through `boundary`. `room` is null if no pass has begun.
  static void end_phase(scope_room* room, scope_room& boundary) noexcept;
  /// Returns false if timing is off.
  static bool begin_phase(scope_room& room, scope_room& boundary, std::string_view name, cudaStream_t stream,
                          const scope_settings& settings) noexcept;
};

template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE sync_engine {
  /// Waits for the backlog. Returns false if timing is off.
  static bool prepare(scope_room& room, std::string_view name, cudaStream_t stream,
                      const scope_settings& settings) noexcept;
  /// Apart from `prepare`, so that the NVTX range can open in between, outside the measurement.
  static void start(scope_room& room) noexcept;
  __attribute__((noinline)) static sync_result finish(scope_room& room) noexcept;
  static void warn_of_callback(const char* reason);
};

template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE host_engine {
  /// Returns false if timing is off.
  static bool begin(scope_room& room, std::string_view name, const scope_settings& settings) noexcept;
  static std::optional<std::chrono::nanoseconds> end(scope_room& room) noexcept;
};

template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE capture_engine {
  /// Drains `stream` first, so that the capture holds the GPU work of exactly the chosen steps.
  static void set(bool on, cudaStream_t stream) noexcept;
};

// All that an idle scope does is ask one of these, so they are inline in every mode.

GPUGUARD_DETAIL_PER_MODULE __attribute__((always_inline)) inline bool profiler_attached() noexcept {
  static std::atomic<bool> known_absent{false};
  return __builtin_expect(static_cast<long>(!known_absent.load(std::memory_order_relaxed)), 0) != 0 &&
         range_engine<>::look_for_profiler(known_absent);
}

GPUGUARD_DETAIL_PER_MODULE __attribute__((always_inline)) inline bool timers_are_on() noexcept {
  static std::atomic<const std::atomic<bool>*> cached{nullptr};
  const std::atomic<bool>* on = cached.load(std::memory_order_acquire);
  if (on == nullptr) cached.store(on = &async_engine<>::find_switch(), std::memory_order_release);
  return on->load(std::memory_order_relaxed);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#define GPUGUARD_DETAIL_INSTANTIATE_ENGINES         \
  template struct gpuguard::detail::range_engine<>; \
  template struct gpuguard::detail::async_engine<>; \
  template struct gpuguard::detail::sync_engine<>;  \
  template struct gpuguard::detail::host_engine<>;  \
  template struct gpuguard::detail::capture_engine<>
