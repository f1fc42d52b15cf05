// The tuner, which times the ways to do a piece of work. <gpuguard/cudnn.hpp> applies it to cuDNN.

#ifndef GPUGUARD_DETAIL_TUNING_HPP
#define GPUGUARD_DETAIL_TUNING_HPP

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/core.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// What is being tuned.
struct tuning_key {
  /// One for each layer and pass, such as "block 3 attention forward". An operation that meets ever more
  /// shapes is warned of.
  std::string operation = {};
  /// All else that the best choice depends on: sizes, types, layouts.
  std::string shape = {};
  /// Of the code behind the candidates. When it changes, cached choices are stale.
  std::string version = {};
};

/// One way to do the work.
struct candidate {
  /// Unique in its list, and the same in every run.
  std::string name = {};
  /// Queues the work on the stream once. It is called many times. If it returns false or throws, the
  /// candidate is skipped.
  std::function<bool()> run = {};
  std::size_t workspace_bytes = 0;
  bool deterministic = true;
};

enum class plan_origin {
  heuristic,  ///< nothing was timed: benchmark mode is off, or the stream is being captured
  timed,      ///< by this tuner, now or earlier
  cached,     ///< read from the cache file
};

[[nodiscard]] constexpr const char* to_string(plan_origin origin) noexcept {
  return origin == plan_origin::heuristic ? "heuristic" : (origin == plan_origin::timed ? "timed" : "cached");
}

struct tuned_choice {
  /// The place in the list of candidates.
  std::size_t index = 0;
  plan_origin origin = plan_origin::heuristic;
};

struct tuner_options {
  /// A file that keeps choices between runs. Empty: the one that GPUGUARD_TUNING_CACHE names, or none.
  std::string cache_path = {};
  /// Candidates that need more are left out.
  std::size_t workspace_limit_bytes = std::numeric_limits<std::size_t>::max();
  /// Leave out candidates whose results can differ from run to run. Two searches can still pick differently.
  bool deterministic = false;
};

struct tuned_problem {
  std::string operation;
  std::string shape;
  /// The chosen candidate's name.
  std::string plan;
  plan_origin origin = plan_origin::timed;
  /// For one run: of the chosen candidate, and of the heuristic's first.
  std::chrono::nanoseconds time{0};
  std::chrono::nanoseconds heuristic_time{0};
  /// What finding it cost this tuner: nothing, if it was cached.
  std::chrono::nanoseconds search_time{0};
  /// How often the tuner was asked for it.
  std::uint64_t uses = 0;
};

struct tuning_report {
  /// In the order first met.
  std::vector<tuned_problem> problems;
  std::uint64_t candidates_timed = 0;
  /// Answers given without timing: benchmark mode was off, a capture was under way, or memory was short.
  std::uint64_t heuristic_answers = 0;
  /// Sums over the problems, with each run once.
  std::chrono::nanoseconds time{0};
  std::chrono::nanoseconds heuristic_time{0};
  std::chrono::nanoseconds search_time{0};
};

/// What tuning gained on each problem, and what it cost.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const tuning_report& report);

[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const tuning_report& report);

class tuner;

namespace detail {

/// Something to be tuned. It keeps the answer.
class tuning_problem {
 public:
  /// Times the candidates, which have the heuristic's first in front. `whole` is false if memory was too
  /// short for some.
  using race_function = std::function<void(const std::vector<candidate>& candidates, bool whole)>;

  virtual ~tuning_problem() = default;

  /// Takes that candidate, if it can be used.
  virtual bool adopt(const std::string& name) = 0;
  /// Takes the heuristic's first, without running anything.
  virtual void adopt_heuristic() = 0;
  /// Calls `race`, unless memory is too short for every candidate.
  virtual void search(const race_function& race) = 0;
};

GPUGUARD_DETAIL_API plan_origin solve(tuner& tuning, const tuning_key& key, cudaStream_t stream,
                                      tuning_problem& problem, call_site where);

}  // namespace detail

/// Benchmark mode: it times the ways to do a piece of work, and remembers the fastest. While it lives it is a
/// source for the `benchmark_mode` check, and `set_benchmark_mode` switches it. Making one starts no CUDA.
/// Thread-safe, but a candidate must not wait for another thread that tunes on the same GPU.
class tuner {
 public:
  GPUGUARD_DETAIL_API explicit tuner(tuner_options options = {});
  tuner(const tuner&) = delete;
  tuner& operator=(const tuner&) = delete;
  ~tuner() = default;

  /// Picks among `candidates`, which come in the heuristic's order and run on `stream`. The first time that
  /// it meets a key it runs them and waits for the stream. Throws `error` if none is permitted, none runs, or
  /// CUDA fails.
  GPUGUARD_DETAIL_THROWS tuned_choice choose(tuning_key key, const std::vector<candidate>& candidates,
                                             stream_ref stream = {},
                                             source_location where = source_location::current()) {
    return choose_among(std::move(key), candidates, stream.get(), detail::call_site(where));
  }

  [[nodiscard]] GPUGUARD_DETAIL_API const tuner_options& options() const noexcept;
  [[nodiscard]] GPUGUARD_DETAIL_API tuning_report report() const;

 private:
  GPUGUARD_DETAIL_API tuned_choice choose_among(tuning_key key, const std::vector<candidate>& candidates,
                                                cudaStream_t stream, detail::call_site where);

  friend plan_origin detail::solve(tuner&, const tuning_key&, cudaStream_t, detail::tuning_problem&,
                                   detail::call_site);

  struct impl;
  std::shared_ptr<impl> impl_;
};

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/base/impl.hpp>
#include <gpuguard/detail/tuning/impl.hpp>
#elif GPUGUARD_DETAIL_DEVICE_PASS
#include <gpuguard/detail/base/device_pass.hpp>
#endif

#endif  // GPUGUARD_DETAIL_TUNING_HPP

#include <gpuguard/detail/base/implementation.hpp>
