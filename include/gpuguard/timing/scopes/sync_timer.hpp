#pragma once

#include <functional>
#include <optional>
#include <utility>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/errors/contain.hpp>
#include <gpuguard/timing/scopes/nvtx_range.hpp>
#include <gpuguard/timing/sync_result.hpp>

/// Times the rest of the block, synchronizing at both ends. Takes the arguments of `gpuguard::sync_timer`.
/// The stream must outlive the block. To destroy it sooner, name a timer and call its `stop` first.
#define GPUGUARD_SYNC_TIMER(...) GPUGUARD_DETAIL_SCOPE(sync_timer, __VA_ARGS__)

GPUGUARD_DETAIL_BEGIN_INTERFACE

inline namespace GPUGUARD_DETAIL_SCOPES {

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
  detail::scope_room scope_;
  std::optional<nvtx_range> range_;
  handler on_stop_;
  sync_result result_;
};

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE
