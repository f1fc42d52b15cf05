#include "pulse/step_counter.hpp"

#include <algorithm>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/spans.hpp>

namespace pulse {

step_counter::step_counter(const beat& known) : steps_(known.kernels.size()) {
  for (const auto& [name, launches] : known.kernels) {
    places_[name] = in_a_step_.size();
    in_a_step_.push_back(launches);
  }
}

std::size_t step_counter::place_of(const std::string& kernel) const {
  const auto known = places_.find(kernel);
  return known != places_.end() ? known->second : no_place;
}

void step_counter::add(std::size_t place, double launches) {
  if (place != no_place) steps_[place] += launches / in_a_step_[place];
}

std::uint64_t step_counter::take_steps() {
  if (steps_.empty()) return 0;
  constexpr double rounding = 1e-6;
  const auto steps = static_cast<std::uint64_t>(gpuguard::detail::quantile(steps_, 0.25) + rounding);
  // What validation has launched of them must not count towards later steps.
  for (double& each : steps_)
    each = steps > 0 ? std::clamp(each - static_cast<double>(steps), 0.0, 1.0) : each;
  return steps;
}

}  // namespace pulse
