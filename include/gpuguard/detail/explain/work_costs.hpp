// The FLOPs and bytes of each kernel. Only a few steps have shapes, and those carry over to the other steps.

#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/peaks.hpp>
#include <gpuguard/detail/explain/operations.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline gpu_peaks peaks_of(const device_snapshot* card) {
  if (card == nullptr) return {};
  return {card->capability ? cycle_rates_of(card->capability->number(), card->name) : std::nullopt,
          card->processors.value_or(0), card->rated_sm_clock_mhz.value_or(0),
          card->memory_bytes_per_second >= 1 ? *card->memory_bytes_per_second : 0};
}

/// A kernel's part of its operator's work, by its part of the operator's time.
struct work_cost {
  /// Null if its shapes are not known.
  const operation* of = nullptr;
  double flops = 0;
  double bytes = 0;
  arithmetic type = arithmetic::half;
};

class work_costs {
 public:
  explicit work_costs(const timeline& line) : line_(line) {
    const std::vector<std::vector<std::size_t>> calls = operator_calls();
    if (calls.empty()) return;
    costs_.resize(line.work.size());
    for (const std::vector<std::size_t>& members : calls) share_out(members);
    for (std::size_t i = 0; i < costs_.size(); ++i) {
      if (costs_[i].of == nullptr) carry_over(i);
    }
  }

  [[nodiscard]] work_cost operator[](const timed_work& work) const {
    return costs_.empty() ? work_cost() : costs_[line_.place_of(work)];
  }

 private:
  /// The sums over one kernel's launches, from one stack and with one set of shapes.
  struct example {
    work_cost sum;
    std::uint32_t blocks = 0;
    double seconds = 0;
    double count = 0;
  };

  static std::uint64_t site_of(const timed_work& work) {
    return mixed(mixed(static_cast<std::uint64_t>(work.kind), hash_of(work.name)),
                 static_cast<std::uint64_t>(work.stack));
  }

  /// The places of the work of each call of an operator. A graph's launch is made by none.
  [[nodiscard]] std::vector<std::vector<std::size_t>> operator_calls() const {
    std::vector<std::vector<std::size_t>> calls;
    std::unordered_map<const timed_call*, std::size_t> places;
    std::map<std::uint32_t, std::size_t> latest;
    for (const timed_call& call : line_.calls) {
      if (call.operation == text_id::none) continue;
      if (!call.continues_operation || latest.count(call.thread) == 0) {
        latest[call.thread] = calls.size();
        calls.emplace_back();
      }
      places[&call] = latest[call.thread];
    }
    for (std::size_t i = 0; i < line_.work.size() && !calls.empty(); ++i) {
      if (line_.work[i].operation() != text_id::none) calls[places.at(line_.work[i].launch)].push_back(i);
    }
    return calls;
  }

  static arithmetic arithmetic_of(const operation& called, const timed_work& kernel) {
    const element_type* element = called[called.first_factor()].type;
    const int bytes = element != nullptr ? element->bytes : 2;
    if (bytes != 4)
      return bytes == 1 ? arithmetic::float8 : (bytes == 2 ? arithmetic::half : arithmetic::float64);
    const bool has_tensor_cores = kernel.traits.type == arithmetic::tf32 || kernel.is(kernel_kind::attention);
    return has_tensor_cores ? arithmetic::tf32 : arithmetic::float32;
  }

  void share_out(const std::vector<std::size_t>& members) {
    double seconds = 0;
    const timed_work* main = nullptr;
    for (const std::size_t place : members) {
      const timed_work& each = line_.work[place];
      seconds += seconds_of(each.time.length());
      // Under autocast, an operator casts its inputs and then calls itself.
      const bool may_multiply = each.kind == work_kind::kernel && !each.is(kernel_kind::copy);
      if (may_multiply && (main == nullptr || each.time.length() > main->time.length())) main = &each;
    }
    if (seconds <= 0) return;
    const text_id text = line_.work[members.front()].operation();
    const operation& called = operations_.try_emplace(text, line_.run.text(text)).first->second;
    const double flops = main != nullptr ? called.flops() : 0;
    const double bytes = has_flop_count(called.name) && flops == 0 ? 0 : called.bytes();
    // Sizes from a damaged file could make any sum meaningless.
    constexpr double most = 1e20;
    if (flops >= most || bytes >= most || std::isnan(flops + bytes)) return;
    for (const std::size_t place : members) {
      const timed_work& each = line_.work[place];
      const double share = seconds_of(each.time.length()) / seconds;
      costs_[place] = {&called, share * flops, share * bytes,
                       main != nullptr && flops > 0 ? arithmetic_of(called, *main) : arithmetic::half};
      remember(each, costs_[place]);
    }
  }

  void remember(const timed_work& work, const work_cost& cost) {
    constexpr std::size_t most_examples = 32;
    std::vector<example>& known = examples_[site_of(work)];
    auto own = std::find_if(known.begin(), known.end(), [&](const example& each) {
      return each.sum.of == cost.of && each.blocks == work.shape.blocks;
    });
    if (own == known.end()) {
      if (known.size() == most_examples) return;
      own = known.insert(own, {{cost.of, 0, 0, cost.type}, work.shape.blocks});
    }
    own->sum.flops += cost.flops;
    own->sum.bytes += cost.bytes;
    own->seconds += seconds_of(work.time.length());
    ++own->count;
  }

  /// A stack may launch one kernel with several shapes. The launch that is most alike stands for this one.
  void carry_over(std::size_t place) {
    const timed_work& work = line_.work[place];
    const auto known = examples_.find(site_of(work));
    if (known == examples_.end()) return;
    const double seconds = seconds_of(work.time.length());
    const auto distance = [&](const example& each) {
      return std::pair(each.blocks != work.shape.blocks, std::abs(each.seconds / each.count - seconds));
    };
    const example& like =
        *std::min_element(known->second.begin(), known->second.end(),
                          [&](const example& a, const example& b) { return distance(a) < distance(b); });
    // Another launch shape means other sizes, which are taken to run at the same rate.
    const double factor = distance(like).first && like.seconds > 0 ? seconds / like.seconds : 1 / like.count;
    costs_[place] = {like.sum.of, like.sum.flops * factor, like.sum.bytes * factor, like.sum.type};
  }

  const timeline& line_;
  std::map<text_id, operation> operations_;
  std::unordered_map<std::uint64_t, std::vector<example>> examples_;
  /// One for each piece of the timeline's work, or none.
  std::vector<work_cost> costs_;
};

GPUGUARD_DETAIL_END_INTERNAL
