// Counts steps from the launches of each kernel, without tracing them.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace pulse {

/// The kernels that tell a step, as a window has shown them.
struct beat {
  /// How often a step launches each. It is empty if no steps are known.
  std::map<std::string, double> kernels;
  /// Of all kernels and graphs together.
  double launches = 0;
  /// They are the optimizer's or the backward pass's, which validation lacks.
  bool is_of_training = false;
  /// Some of the step's own code is named like validation.
  bool is_named_validation = false;
};

/// A step has passed once three quarters of the beat's kernels have been launched as often as a step does. So
/// work that has only some of them is no step, and a few may give way to others when shapes change.
class step_counter {
 public:
  step_counter() = default;
  explicit step_counter(const beat& known);

  /// A kernel's place for `add`; `no_place` if it is not of the beat.
  [[nodiscard]] std::size_t place_of(const std::string& kernel) const;
  static constexpr std::size_t no_place = ~std::size_t{0};

  void add(std::size_t place, double launches);
  /// Those that have passed since the last call.
  std::uint64_t take_steps();

 private:
  std::map<std::string, std::size_t> places_;
  std::vector<double> in_a_step_;
  std::vector<double> steps_;
};

}  // namespace pulse
