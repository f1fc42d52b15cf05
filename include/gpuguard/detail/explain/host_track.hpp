// The host's calls in their order, and what its time goes to within them and between them.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/jit_spans.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Each is what one fix would take away.
enum class host_use : std::uint8_t {
  /// No fix does.
  fixed,
  recording,
  launching,
  /// These two are launches too, which have a cause of their own.
  unfolding,
  not_compiled,
  jit,
  debugging,
  loading,
  other_code,
  allocating,
  pageable_copy,
  waiting,
};
inline constexpr std::size_t host_uses = static_cast<std::size_t>(host_use::waiting) + 1;

inline constexpr std::uint32_t no_place = std::numeric_limits<std::uint32_t>::max();

/// What the GPU itself takes between two queued kernels, at most.
inline constexpr nanoseconds longest_turnaround{4500};

/// Up to this size the driver takes an upload at once, and pinning would gain nothing.
inline constexpr std::uint64_t largest_small_copy = 64 << 10;

inline bool is_large_pageable_copy(const gpu_work& work) {
  return work.pageable && work.bytes > largest_small_copy;
}

/// A part of a long silence between two calls.
struct pause_part {
  time_span time;
  host_use use;
  /// `none` if it was not sampled.
  stack_id stack;
};

struct host_step {
  const timed_call* call;
  /// What it copies, or the copy that it waits for.
  const timed_work* copy = nullptr;
  /// The first work that it launches.
  const timed_work* work = nullptr;
  /// From the end of the step `after` to this call.
  time_span silence = {};
  std::uint32_t after = no_place;
  /// These are places in `host_track::pauses`. If there are none, the silence was the framework's usual one.
  std::uint32_t first_pause = 0;
  std::uint32_t last_pause = 0;
  /// The use of the usual silence, and of the call itself.
  host_use pace = host_use::launching;
  host_use use = host_use::launching;
  /// It returns only once the GPU has done what it waits for.
  bool blocks = false;
  /// Its thread launches no kernels, so it holds up no launch.
  bool is_aside = false;
};

/// Threads that launch kernels take turns, as PyTorch's forward and backward do, so they count as one.
class host_track {
 public:
  /// `compiling_steps` are those in which code was loaded, and `unfolding` is when the GPU did convolutions
  /// by hand.
  host_track(const timeline& line, const jit_spans& jit, const span_set& compiling_steps,
             const span_set& unfolding, nanoseconds origin)
      : line_(line), jit_(jit), compiling_steps_(compiling_steps) {
    std::unordered_map<const timed_call*, const timed_work*> launched(line.work.size());
    for (const timed_work& each : line.work) launched.emplace(each.launch, &each);
    launched.erase(nullptr);
    launched.empty() ? make_up_calls() : take_calls(launched);
    link(origin);
    find_uses(unfolding);
    find_pauses();
  }

  std::vector<host_step> steps;
  std::vector<pause_part> pauses;

 private:
  const timed_call& made_up(time_span time, call_kind kind, std::uint32_t thread = 0,
                            stack_id stack = stack_id::none) {
    return made_up_.emplace_back(
        timed_call{{time, text_id::none, 0, thread, text_id::none, stack}, kind, stack});
  }

  /// Without the host's calls, each gap shows a launch that came late. A download before it is the only sign
  /// of a wait.
  void make_up_calls() {
    const timed_work* last = nullptr;
    for (const timed_work& each : line_.work) {
      if (last == nullptr || (each.time.start - last->time.end > longest_turnaround &&
                              (each.call != last->call || each.call == 0))) {
        if (last != nullptr) {
          host_step& wait = steps.emplace_back(
              host_step{&made_up({steps.back().call->time.end, last->time.end}, call_kind::wait)});
          wait.copy = last->kind == work_kind::download ? last : nullptr;
        }
        steps.push_back({&made_up({each.time.start, each.time.start}, call_kind::launch), nullptr, &each});
      }
      if (last == nullptr || each.time.end > last->time.end) last = &each;
    }
  }

  void take_calls(const std::unordered_map<const timed_call*, const timed_work*>& launched) {
    std::map<std::uint32_t, std::size_t> kernels;
    std::size_t most = 0;
    for (const timed_work& each : line_.work) {
      if (each.launch != nullptr && each.kind == work_kind::kernel)
        most = std::max(most, ++kernels[each.launch->thread]);
    }
    std::unordered_map<std::uint32_t, nanoseconds> busy_until;
    const timed_call* latest = nullptr;
    const timed_work* download = nullptr;
    const bool lacks_waits = line_.samples.empty() && line_.run.framework == framework::pytorch &&
                             line_.call_spans({call_kind::wait}).spans().empty();
    nanoseconds drained = nanoseconds::min();
    steps.reserve(line_.calls.size());
    for (const timed_call& call : line_.calls) {
      const auto found = launched.find(&call);
      const timed_work* work = found != launched.end() ? found->second : nullptr;
      const bool is_aside = 100 * kernels[call.thread] < most;
      if (work == nullptr && !orders_streams(call.kind) &&
          (is_aside || (!may_block(call.kind) && call.kind != call_kind::read_timer)))
        continue;
      // The driver's call lies within the runtime's.
      nanoseconds& until = busy_until.try_emplace(call.thread, nanoseconds::min()).first->second;
      if (call.time.start < until && work == nullptr) continue;
      until = std::max(until, call.time.end);
      const bool is_copy = work != nullptr &&
                           (work->kind == work_kind::upload || work->kind == work_kind::download) &&
                           call.kind == call_kind::copy;
      if (is_aside && is_copy && work->kind == work_kind::download) download = work;
      if (!is_aside) {
        if (latest != nullptr) add_hidden_wait(*latest, call, download);
        if (latest != nullptr && lacks_waits)
          add_unrecorded_wait({latest->time.end, call.time.start}, call.thread, drained);
        download = nullptr;
        if (latest == nullptr || call.time.end > latest->time.end) latest = &call;
      }
      if (work != nullptr) drained = std::max(drained, work->time.end);
      steps.push_back({&call, is_copy ? work : nullptr, work});
      steps.back().is_aside = is_aside;
    }
    stdx::stable_sort(steps, [](const host_step& a, const host_step& b) {
      return a.call->time.start < b.call->time.start;
    });
  }

  /// JAX waits on a lock while another thread fetches the value, and a program may poll an event.
  void add_hidden_wait(const timed_call& before, const timed_call& next, const timed_work* download) {
    time_span wait{before.time.end, next.time.start};
    if (wait.length() < shortest_pause) return;
    const auto [first, last] = line_.samples_in(next.thread, wait);
    const auto is_waiting = [this](const stack_sample& each) {
      return line_.stacks[each.stack].activity == activity::waiting;
    };
    const stack_sample* waiting = std::find_if(first, last, is_waiting);
    const bool is_awaited =
        line_.run.framework == framework::jax && download != nullptr && download->time.end <= wait.end;
    if (waiting == last && !is_awaited) return;
    stack_id place = download != nullptr ? download->place : stack_id::none;
    if (waiting != last) {
      place = waiting->stack;
      if (waiting != first) wait.start = ((waiting - 1)->time.end + waiting->time.start) / 2;
      const stack_sample* after = std::find_if_not(waiting, last, is_waiting);
      const nanoseconds left = ((after - 1)->time.end + (after != last ? after->time.start : wait.end)) / 2;
      wait.end = std::min(wait.end, is_awaited ? std::max(left, download->time.end) : left);
    } else {
      wait.end = download->time.end;
    }
    // Waking up and converting the value are a part of the wait, and are too short to be sampled.
    if (next.time.start - wait.end < std::chrono::milliseconds(1))
      wait.end = std::max(wait.end, next.time.start - shortest_pause);
    if (wait.length().count() > 0)
      steps.push_back({&made_up(wait, call_kind::wait, next.thread, place), download});
  }

  /// Older releases of PyTorch's profiler leave waits out. A long silence that ends just after the GPU has
  /// caught up was one.
  void add_unrecorded_wait(time_span silence, std::uint32_t thread, nanoseconds drained) {
    if (silence.length() > std::chrono::milliseconds(1) && drained <= silence.end &&
        drained > silence.end - silence.length() / 4)
      steps.push_back({&made_up({silence.start, drained}, call_kind::wait, thread)});
  }

  /// Each call follows the one that ended last before it.
  void link(nanoseconds origin) {
    std::map<std::uint32_t, std::uint32_t> last_of_thread;
    for (std::uint32_t i = 0; i < steps.size(); ++i) {
      host_step& step = steps[i];
      step.silence = {step.call->time.start, step.call->time.start};
      if (step.is_aside) continue;
      for (const auto& [thread, last] : last_of_thread) {
        const nanoseconds end = steps[last].call->time.end;
        if ((end <= step.silence.end || thread == step.call->thread) &&
            (step.after == no_place || end > steps[step.after].call->time.end))
          step.after = last;
      }
      const nanoseconds since = step.after != no_place ? steps[step.after].call->time.end
                                                       : (last_of_thread.empty() ? origin : step.silence.end);
      step.silence.start = std::min(since, step.silence.end);
      last_of_thread[step.call->thread] = i;
      // A program may start new threads in every step.
      constexpr std::size_t most_threads = 32;
      if (last_of_thread.size() > most_threads) last_of_thread = {{step.call->thread, i}};
    }
  }

  [[nodiscard]] bool is_on(std::string_view debug_mode) const {
    return holds(line_.run.program.debug_modes, debug_mode);
  }

  /// Anomaly detection looks for NaNs after each node of the backward pass, and waits for the answer.
  [[nodiscard]] bool looks_for_nans(stack_id stack) const {
    const stack_node& node = line_.stacks[stack];
    return node.kind == frame_kind::operation && line_.stacks[node.caller].kind == frame_kind::backward &&
           is_any_of(node.name, {"aten::isnan", "aten::_is_any_true", "aten::item", "aten::any"});
  }

  void find_uses(const span_set& unfolding) {
    const bool detects_anomalies = is_on(anomaly_detection);
    const bool blocks_launches = is_on("CUDA_LAUNCH_BLOCKING");
    const bool checks_values = is_on("JAX_DEBUG_NANS") || is_on("JAX_DEBUG_INFS");
    const host_use usual = is_on("JAX_DISABLE_JIT") ? host_use::debugging : host_use::launching;
    // An operator such as `nonzero` launches kernels only for the value that it waits for, so they go with
    // the wait.
    std::set<stack_id> waiting_operators;
    for (const host_step& step : steps) {
      const stack_node& node = line_.stacks[step.call->stack];
      if (step.call->kind == call_kind::wait && node.kind == frame_kind::operation &&
          !is_any_of(node.name, {"aten::to", "aten::copy_"}))
        waiting_operators.insert(step.call->stack);
    }
    for (host_step& step : steps) {
      const timed_call& call = *step.call;
      const stack_node& node = line_.stacks[call.stack];
      step.pace = usual;
      if (node.recompiled != nullptr && !node.is_in_compiled_code) step.pace = host_use::not_compiled;
      if (step.work != nullptr && unfolding.holds(step.work->time.start)) step.pace = host_use::unfolding;
      if (waiting_operators.count(call.stack) == 1) step.pace = host_use::waiting;
      step.use = step.pace;
      if (!step.is_aside) find_blocking(step);
      if (blocks_launches && step.work != nullptr && !step.blocks) {
        step.use = host_use::debugging;
        step.blocks = true;
      }
      if (checks_values && step.use == host_use::waiting) step.use = host_use::debugging;
      if (detects_anomalies && looks_for_nans(call.stack)) step.pace = step.use = host_use::debugging;
      if (jit_.tuning.holds(call.time.start) || node.activity == activity::compiling)
        step.pace = step.use = host_use::jit;
    }
  }

  void find_blocking(host_step& step) {
    const timed_call& call = *step.call;
    if (call.kind == call_kind::allocate || call.kind == call_kind::release) {
      step.use = host_use::allocating;
      step.blocks = call.kind == call_kind::release;
    } else if (call.kind == call_kind::wait) {
      // Frameworks follow a copy with a wait, and the two are one event.
      const host_step* before = step.after != no_place ? &steps[step.after] : nullptr;
      if (before != nullptr && before->call->kind == call_kind::copy && before->call->thread == call.thread)
        step.copy = before->copy;
      step.use = step.copy != nullptr && is_large_pageable_copy(*step.copy) ? host_use::pageable_copy
                                                                            : host_use::waiting;
      if (call.name == text_id::none && call.stack == stack_id::none && step.copy == nullptr)
        step.use = host_use::fixed;
      step.blocks = true;
    } else if (call.kind == call_kind::read_timer) {
      step.use = host_use::waiting;
    } else if (call.kind == call_kind::launch && call.time.length() > std::chrono::milliseconds(50)) {
      // Such a launch has set a library up, or has waited for room in the queue.
      step.use = host_use::fixed;
    } else if (step.copy != nullptr) {
      const bool is_large = is_large_pageable_copy(*step.copy);
      step.blocks = is_large || !contains(line_.run.text(call.name), "Async") ||
                    (step.copy->pageable && step.copy->kind == work_kind::download);
      if (step.blocks) step.use = is_large ? host_use::pageable_copy : host_use::waiting;
    }
  }

  /// No framework takes longer than this from one launch to the next, unless it has more to do.
  static constexpr std::chrono::microseconds shortest_pause{100};

  /// The upload of a batch that comes at `place` or just after it; null if there is none.
  [[nodiscard]] const timed_work* batch_after(std::size_t place) const {
    constexpr int most_launches = 3;
    const nanoseconds from = steps[place].silence.start;
    // Another thread may have made the upload during the pause.
    while (place > 0 && steps[place - 1].is_aside && steps[place - 1].call->time.start > from) --place;
    int launches = 0;
    for (std::size_t i = place; i < steps.size() && i < place + 16 && launches < most_launches; ++i) {
      if (steps[i].is_aside && launches > 0) continue;
      if (steps[i].copy != nullptr && is_batch(*steps[i].copy) && steps[i].call->kind == call_kind::copy)
        return steps[i].copy;
      launches += steps[i].work != nullptr && !steps[i].is_aside ? 1 : 0;
    }
    return nullptr;
  }

  /// Whether the code of `stack` comes before that of `later` in the function that holds both. Otherwise it
  /// ends the loop's previous pass.
  [[nodiscard]] bool leads_to(stack_id stack, stack_id later) const {
    const stack_tree& stacks = line_.stacks;
    while (stack != stack_id::none && later != stack_id::none) {
      const stack_node& one = stacks[stack];
      const stack_node& other = stacks[later];
      if (one.caller == other.caller && one.name == other.name) return one.line <= other.line;
      if (one.depth >= other.depth) stack = one.caller;
      if (other.depth >= one.depth) later = other.caller;
    }
    return true;
  }

  [[nodiscard]] host_use use_of_sample(stack_id stack, std::size_t place, bool loads_code) const {
    using namespace std::chrono_literals;
    const host_step& step = steps[place];
    const stack_node& node = line_.stacks[stack];
    const stack_node& next = line_.stacks[step.call->stack];
    if (node.activity == activity::compiling) return host_use::jit;
    // The line that takes a batch also frees the one before, which unmaps a worker's shared memory.
    if (node.activity == activity::loading || node.calls_loader) return host_use::loading;
    if (node.activity == activity::tracing_back && is_on(anomaly_detection)) return host_use::debugging;
    // The host is within the very line that launches, in code that has no Python frames.
    const bool is_in_launch = step.call->kind == call_kind::launch &&
                              stack == (next.kind == frame_kind::operation ? next.caller : step.call->stack);
    if (node.activity == activity::dispatching || is_in_launch) {
      if (loads_code) return host_use::jit;
      // An operator that takes longer than this runs on the CPU. Code that goes over all of a model's
      // tensors before it launches gets more time.
      const bool is_plain_operator = !is_in_launch && !node.is_in_compile_wrapper &&
                                     node.phase != phase::backward && node.phase != phase::optimizer;
      if (step.silence.length() < (is_plain_operator ? 3ms : 20ms) || line_.run.framework == framework::jax)
        return step.pace;
    }
    const timed_work* batch =
        node.activity == activity::housekeeping || has_loader_ ? nullptr : batch_after(place);
    const bool is_short = node.activity == activity::unknown && step.silence.length() < 1ms;
    // A model's own code is what a graph would replace.
    if (is_short && node.module != stack_id::none) return step.pace;
    // A jitted function takes milliseconds to upload its small arguments, in code that has no Python frames.
    constexpr std::uint64_t small_batch = 1 << 20;
    if (batch != nullptr && batch->bytes < small_batch && jitted_lines_.count(stack) == 1) return step.pace;
    if (batch != nullptr && leads_to(stack, batch->place)) return host_use::loading;
    return is_short && follows_wait(step) ? step.pace : host_use::other_code;
  }

  /// The few lines that use a value would not hold the GPU up, had the host not waited for it.
  [[nodiscard]] bool follows_wait(const host_step& step) const {
    return step.after != no_place && steps[step.after].use == host_use::waiting;
  }

  [[nodiscard]] host_use use_by_length(std::size_t place, nanoseconds usual, bool loads_code) const {
    using namespace std::chrono_literals;
    const host_step& step = steps[place];
    const timed_work* batch = batch_after(place);
    const bool is_before_batch = batch != nullptr;
    const nanoseconds length = step.silence.length();
    // A compiler launches a few kernels of its own between its long silences.
    if (loads_code || (length > 50ms && (!is_before_batch || line_.run.framework == framework::jax) &&
                       compiling_steps_.holds(step.silence.start) && !comes_without_jit(step)))
      return host_use::jit;
    const framework used = line_.run.framework;
    // Calling a function that JAX has compiled takes milliseconds, after its arguments have been uploaded.
    if (used == framework::jax &&
        (is_before_batch ? batch->launched_at() - step.silence.start < 5ms : length < 10ms))
      return step.pace;
    const nanoseconds least = (used == framework::cuda && !follows_wait(step)) || is_before_batch ? 0ms : 1ms;
    if (length < least || (!is_before_batch && length < 20 * usual && length < 5ms)) return step.pace;
    if (line_.stacks[step.call->stack].backward != stack_id::none && length < 20ms) return step.pace;
    return is_before_batch || loading_.holds(step.silence.start + length / 2) ? host_use::loading
                                                                              : host_use::other_code;
  }

  [[nodiscard]] std::pair<const stack_sample*, const stack_sample*> samples_of(const host_step& step) const {
    const auto own = line_.samples_in(step.call->thread, step.silence);
    return own.first != own.second || step.after == no_place
               ? own
               : line_.samples_in(steps[step.after].call->thread, step.silence);
  }

  /// A short pause is sampled in only some steps. Those stand for the others that lie between the same two
  /// calls.
  [[nodiscard]] std::uint64_t neighbours_of(const host_step& step) const {
    return mixed(
        mixed(0, static_cast<std::uint64_t>(step.call->stack)),
        static_cast<std::uint64_t>(step.after != no_place ? steps[step.after].call->stack : stack_id::none));
  }

  [[nodiscard]] std::uint64_t place_in_loop(const host_step& step) const {
    const text_id name = step.work != nullptr ? step.work->name : text_id::none;
    return mixed(mixed(neighbours_of(step), hash_of(step.call->name)), hash_of(name));
  }

  /// Code that is loaded is not the cause of a pause that other steps have without it.
  [[nodiscard]] bool comes_without_jit(const host_step& step) const {
    const auto others = pauses_without_jit_.find(place_in_loop(step));
    return others != pauses_without_jit_.end() && others->second.size() >= 3 &&
           step.silence.length() <= 2 * others->second[others->second.size() / 2];
  }

  void find_pauses() {
    std::vector<nanoseconds> silences{nanoseconds(0)};
    std::unordered_map<std::uint64_t, stack_id> sampled;
    for (const host_step& step : steps) {
      if (step.work != nullptr && !step.is_aside) silences.push_back(step.silence.length());
      if (line_.run.framework == framework::jax && step.call->kind == call_kind::launch)
        jitted_lines_.insert(step.call->place);
      if (step.silence.length() < shortest_pause) continue;
      if (!jit_.shows_in({step.silence.start, step.call->time.end}) &&
          !compiling_steps_.holds(step.silence.start))
        pauses_without_jit_[place_in_loop(step)].push_back(step.silence.length());
      const auto [first, last] = samples_of(step);
      if (first != last) sampled.emplace(neighbours_of(step), first->stack);
      has_loader_ = has_loader_ || std::any_of(first, last, [this](const stack_sample& each) {
                      return line_.stacks[each.stack].is_in_loader;
                    });
    }
    for (auto& entry : pauses_without_jit_) std::sort(entry.second.begin(), entry.second.end());
    const nanoseconds usual = quantile(std::move(silences), 0.5);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      host_step& step = steps[i];
      step.first_pause = static_cast<std::uint32_t>(pauses.size());
      if (step.silence.length() >= shortest_pause && step.pace != host_use::jit) add_pause(i, usual, sampled);
      step.last_pause = static_cast<std::uint32_t>(pauses.size());
    }
  }

  void add_pause(std::size_t place, nanoseconds usual, std::unordered_map<std::uint64_t, stack_id>& sampled) {
    const host_step& step = steps[place];
    const bool loads_code =
        jit_.shows_in({step.silence.start, step.call->time.end}) && !comes_without_jit(step);
    const auto [first, last] = samples_of(step);
    nanoseconds from = step.silence.start;
    for (const stack_sample* each = first; each != last; ++each) {
      const nanoseconds until =
          each + 1 == last ? step.silence.end
                           : std::clamp((each->time.end + each[1].time.start) / 2, from, step.silence.end);
      const host_use use = jit_.compiling.holds(each->time.start)
                               ? host_use::jit
                               : use_of_sample(each->stack, place, loads_code);
      pauses.push_back({{std::exchange(from, until), until}, use, each->stack});
      sampled[neighbours_of(step)] = each->stack;
    }
    if (first != last) return;
    const auto earlier = sampled.find(neighbours_of(step));
    if (earlier == sampled.end() || step.call->stack == stack_id::none)
      return pauses.push_back({step.silence, use_by_length(place, usual, loads_code), stack_id::none});
    pauses.push_back({step.silence, use_of_sample(earlier->second, place, loads_code), earlier->second});
  }

  const timeline& line_;
  const jit_spans& jit_;
  const span_set& compiling_steps_;
  const span_set loading_ = line_.range_spans([](name_traits name) { return name.phase == phase::data; });
  std::deque<timed_call> made_up_;
  /// Their lengths in rising order, by `place_in_loop`.
  std::unordered_map<std::uint64_t, std::vector<nanoseconds>> pauses_without_jit_;
  std::set<stack_id> jitted_lines_;
  /// Where a library loads the data, no other code does.
  bool has_loader_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
