// Timers and ranges alone, for files that must compile quickly. Their code is not here: unless the program is
// in compiled mode, one of its files includes <gpuguard/timing.hpp> and says `GPUGUARD_DEFINE_SCOPES;`.

#ifndef GPUGUARD_DETAIL_SCOPES_HPP
#define GPUGUARD_DETAIL_SCOPES_HPP

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/timing/engines.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A literal, a C string, a `std::string` or a `std::string_view`. It need not outlive the call that takes
/// it.
class scope_name {
 public:
  template <class Text, std::enable_if_t<std::is_convertible_v<Text, std::string_view>, int> = 0>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): constrained, and it must see an array's constness
  scope_name(Text&& text) noexcept
      : is_literal_(std::is_array_v<std::remove_reference_t<Text>> &&
                    std::is_const_v<std::remove_reference_t<Text>>) {
    if constexpr (std::is_pointer_v<std::remove_reference_t<Text>>) {
      if (text == nullptr) return;
    }
    text_ = text;
  }

  [[nodiscard]] std::string_view text() const noexcept { return text_; }
  [[nodiscard]] bool is_literal() const noexcept { return is_literal_; }

 private:
  std::string_view text_;
  bool is_literal_;
};

/// Chained settings for a timer or range: `scope_options().bytes(n).payload(step)`.
/// Each returns a changed copy. A scope ignores those that do not apply to it.
class scope_options {
  // This comes first, or clang does not take the setters for constants.
  template <class Value>
  [[nodiscard]] constexpr scope_options with(Value detail::scope_settings::*setting,
                                             Value value) const noexcept {
    scope_options changed = *this;
    changed.settings_.*setting = value;
    return changed;
  }

  detail::scope_settings settings_;

 public:
  /// The work that the scope does, to be shown as a rate. A GPU's scope also shows its bytes as a share of
  /// the memory's peak rate.
  [[nodiscard]] constexpr scope_options bytes(std::uint64_t count) const noexcept {
    return with(&detail::scope_settings::bytes, count);
  }
  [[nodiscard]] constexpr scope_options items(std::uint64_t count) const noexcept {
    return with(&detail::scope_settings::items, count);
  }
  /// It is shown as a share of the GPU's peak for `type`. A multiplication and an addition count as two.
  [[nodiscard]] constexpr scope_options flops(double count,
                                              arithmetic type = arithmetic::half) const noexcept {
    return with(&detail::scope_settings::flops, count).with(&detail::scope_settings::flops_in, type);
  }
  /// `async_timer`: time one pass in `passes`, whatever the process-wide setting.
  [[nodiscard]] constexpr scope_options sample_every(unsigned passes) const noexcept {
    return with(&detail::scope_settings::sample_every, passes);
  }
  /// `async_timer` inside a graph capture: add its events to the graph, and measure the replays.
  [[nodiscard]] constexpr scope_options measure_replays(bool on = true) const noexcept {
    return with(&detail::scope_settings::measure_replays, on);
  }
  /// `sync_timer`: wait for every stream of the device. CUDA forbids that while any stream is being captured.
  [[nodiscard]] constexpr scope_options whole_device(bool on = true) const noexcept {
    return with(&detail::scope_settings::whole_device, on);
  }

  /// The NVTX domain; "" is NVTX's default one. The text is not copied.
  [[nodiscard]] constexpr scope_options domain(std::string_view name) const noexcept {
    return with(&detail::scope_settings::domain, name);
  }
  /// The NVTX category. The text is not copied.
  [[nodiscard]] constexpr scope_options category(std::string_view name) const noexcept {
    return with(&detail::scope_settings::category, name);
  }
  /// 0xRRGGBB. Without it the colour follows from the name, and is the same in every run.
  [[nodiscard]] constexpr scope_options color(std::uint32_t rgb) const noexcept {
    return with(&detail::scope_settings::color, std::optional(rgb));
  }
  /// A number shown with the range, such as the step.
  [[nodiscard]] constexpr scope_options payload(std::int64_t value) const noexcept {
    return with(&detail::scope_settings::payload, std::optional(value));
  }

  /// These two are for gpuguard's own use.
  friend constexpr scope_options waiting_through(const scope_options& options,
                                                 bool (*wait)(cudaStream_t)) noexcept {
    return options.with(&detail::scope_settings::wait, wait);
  }
  friend constexpr const detail::scope_settings& settings_of(const scope_options& options) noexcept {
    return options.settings_;
  }
};

/// All empty if the scope was not measured.
struct sync_result {
  /// The scope's own work, by the GPU's clock.
  std::optional<std::chrono::nanoseconds> gpu;
  /// By the host's clock, from the end of the backlog until that work had finished.
  std::optional<std::chrono::nanoseconds> host;
  /// The wait for work that was queued before the scope. A plain host timer would blame the scope for it.
  std::optional<std::chrono::nanoseconds> backlog;
};

inline namespace GPUGUARD_DETAIL_SCOPES {

/// An NVTX range from here to the end of the block. Takes the arguments of `gpuguard::nvtx_range`.
#define GPUGUARD_RANGE(...) GPUGUARD_DETAIL_SCOPE(nvtx_range, __VA_ARGS__)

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

/// Times the rest of the block without ever waiting. Takes the arguments of `gpuguard::async_timer`.
/// The stream must outlive the block. To destroy it sooner, name a timer and call its `stop` first.
#define GPUGUARD_ASYNC_TIMER(...) GPUGUARD_DETAIL_SCOPE(async_timer, __VA_ARGS__)

/// Measures the GPU time of the work that its scope puts on a stream, and is an NVTX range. It never waits:
/// its two events are read later. It never throws: what it cannot measure is counted as not measured.
/// The stream must live until the timer stops: CUDA cannot be asked whether one has been destroyed.
class async_timer : detail::stack_only {
 public:
  __attribute__((always_inline)) explicit async_timer(scope_name name, stream_ref stream = {}) noexcept
      : range_(name), stream_(stream.get()) {
    begin(name, detail::default_scope_settings);
  }
  __attribute__((always_inline))
  async_timer(scope_name name, stream_ref stream, const scope_options& options) noexcept
      : range_(name, options), stream_(stream.get()) {
    begin(name, settings_of(options));
  }
  __attribute__((always_inline)) ~async_timer() {
    if (GPUGUARD_DETAIL_TIMERS && began_) engine::end(pass_);
  }

  /// Ends this phase and begins the next on the same stream, with one event for both.
  void next(scope_name name, const scope_options& options = {}) noexcept {
    detail::scope_storage boundary;
    if (GPUGUARD_DETAIL_TIMERS) engine::end_phase(began_ ? &pass_ : nullptr, boundary);
    range_.next(name, options);
    began_ = GPUGUARD_DETAIL_TIMERS &&
             engine::begin_phase(pass_, boundary, name.text(), stream_, settings_of(options));
  }

  /// Ends the timer before its scope does.
  void stop() noexcept {
    if (GPUGUARD_DETAIL_TIMERS && began_) engine::end(pass_);
    began_ = false;
    range_.stop();
  }

 private:
  using engine = detail::async_engine<>;

  __attribute__((always_inline)) void begin(scope_name name,
                                            const detail::scope_settings& settings) noexcept {
    if (!GPUGUARD_DETAIL_TIMERS || !detail::timers_are_on()) return;
    engine::begin(pass_, name.text(), stream_, settings);
    began_ = true;
  }

  nvtx_range range_;
  cudaStream_t stream_;
  bool began_ = false;
  detail::scope_storage pass_;
};

/// Times the rest of the block, synchronizing at both ends. Takes the arguments of `gpuguard::sync_timer`.
/// The stream must outlive the block. To destroy it sooner, name a timer and call its `stop` first.
#define GPUGUARD_SYNC_TIMER(...) GPUGUARD_DETAIL_SCOPE(sync_timer, __VA_ARGS__)

/// Waits for the stream, times its scope, and waits again; it is an NVTX range too. It never throws, and
/// inside a graph capture it neither waits nor measures.
class sync_timer : detail::stack_only {
 public:
  explicit sync_timer(scope_name name, stream_ref stream = {}, const scope_options& options = {}) noexcept {
    began_ =
        GPUGUARD_DETAIL_TIMERS && engine::prepare(scope_, name.text(), stream.get(), settings_of(options));
    range_.emplace(name, options);
    if (GPUGUARD_DETAIL_TIMERS && began_) engine::start(scope_);
  }

  /// Stores the result in `result`, which must outlive the timer.
  sync_timer(scope_name name, stream_ref stream, sync_result& result,
             const scope_options& options = {}) noexcept
      : sync_timer(name, stream, options) {
    on_stop_ = [&result](const sync_result& measured) { result = measured; };
  }

  /// Passes the result to `callback`. An exception from it is reported once, and goes no further.
  GPUGUARD_DETAIL_THROWS sync_timer(scope_name name, stream_ref stream,
                                    std::function<void(const sync_result&)> callback,
                                    const scope_options& options = {})
      : sync_timer(name, stream, options) {
    on_stop_ = contained(std::move(callback));
  }

  ~sync_timer() { stop(); }

  /// Ends the timer before its scope does. Later calls return the same result.
  sync_result stop() noexcept {
    if (GPUGUARD_DETAIL_TIMERS && began_) result_ = engine::finish(scope_);
    began_ = false;
    range_.reset();
    if (on_stop_) std::exchange(on_stop_, nullptr)(result_);
    return result_;
  }

 private:
  using engine = detail::sync_engine<>;
  using handler = std::function<void(const sync_result&)>;

  /// Wraps a callback so that it cannot throw out of a destructor.
  GPUGUARD_DETAIL_THROWS static handler contained(handler callback) {
    return [callback = std::move(callback)](const sync_result& result) {
      const auto call = [&] {
        if (callback) callback(result);
      };
      detail::run_or_tell(call, engine::warn_of_callback);
    };
  }

  bool began_ = false;
  detail::scope_storage scope_;
  std::optional<nvtx_range> range_;
  handler on_stop_;
  sync_result result_;
};

/// Times the rest of the block by the host's clock. Takes the arguments of `gpuguard::host_timer`.
#define GPUGUARD_HOST_TIMER(...) GPUGUARD_DETAIL_SCOPE(host_timer, __VA_ARGS__)

/// Times work on the CPU, such as loading data, and is an NVTX range. It makes no CUDA call.
class host_timer : detail::stack_only {
 public:
  explicit host_timer(scope_name name, const scope_options& options = {}) noexcept : range_(name, options) {
    began_ = GPUGUARD_DETAIL_TIMERS && detail::host_engine<>::begin(pass_, name.text(), settings_of(options));
  }
  ~host_timer() { stop(); }

  /// Ends the timer before its scope does. Returns its time, or nothing if timing is off. Later calls return
  /// the same.
  std::optional<std::chrono::nanoseconds> stop() noexcept {
    if (GPUGUARD_DETAIL_TIMERS && began_) result_ = detail::host_engine<>::end(pass_);
    began_ = false;
    range_.stop();
    return result_;
  }

 private:
  nvtx_range range_;
  bool began_ = false;
  detail::scope_storage pass_;
  std::optional<std::chrono::nanoseconds> result_;
};

/// Put at the top of the training loop's body. Takes the arguments of `gpuguard::profiler_capture`.
#define GPUGUARD_PROFILE_STEPS(...) GPUGUARD_DETAIL_SCOPE(profiler_capture, __VA_ARGS__)

/// Has `nsys profile --capture-range=cudaProfilerApi --capture-range-end=stop` record steps `first` to
/// `last`, both included.
class profiler_capture : detail::stack_only {
 public:
  template <class Step>
  profiler_capture(Step step, std::int64_t first, std::int64_t last, stream_ref stream = {}) noexcept
      : stream_(stream.get()), ends_capture_(static_cast<std::int64_t>(step) >= last) {
    // Every step is looked at, not only `first`: a resumed run may begin inside the window.
    const auto now = static_cast<std::int64_t>(step);
    if (GPUGUARD_DETAIL_TIMERS && now >= first) detail::capture_engine<>::set(now <= last, stream_);
  }
  ~profiler_capture() {
    if (GPUGUARD_DETAIL_TIMERS && ends_capture_) detail::capture_engine<>::set(false, stream_);
  }

 private:
  cudaStream_t stream_;
  bool ends_capture_;
};

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE

#endif  // GPUGUARD_DETAIL_SCOPES_HPP

#include <gpuguard/detail/base/implementation.hpp>
