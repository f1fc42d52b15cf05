#include "report/step_noise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/steps.hpp>

namespace reporting {
namespace {

using step_list = std::vector<gpuguard::time_span>;

/// Neighbouring steps are alike, as a host is busy for a while and then is not. So the noise is read from
/// blocks of steps, which are far less so.
constexpr std::size_t most_blocks = 8;

/// Student's t for 95%, by degrees of freedom, from one.
constexpr std::array<double, 2 * most_blocks - 2> student{12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36,
                                                          2.31,  2.26, 2.23, 2.20, 2.18, 2.16, 2.14};

double value_of(statistic which, const step_list& steps) {
  if (which == statistic::median) return static_cast<double>(gpuguard::detail::median_length(steps).count());
  double sum = 0;
  for (const gpuguard::time_span& step : steps) sum += static_cast<double>(step.length().count());
  return sum / static_cast<double>(steps.size());
}

struct estimate {
  double value;
  /// Those that count.
  std::size_t blocks;
  /// The error is a share of the value. It is 0 for a single block.
  double error = 0;
};

std::vector<double> values_of_blocks(statistic which, const step_list& steps) {
  const std::size_t count = std::min(most_blocks, steps.size());
  const auto edge = [&](std::size_t block) {
    return steps.begin() + static_cast<std::ptrdiff_t>(block * steps.size() / count);
  };
  std::vector<double> values(count);
  for (std::size_t block = 0; block < count; ++block)
    values[block] = value_of(which, {edge(block), edge(block + 1)});
  return values;
}

estimate estimate_of(statistic which, const step_list& steps) {
  std::vector<double> values = values_of_blocks(which, steps);
  estimate result{value_of(which, steps), values.size()};
  if (result.blocks == 1) return result;
  // One odd block does not move a median. As in Yuen's test, the two extremes take their neighbours' values.
  if (which == statistic::median && values.size() >= 5) {
    std::sort(values.begin(), values.end());
    values.front() = values[1];
    values.back() = values[values.size() - 2];
    result.blocks -= 2;
  }
  const double centre =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  double squares = 0;
  for (const double each : values) squares += std::pow((each - centre) / result.value, 2);
  result.error = std::sqrt(squares / static_cast<double>(result.blocks * (result.blocks - 1)));
  return result;
}

/// Whether, of all pairs of a block from each run, three in four go the same way.
bool mostly_apart(const std::vector<double>& before, const std::vector<double>& after) {
  int lead = 0;
  for (const double first : before) {
    for (const double second : after) lead += (second > first ? 1 : 0) - (second < first ? 1 : 0);
  }
  return 2 * static_cast<std::size_t>(std::abs(lead)) >= before.size() * after.size();
}

}  // namespace

step_change change_in(statistic which, const step_list& before, const step_list& after) {
  const estimate first = estimate_of(which, before);
  const estimate second = estimate_of(which, after);
  step_change change{second.value / first.value, std::nullopt};
  const std::size_t freedom = first.blocks + second.blocks - 2;
  if (freedom == 0) return change;
  // A single step is taken to vary as one of the other run's does.
  const auto error = [](const estimate& own, const estimate& other) {
    return own.blocks > 1 ? own.error : other.error * std::sqrt(static_cast<double>(other.blocks));
  };
  change.noise =
      std::max(least_noise, student.at(freedom - 1) * std::hypot(error(first, second), error(second, first)));
  // Where steps come in two lengths, a few more of one kind move the median the whole way.
  if (which == statistic::median &&
      !mostly_apart(values_of_blocks(which, before), values_of_blocks(which, after)))
    change.noise = std::max(*change.noise, std::abs(change.ratio - 1));
  return change;
}

}  // namespace reporting
