#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <utility>

#include <gpuguard/detail/process/libtorch.hpp>
#include <gpuguard/detail/process/process_state.hpp>

namespace gpuguard { inline namespace v1 {

/// How convolution algorithms are picked.
enum class algorithm_choice {
  heuristic,      ///< benchmark mode is off
  timed,          ///< benchmark mode is on
  deterministic,  ///< it is off on purpose, for reproducible results
};

namespace detail {

class declared_algorithm_choice {
 public:
  static constexpr const char* shared_name = "declared algorithm choice";

  void set(std::function<algorithm_choice()> source) {
    const std::lock_guard lock(mutex_);
    source_.swap(source);
  }

  [[nodiscard]] std::function<algorithm_choice()> get() {
    const std::lock_guard lock(mutex_);
    return source_;
  }

 private:
  std::mutex mutex_;
  std::function<algorithm_choice()> source_;
};

/// What all tuners obey, and how many there are.
struct tuner_switch {
  static constexpr const char* shared_name = "tuner switch";

  std::atomic<bool> enabled{true};
  std::atomic<int> alive{0};
  std::atomic<int> deterministic{0};
};

}  // namespace detail

/// Tells the `benchmark_mode` check how the application's own code picks algorithms. `source` is asked at
/// each preflight, and outranks libtorch's flag and any tuner. Pass `nullptr` to withdraw it.
inline void declare_benchmark_mode(std::function<algorithm_choice()> source) {
  detail::shared<detail::declared_algorithm_choice>().set(std::move(source));
}

inline void declare_benchmark_mode(algorithm_choice choice) {
  declare_benchmark_mode([choice] { return choice; });
}

/// Switches every tuner, now and to come, and libtorch's flag where libtorch is loaded. Returns false if
/// nothing in the process obeys it yet; the `benchmark_mode` check then still has no source.
inline bool set_benchmark_mode(bool enabled) {
  auto& tuners = detail::shared<detail::tuner_switch>();
  tuners.enabled = enabled;
  return detail::libtorch_switches().set_benchmark(enabled) || tuners.alive > 0;
}

}}  // namespace gpuguard::v1
