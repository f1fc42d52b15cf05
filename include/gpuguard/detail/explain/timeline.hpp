// One GPU's part of a recording, in the order of time.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/explain/kernel_kinds.hpp>
#include <gpuguard/detail/explain/spans.hpp>
#include <gpuguard/detail/explain/stacks.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct timed_call : host_call {
  call_kind kind = call_kind::other;
  /// Its stack, unless that has none of the user's code. It is then the stack of the thread that it works
  /// for.
  stack_id place = stack_id::none;
};

struct timed_work : gpu_work {
  kernel_traits traits = {};
  detail::phase phase = phase::other;
  /// It stays on the GPU and waits, while the program's own streams run dry.
  bool is_resident = false;
  /// As in `timed_call`.
  stack_id stack = stack_id::none;
  stack_id place = stack_id::none;
  /// Null if the call was not recorded.
  const timed_call* launch = nullptr;

  [[nodiscard]] bool is(kernel_kind wanted) const { return traits.kind == wanted; }
  [[nodiscard]] text_id operation() const { return launch != nullptr ? launch->operation : text_id::none; }
  [[nodiscard]] nanoseconds launched_at() const {
    return launch != nullptr ? launch->time.start : time.start;
  }
};

/// The hashes of a set of names can be added up.
inline std::uint64_t hash_of(text_id name) {
  const std::uint64_t number = 1 + static_cast<std::uint64_t>(name);
  return (number * 0x9E3779B97F4A7C15U >> 32U) * number;
}

/// Smaller uploads are settings and scalars, which come at any rate.
inline bool is_batch(const gpu_work& work) {
  constexpr std::uint64_t smallest_batch = 256;
  return work.kind == work_kind::upload && work.bytes >= smallest_batch;
}

/// One GPU's part of a recording, in order of time, with each piece of work tied to its call.
class timeline {
 public:
  timeline(const recording& whole, std::uint32_t ordinal) : run(whole), gpu(ordinal), stacks(whole) {
    read_samples();
    read_calls();
    read_work();
    find_phases();
    find_residents();
    busy = work_spans(
        [](const timed_work& each) { return !each.is_resident || each.is(kernel_kind::collective); });
  }
  timeline(const timeline&) = delete;
  timeline& operator=(const timeline&) = delete;
  ~timeline() = default;

  const recording& run;
  std::uint32_t gpu;
  stack_tree stacks;
  std::vector<timed_call> calls;
  std::vector<timed_work> work;
  /// Those of the process's own threads, by thread.
  std::map<std::uint32_t, std::vector<stack_sample>> samples;
  /// Whenever any of `work` runs, unless that only waits.
  span_set busy;

  template <class Wanted>
  [[nodiscard]] span_set work_spans(Wanted wanted) const {
    std::vector<time_span> spans;
    for (const timed_work& each : work) {
      if (wanted(each)) spans.push_back(each.time);
    }
    return span_set(std::move(spans));
  }

  [[nodiscard]] span_set call_spans(std::initializer_list<call_kind> kinds) const {
    std::vector<time_span> spans;
    for (const timed_call& each : calls) {
      if (holds(kinds, each.kind)) spans.push_back(each.time);
    }
    return span_set(std::move(spans));
  }

  /// The ranges whose names `is_wanted` picks by their traits.
  template <class Wanted>
  [[nodiscard]] span_set range_spans(Wanted is_wanted) const {
    std::vector<time_span> spans;
    for (const host_range& each : run.ranges) {
      if (is_wanted(range_traits_(each.name))) spans.push_back(each.time);
    }
    return span_set(std::move(spans));
  }

  [[nodiscard]] std::size_t place_of(const timed_work& piece) const {
    return static_cast<std::size_t>(&piece - work.data());
  }

  /// How many pieces of work start before `instant`.
  [[nodiscard]] std::size_t work_before(nanoseconds instant) const {
    const auto found = std::partition_point(
        work.begin(), work.end(), [instant](const timed_work& each) { return each.time.start < instant; });
    return static_cast<std::size_t>(found - work.begin());
  }

  /// A thread's samples that lie in `span`, from the first to the one after the last.
  [[nodiscard]] std::pair<const stack_sample*, const stack_sample*> samples_in(std::uint32_t thread,
                                                                               time_span span) const {
    const auto own = samples.find(thread);
    if (own == samples.end()) return {};
    const stack_sample* const end = own->second.data() + own->second.size();
    const stack_sample* first = std::partition_point(
        own->second.data(), end, [span](const stack_sample& each) { return each.time.end < span.start; });
    return {first, std::partition_point(
                       first, end, [span](const stack_sample& each) { return each.time.start <= span.end; })};
  }

  /// Null if the recording says nothing of this GPU.
  [[nodiscard]] const device_snapshot* card() const {
    for (const device_snapshot& each : run.gpus) {
      if (each.ordinal == static_cast<int>(gpu)) return &each;
    }
    return nullptr;
  }

 private:
  mutable text_memo<name_traits> range_traits_{run.texts, traits_of_name};
  /// The first threads that run the user's code.
  std::vector<std::uint32_t> program_threads_;

  void read_samples() {
    for (const stack_sample& each : run.samples) {
      if (!stacks[each.stack].is_in_worker) samples[each.thread].push_back(each);
    }
    constexpr std::size_t most_program_threads = 16;
    for (auto& [thread, own] : samples) {
      std::sort(own.begin(), own.end(), outer_first());
      // A thread is in one place at a time.
      for (std::size_t i = 1; i < own.size(); ++i)
        own[i - 1].time.end = std::min(own[i - 1].time.end, own[i].time.start);
      const auto has_line = [this](const stack_sample& each) {
        return stacks[each.stack].own != stack_id::none;
      };
      if (program_threads_.size() < most_program_threads && stdx::any_of(own, has_line))
        program_threads_.push_back(thread);
    }
  }

  /// JAX's threads, and at times PyTorch's, work for the thread that runs the user's code.
  [[nodiscard]] stack_id place_of(const timed_call& call) const {
    return stacks[call.stack].own != stack_id::none ? call.stack : sampled_during(call);
  }

  [[nodiscard]] stack_id sampled_during(const timed_call& call) const {
    constexpr std::chrono::milliseconds between_samples{2};
    for (const std::uint32_t thread : program_threads_) {
      const auto [first, last] = samples_in(thread, {call.time.start - between_samples, call.time.start});
      if (thread != call.thread && first != last && stacks[(last - 1)->stack].own != stack_id::none)
        return (last - 1)->stack;
    }
    return call.stack;
  }

  void read_calls() {
    text_memo<call_kind> kind_of(run.texts, kind_of_call);
    calls.reserve(run.calls.size());
    for (const host_call& each : run.calls) calls.push_back({each, kind_of(each.name)});
    std::sort(calls.begin(), calls.end(), outer_first());
    // A recording without stacks has the sources of only some calls. The others are taken to come from the
    // latest of those.
    std::unordered_map<text_id, stack_id> latest;
    for (timed_call& each : calls) {
      each.stack = stacks.stack_of(each);
      if (run.frames.empty() && each.kind == call_kind::wait) {
        if (each.source == text_id::none) each.stack = latest[each.name];
        latest[each.name] = each.stack;
      }
      each.place = may_block(each.kind) ? place_of(each) : each.stack;
    }
    if (run.frames.empty()) return;
    // Events are recorded without stacks. They, and other threads' copies, lead up to the next call that has
    // a line.
    stack_id next = stack_id::none;
    for (auto each = calls.rbegin(); each != calls.rend(); ++each) {
      if (stacks[each->stack].own != stack_id::none) next = each->stack;
      if (each->place == stack_id::none && (orders_streams(each->kind) || run.framework == framework::jax))
        each->place = next;
    }
  }

  void read_work() {
    // The runtime's call comes before the driver's within it, which has the same id.
    std::unordered_map<std::uint32_t, const timed_call*> launches(calls.size());
    for (const timed_call& each : calls) {
      if (each.id != 0 && may_queue_work(each.kind)) launches.emplace(each.id, &each);
    }
    text_memo<kernel_traits> traits_of(run.texts, traits_of_kernel);
    work.reserve(run.work.size());
    for (const gpu_work& each : run.work) {
      if (each.gpu != gpu) continue;
      timed_work& added = work.emplace_back(
          timed_work{each, each.kind == work_kind::kernel ? traits_of(each.name) : kernel_traits()});
      if (const auto launch = launches.find(each.call); launch != launches.end()) {
        added.launch = launch->second;
        added.stack = added.launch->stack;
        // The gradients of many lines go into one collective, so it belongs to the line that started the
        // backward pass.
        const bool is_of_gradients = added.is(kernel_kind::collective) &&
                                     stacks[stacks[added.stack].backward].name == "AccumulateGrad";
        added.place = is_of_gradients ? sampled_during(*added.launch) : added.launch->place;
      }
      // XLA captures its graphs within the call that launches them.
      if (run.framework == framework::jax) continue;
      if (each.captured_at != stack_id::none) added.stack = each.captured_at;
      if (stacks[each.captured_at].own != stack_id::none) added.place = each.captured_at;
    }
    const auto is_earlier = [](const timed_work& a, const timed_work& b) {
      return std::pair(a.time.start, a.call) < std::pair(b.time.start, b.call);
    };
    if (!std::is_sorted(work.begin(), work.end(), is_earlier))
      std::sort(work.begin(), work.end(), is_earlier);
  }

  /// Where the stack does not tell, the ranges and the kind of work do.
  void find_phases() {
    constexpr std::array<phase, 4> named{phase::backward, phase::optimizer, phase::forward, phase::data};
    std::array<span_set, named.size()> ranges;
    for (std::size_t i = 0; i < named.size(); ++i)
      ranges[i] = range_spans([&](name_traits name) { return name.phase == named[i]; });
    for (timed_work& each : work) {
      each.phase = stacks.phase_of(each.stack);
      for (std::size_t i = 0; i < named.size() && each.phase == phase::other; ++i) {
        if (ranges[i].holds(each.launched_at())) each.phase = named[i];
      }
      if (each.phase != phase::other) continue;
      if (each.is(kernel_kind::optimizer) && stacks[each.stack].module == stack_id::none)
        each.phase = phase::optimizer;
      if (is_batch(each)) each.phase = phase::data;
    }
  }

  /// Such a kernel has few blocks, outlasts several kernels of the main stream, and spends most of its time
  /// beside a main stream that has been given nothing, while the host waits for nothing. Nor does anything
  /// wait for its end.
  void find_residents() {
    std::map<std::uint32_t, std::size_t> kernels;
    for (const timed_work& each : work) kernels[each.stream] += each.kind == work_kind::kernel ? 1 : 0;
    if (kernels.size() < 2) return;
    const std::uint32_t main =
        std::max_element(kernels.begin(), kernels.end(), [](const auto& a, const auto& b) {
          return a.second < b.second;
        })->first;
    std::vector<time_span> dry;
    for (const timed_work& each : work) {
      if (each.stream != main) continue;
      if (!dry.empty()) dry.back().end = std::min(each.launched_at(), each.time.start);
      dry.push_back({each.time.end, each.time.end});
    }
    const span_set starved =
        span_set(dry).without(call_spans({call_kind::wait, call_kind::copy, call_kind::release}));
    const auto ended_by = [&dry](nanoseconds instant) {
      return std::partition_point(dry.begin(), dry.end(),
                                  [instant](time_span each) { return each.start <= instant; });
    };
    const span_set running = work_spans([main](const timed_work& each) { return each.stream == main; });
    const auto is_waited_for = [&](time_span time) {
      const time_span tail{time.end - time.length() / 10, time.end};
      return time.end < dry.back().start &&
             2 * (starved.overlap(tail) + running.overlap(tail)) < tail.length();
    };
    constexpr std::uint32_t most_blocks = 64;
    for (timed_work& each : work) {
      each.is_resident =
          each.stream != main && each.kind == work_kind::kernel && each.launch != nullptr &&
          each.shape.blocks <= most_blocks && each.time.length() > std::chrono::milliseconds(1) &&
          2 * starved.overlap(each.time) > each.time.length() &&
          ended_by(each.time.end) - ended_by(each.time.start) >= 3 && !is_waited_for(each.time);
    }
  }
};

GPUGUARD_DETAIL_END_INTERNAL
