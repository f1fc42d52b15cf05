// Samples the stacks of threads that have stopped calling CUDA, and of the data loader's workers that they
// wait for.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/processes.hpp>
#include <gpuguard/detail/record/call_stacks.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A Python process below this one, such as a data loader's worker.
struct worker_process {
  worker_process(record_log& log, int process, std::size_t most_frames)
      : id(process), stacks(log, python_reader(python_facts::own().runtime, process), most_frames) {}

  /// A forked worker still has its parent's frames, which are left out.
  stack_id read_within(stack_id base) {
    stacks.read_worker(thread);
    return stacks.add_to(base);
  }

  int id;
  python_stacks stacks;
  const std::byte* thread = stacks.reader().main_thread();
};

/// The workers among this process's descendants. It keeps a few, and returns how many there are.
inline std::size_t find_workers(record_log& log, std::size_t most_frames, std::size_t most_workers,
                                std::list<worker_process>& workers) {
  const std::vector<int> ids = descendants_of({::getpid()});
  workers.remove_if([&ids](const worker_process& each) { return !holds(ids, each.id); });
  std::size_t count = workers.size();
  for (const int id : ids) {
    if (stdx::any_of(workers, [id](const worker_process& each) { return each.id == id; })) continue;
    worker_process& added = workers.emplace_back(log, id, most_frames);
    const bool is_worker = added.stacks.read_worker(added.thread);
    count += is_worker ? 1 : 0;
    if (!is_worker || workers.size() > most_workers) workers.pop_back();
  }
  return count;
}

class stack_sampler {
 public:
  static constexpr nanoseconds shortest_pause = std::chrono::microseconds(900);

  stack_sampler(record_log& log, call_stacks& calls) : log_(log), calls_(calls) {}

  /// Returns when the next is due. A long silence needs fewer samples.
  nanoseconds sample(nanoseconds now) {
    // Frameworks take about this long from one launch to the next.
    constexpr std::chrono::microseconds least_silence{50};
    nanoseconds shortest_silence = now;
    bool has_main_thread = false;
    for (calling_thread* thread : calls_.threads()) {
      const nanoseconds left_at = thread->left_at;
      shortest_silence = std::min(shortest_silence, now - std::min(left_at, now));
      has_main_thread = has_main_thread || thread->id == main_id_;
      if (left_at > now - least_silence) continue;
      // Another thread may have the state of one that has ended.
      const stack_id stack = is_alive(thread->id) ? stack_of(*thread, now) : stack_id::none;
      // It may have come to its next call while it was read.
      if (thread->left_at.load() == left_at) note(thread->id, stack, left_at, now);
    }
    if (!has_main_thread && facts_.runtime.is_readable()) {
      if (main_thread_ == nullptr) main_thread_ = python_.reader().main_thread();
      note(main_id_, python_stack(main_thread_, now), {}, now);
    }
    return std::clamp<nanoseconds>(shortest_silence / 20, shortest_pause, std::chrono::milliseconds(100));
  }

  /// Adds the samples that could still have grown.
  void flush() {
    for (const auto& entry : std::exchange(open_, {})) log_.add_sample(entry.second.first);
  }

 private:
  /// Start-up has many stacks that never come again. They must leave room for those of the calls.
  static constexpr std::size_t most_frames = recording_tables::most_frames / 2;

  stack_id stack_of(calling_thread& thread, nanoseconds now) {
    if (facts_.runtime.is_there()) return python_stack(thread.python_state, now);
    const native_stack* last = thread.native.latest;
    return last != nullptr ? stack_since(*last, log_, most_frames).value_or(stack_id::none) : stack_id::none;
  }

  stack_id python_stack(const std::byte* thread, nanoseconds now) {
    const bool is_collecting = facts_.is_collecting_garbage;
    python_.read(thread);
    const stack_id stack = python_.add_to(stack_id::none);
    if (python_.awaits_workers()) sample_workers(now);
    return is_collecting && stack != stack_id::none ? log_.add_frame(stack, {frame_kind::garbage_collection})
                                                    : stack;
  }

  void sample_workers(nanoseconds now) {
    using namespace std::chrono_literals;
    if (now >= next_search_) {
      constexpr std::size_t most_workers = 4;
      const std::uint64_t count = find_workers(log_, most_frames, most_workers, workers_);
      log_.edit([count](recording& run) {
        run.program.loader_workers = std::max(run.program.loader_workers, count);
      });
      next_search_ = now + (workers_.empty() ? 250ms : 1000ms);
    }
    if (workers_.empty()) return;
    workers_.splice(workers_.end(), workers_, workers_.begin());
    const stack_id stack = workers_.front().read_within(log_.add_frame(stack_id::none, {frame_kind::worker}));
    log_.add_sample({{now, now}, stack, static_cast<std::uint32_t>(workers_.front().id)});
  }

  /// Samples of one stack between the same two calls become one.
  void note(std::uint32_t thread, stack_id stack, nanoseconds since, nanoseconds now) {
    if (const auto open = open_.find(thread); open != open_.end()) {
      stack_sample& last = open->second.first;
      if (last.stack == stack && open->second.second == since) return static_cast<void>(last.time.end = now);
      log_.add_sample(last);
      open_.erase(open);
    }
    if (stack != stack_id::none) open_[thread] = {{{now, now}, stack, thread}, since};
  }

  record_log& log_;
  call_stacks& calls_;
  python_facts& facts_ = python_facts::own();
  python_stacks python_{log_, python_reader(facts_.runtime, ::getpid()), most_frames};
  const std::uint32_t main_id_ = static_cast<std::uint32_t>(::getpid());
  const std::byte* main_thread_ = nullptr;
  /// Each thread's latest sample, and when it had left its last call.
  std::map<std::uint32_t, std::pair<stack_sample, nanoseconds>> open_;
  std::list<worker_process> workers_;
  nanoseconds next_search_{0};
};

GPUGUARD_DETAIL_END_INTERNAL
