#pragma once

#include <memory>
#include <utility>
#include <vector>

#include <gpuguard/core/benchmark_mode.hpp>
#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/tuning/solver_calls.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Benchmark mode: it times the ways to do a piece of work, and remembers the fastest. While it lives it is a
/// source for the `benchmark_mode` check, and `set_benchmark_mode` switches it. Making one starts no CUDA.
/// Thread-safe, but a candidate must not wait for another thread that tunes on the same GPU.
class tuner {
 public:
  explicit tuner(tuner_options options = {}) : solver_(detail::make_solver(std::move(options))) {}
  tuner(const tuner&) = delete;
  tuner& operator=(const tuner&) = delete;
  ~tuner() = default;

  /// Picks among `candidates`, which come in the heuristic's order and run on `stream`. The first time that
  /// it meets a key it runs them and waits for the stream. Throws `error` if none is permitted, none runs, or
  /// CUDA fails.
  GPUGUARD_DETAIL_THROWS tuned_choice choose(tuning_key key, const std::vector<candidate>& candidates,
                                             stream_ref stream = {},
                                             source_location where = source_location::current()) {
    return detail::choose_among(*solver_, std::move(key), candidates, stream.get(), detail::call_site(where));
  }

  [[nodiscard]] const tuner_options& options() const noexcept { return solver_->options; }
  [[nodiscard]] tuning_report report() const { return detail::report_of(*solver_); }

  /// For gpuguard's own use.
  friend detail::solver_handle& solver_of(tuner& owner) noexcept { return *owner.solver_; }

 private:
  std::shared_ptr<detail::solver_handle> solver_;
};

GPUGUARD_DETAIL_END_INTERFACE
