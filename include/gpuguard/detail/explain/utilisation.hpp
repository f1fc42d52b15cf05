// What the GPU's work is, by kind and by operator, and how near it comes to the GPU's limits.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/explain/step_facts.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr const char* convolutions_name = "convolutions";

/// The operator and the stack say more than the kernel's name, where there are any.
inline const char* kind_name(const step_facts& facts, const timed_work& work) {
  if (work.is(kernel_kind::collective)) return "collectives";
  if (work.phase == phase::optimizer && work.kind == work_kind::kernel) return "optimizer";
  if (facts.attention.holds(work)) return "attention";
  if (work.kind != work_kind::kernel || work.is(kernel_kind::copy) || work.is(kernel_kind::layout_change))
    return "casts and copies";
  if (const operation* called = facts.costs[work].of; called != nullptr && has_flop_count(called->name))
    return is_product(called->name) ? "products"
                                    : (is_fused_attention(called->name) ? "attention" : convolutions_name);
  if (facts.unfolding.holds(work.time.start)) return convolutions_name;
  switch (work.traits.kind) {
    case kernel_kind::product:
    case kernel_kind::light_product:
      return "products";
    case kernel_kind::convolution:
    case kernel_kind::unfold:
      return convolutions_name;
    case kernel_kind::attention:
      return "attention";
    case kernel_kind::softmax:
    case kernel_kind::normalisation:
      return "normalisation";
    case kernel_kind::other:
      return "unknown";
    default:
      return "elementwise";
  }
}

inline std::vector<named_total> kind_totals(const step_facts& facts) {
  std::map<const char*, stack_time> by_address;
  for (const timed_work* each : facts.judged) by_address[kind_name(facts, *each)].add(time_of(*each));
  std::map<std::string, stack_time> by_name;
  for (const auto& [name, time] : by_address) by_name[name].add(time);
  return sorted_totals(by_name, facts.count());
}

/// A node of the backward pass may launch kernels without any operator.
inline std::string operator_name(const step_facts& facts, stack_id stack, text_id kernel, work_kind kind,
                                 const operation* called) {
  const stack_node& node = facts.line.stacks[stack];
  const bool is_generated = starts_with(facts.line.run.text(kernel), "triton_");
  if (!is_generated && (node.kind == frame_kind::operation || node.kind == frame_kind::backward))
    return std::string(node.name);
  if (called != nullptr) return called->name;
  constexpr std::array<const char*, 5> names{"", "upload", "download", "copy", "fill"};
  return kind == work_kind::kernel ? operator_of_kernel(facts.line.run.text(kernel))
                                   : names.at(static_cast<std::size_t>(kind));
}

/// Where shapes vary, one set of them stands for all that a line gives an operator.
inline std::vector<named_total> operator_totals(const step_facts& facts, bool shapes_vary) {
  struct sums {
    stack_time time;
    double flops = 0;
    double bytes = 0;
    /// What that work would take at the peak.
    double least_seconds = 0;
  };
  std::map<std::tuple<stack_id, text_id, work_kind, const operation*>, sums> by_site;
  for (const timed_work* each : facts.judged) {
    const work_cost cost = facts.costs[*each];
    sums& own = by_site[{each->stack, each->name, each->kind, cost.of}];
    const bool has_bytes =
        cost.flops == 0 && (is_one_pass(each->traits.kind) || each->kind == work_kind::device_copy);
    own.time.add(time_of(*each));
    own.flops += cost.flops;
    own.bytes += has_bytes ? cost.bytes : 0;
    own.least_seconds += (has_bytes ? share_of_peak(cost.bytes, facts.peaks.bytes_per_second)
                                    : share_of_peak(cost.flops, facts.peaks.flops_per_second(cost.type)))
                             .value_or(0);
  }
  std::map<std::pair<stack_id, std::string_view>, std::string_view> examples;
  for (const auto& entry : by_site) {
    if (const operation* called = std::get<const operation*>(entry.first)) {
      std::string_view& example = examples[{std::get<stack_id>(entry.first), called->name}];
      example = std::max<std::string_view>(example, called->shapes);
    }
  }
  std::map<std::pair<std::string, std::string>, sums> by_name;
  for (const auto& [site, part] : by_site) {
    const auto [stack, kernel, kind, called] = site;
    // The shapes are those of one part of what the program called, such as the cast within a linear layer.
    const std::string name = operator_name(facts, stack, kernel, kind, called);
    std::string shapes = called != nullptr ? called->shapes : "";
    if (shapes_vary && !shapes.empty()) shapes = cat(examples[{stack, called->name}], " and the like");
    if (!shapes.empty() && called->name != name)
      shapes = cat(called->name.substr(called->name.rfind(':') + 1), " of ", shapes);
    sums& own = by_name[{name, shapes}];
    own.time.add(part.time);
    own.flops += part.flops;
    own.bytes += part.bytes;
    own.least_seconds += part.least_seconds;
  }
  std::vector<named_total> totals;
  totals.reserve(by_name.size());
  const auto in_a_step = [&facts](double sum) {
    return sum > 0 ? std::optional(sum / static_cast<double>(facts.count())) : std::nullopt;
  };
  for (const auto& [key, own] : by_name) {
    totals.push_back(
        {key.first, facts.per_step(own.time.gpu), facts.per_step(own.time.backward), key.second,
         in_a_step(own.flops), in_a_step(own.bytes),
         own.least_seconds > 0 ? share_of_peak(own.least_seconds, seconds_of(own.time.gpu)) : std::nullopt});
  }
  sort_by_time(totals);
  return totals;
}

/// The mean of the samples that cover little but steps.
inline std::optional<double> activity_in_steps(const step_facts& facts,
                                               std::optional<int> device_sample::*percent) {
  const device_snapshot* card = facts.line.card();
  double sum = 0;
  int count = 0;
  for (std::size_t i = 1; card != nullptr && i < card->samples.size(); ++i) {
    const time_span covered{card->samples[i - 1].at, card->samples[i].at};
    if (!(card->samples[i].*percent) || covered.length().count() <= 0 ||
        share_of(facts.steady.overlap(covered), covered.length()) < 0.9)
      continue;
    sum += *(card->samples[i].*percent) / 100.0;
    ++count;
  }
  return count > 0 ? std::optional(sum / count) : std::nullopt;
}

inline gpu_utilisation utilisation_of(const step_facts& facts) {
  std::array<double, arithmetic_names.size()> by_type{};
  nanoseconds all{0};
  nanoseconds counted{0};
  for (const timed_work* each : facts.judged) {
    const work_cost cost = facts.costs[*each];
    by_type.at(static_cast<std::size_t>(cost.type)) += cost.flops;
    const bool may_multiply =
        each->kind == work_kind::kernel &&
        (is_matrix(each->traits.kind) || each->is(kernel_kind::light_product) ||
         each->is(kernel_kind::attention) || (each->is(kernel_kind::other) && cost.of == nullptr));
    all += each->time.length();
    counted += cost.flops > 0 || !may_multiply ? each->time.length() : nanoseconds(0);
  }
  gpu_utilisation use;
  use.counted_share = share_of(counted, all);
  double flops = 0;
  for (const double each : by_type) flops += each;
  if (flops > 0) {
    use.flops = flops / static_cast<double>(facts.count());
    use.flops_in =
        static_cast<arithmetic>(std::max_element(by_type.begin(), by_type.end()) - by_type.begin());
    use.mfu =
        share_of_peak(flops, facts.peaks.flops_per_second(use.flops_in) * seconds_of(facts.steady.total()));
  }
  if (const double peak = facts.peaks.flops_per_second(use.flops_in); peak > 0)
    use.peak_flops_per_second = peak;
  if (facts.peaks.bytes_per_second > 0) use.peak_bytes_per_second = facts.peaks.bytes_per_second;
  use.sm_active = activity_in_steps(facts, &device_sample::sm_percent);
  use.tensor_active = activity_in_steps(facts, &device_sample::tensor_percent);
  use.dram_active = activity_in_steps(facts, &device_sample::dram_percent);
  return use;
}

GPUGUARD_DETAIL_END_INTERNAL
