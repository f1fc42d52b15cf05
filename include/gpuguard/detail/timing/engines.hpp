// What the inline code of <gpuguard/scopes.hpp> is built on.

#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <string_view>

#include <gpuguard/core.hpp>

// Scope types live in an inline namespace named after the build mode, so that files built in different modes
// can be linked together. They share one registry all the same.
#if defined(GPUGUARD_DISABLE)
#define GPUGUARD_DETAIL_SCOPES GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _scopes_disabled)
#define GPUGUARD_DETAIL_TIMERS 0
#define GPUGUARD_DETAIL_NVTX 0
#elif defined(NVTX_DISABLE)
#define GPUGUARD_DETAIL_SCOPES GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _scopes_without_nvtx)
#define GPUGUARD_DETAIL_TIMERS 1
#define GPUGUARD_DETAIL_NVTX 0
#else
#define GPUGUARD_DETAIL_SCOPES GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _scopes)
#define GPUGUARD_DETAIL_TIMERS 1
#define GPUGUARD_DETAIL_NVTX 1
#endif

#if defined(__clang__) && __clang_major__ >= 22 && !defined(__NVCC__)
// Its -Wpedantic objects to __COUNTER__, but __LINE__ would not let two scopes share a line.
#define GPUGUARD_DETAIL_UNIQUE_NAME                                                         \
  _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wc2y-extensions\"") \
      GPUGUARD_DETAIL_JOIN(gpuguard_scope_, __COUNTER__) _Pragma("clang diagnostic pop")
#else
#define GPUGUARD_DETAIL_UNIQUE_NAME GPUGUARD_DETAIL_JOIN(gpuguard_scope_, __COUNTER__)
#endif

#if GPUGUARD_DETAIL_TIMERS
#define GPUGUARD_DETAIL_SCOPE(type, ...) \
  const ::gpuguard::type GPUGUARD_DETAIL_UNIQUE_NAME { __VA_ARGS__ }
#else
// The arguments are still compiled, so they cannot rot or become unused, but never evaluated.
#define GPUGUARD_DETAIL_SCOPE(type, ...) \
  static_cast<void>(false && (static_cast<void>(::gpuguard::type{__VA_ARGS__}), true))
#endif

GPUGUARD_DETAIL_BEGIN_INTERFACE

class scope_name;
struct sync_result;

namespace detail {

/// Scopes must end in the reverse order of their start, which only automatic storage guarantees.
class stack_only {
 public:
  stack_only(const stack_only&) = delete;
  stack_only& operator=(const stack_only&) = delete;
  static void* operator new(decltype(sizeof 0)) = delete;
  static void* operator new[](decltype(sizeof 0)) = delete;

 protected:
  stack_only() = default;
  ~stack_only() = default;
};

struct scope_settings {
  std::uint64_t bytes = 0;
  std::uint64_t items = 0;
  double flops = 0;
  unsigned sample_every = 0;
  arithmetic flops_in = arithmetic::half;
  bool measure_replays = false;
  bool whole_device = false;
  std::string_view domain = "gpuguard";
  std::string_view category;
  std::optional<std::uint32_t> color;
  std::optional<std::int64_t> payload;
  /// A `sync_timer` calls it before each wait, and gives up if it returns false.
  bool (*wait)(cudaStream_t) = nullptr;
};

inline constexpr scope_settings default_scope_settings{};

/// Storage for the state of a scope, whose type only its engine knows.
class scope_storage {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would let value-initialisation clear the storage
  scope_storage() noexcept {}

  template <class State, class... Arguments>
  State& make(const Arguments&... arguments) {
    static_assert(sizeof(State) <= sizeof bytes_ && alignof(State) <= alignof(scope_storage));
    if constexpr (sizeof...(arguments) == 0)
      return *new (bytes_) State;
    else
      return *new (bytes_) State(arguments...);
  }

  template <class State>
  State& as() {
    return *std::launder(reinterpret_cast<State*>(bytes_));
  }

 private:
  alignas(std::max_align_t)
      std::byte bytes_[256];  // NOLINT(modernize-avoid-c-arrays): <array> is slow to compile
};

// A scope type does its work through an engine. Engines are templates, so that a file which has their
// definitions inlines them, and one which has not links to those of another file.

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
  static void begin(scope_storage& storage, std::string_view name, cudaStream_t stream,
                    const scope_settings& settings) noexcept;
  static void end(scope_storage& storage) noexcept;
  /// These two come in pairs, and share one event through `boundary`. `storage` is null if no pass has begun.
  static void end_phase(scope_storage* storage, scope_storage& boundary) noexcept;
  /// Returns false if timing is off.
  static bool begin_phase(scope_storage& storage, scope_storage& boundary, std::string_view name,
                          cudaStream_t stream, const scope_settings& settings) noexcept;
};

template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE sync_engine {
  /// Waits for the backlog. Returns false if timing is off.
  static bool prepare(scope_storage& storage, std::string_view name, cudaStream_t stream,
                      const scope_settings& settings) noexcept;
  /// It is apart from `prepare`, so that the NVTX range can open in between, outside the measurement.
  static void start(scope_storage& storage) noexcept;
  __attribute__((noinline)) static sync_result finish(scope_storage& storage) noexcept;
  static void warn_of_callback(const char* reason);
};

template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE host_engine {
  /// Returns false if timing is off.
  static bool begin(scope_storage& storage, std::string_view name, const scope_settings& settings) noexcept;
  static std::optional<std::chrono::nanoseconds> end(scope_storage& storage) noexcept;
};

template <class Tag = engine_tag>
struct GPUGUARD_DETAIL_PER_MODULE capture_engine {
  /// Drains `stream` first, so that the capture holds the GPU work of exactly the chosen steps.
  static void set(bool on, cudaStream_t stream) noexcept;
};

// All that an idle scope does is ask one of these, so they are inline in every mode.

GPUGUARD_DETAIL_PER_MODULE __attribute__((always_inline)) inline bool profiler_attached() noexcept {
  static std::atomic<bool> known_absent{false};
  return GPUGUARD_DETAIL_RARELY(!known_absent.load(std::memory_order_relaxed)) &&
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
