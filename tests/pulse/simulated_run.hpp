#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/run_rules.hpp>

#include "explain/simulated_loop.hpp"
#include "pulse/followed_process.hpp"

namespace support {

/// A simulated loop under the pulse. It opens a window at the start, and whenever the pulse asks for one.
class simulated_run {
 public:
  simulated_loop loop;
  pulse::followed_process followed{0ns};
  std::vector<gpuguard::step_finding> news;
  std::vector<std::string> neighbours;
  int sm_clock_mhz = 1980;
  /// A real window has no samples of short gaps.
  bool do_windows_sample = true;
  int windows = 0;
  int new_loops = 0;

  simulated_run() { loop.run.framework = gpuguard::framework::pytorch; }

  /// A step of 10 ms or so, as PyTorch's stacks show it.
  void step(nanoseconds each = 300us) {
    loop.in("train.py:20 main", [&] { loop.load(200us); });
    loop.in("train.py:21 main", [&] { loop.model(each); });
    loop.in("train.py:22 main",
            [&] { loop.in("torch/optim/optimizer.py:1 wrapper", [&] { loop.update(); }); });
    loop.in("train.py:23 main", [&] { loop.read_value(); });
  }

  /// Forward passes of 5 ms each.
  void forward(int batches) {
    for (int i = 0; i < batches; ++i) {
      loop.launch("embed", 1us);
      loop.launch("nvjet_gemm", 500us, 10);
      loop.launch("gelu", 1us, 10);
      loop.read_value();
    }
  }

  /// The host computes for that long, within those frames.
  void stay(const std::vector<std::string>& frames, nanoseconds time, std::size_t from = 0) {
    from == frames.size() ? loop.think(time) : loop.in(frames[from], [&] { stay(frames, time, from + 1); });
  }

  /// It calls `body` with 0, 1 and so on, for that long.
  simulated_run& go_on(nanoseconds time, const std::function<void(int)>& body) {
    const nanoseconds end = loop.elapsed() + time;
    for (int i = 0; loop.elapsed() < end; ++i) {
      body(i);
      hand_over(false);
    }
    return *this;
  }

  simulated_run& train(nanoseconds time, nanoseconds each = 300us) {
    return go_on(time, [&](int) { step(each); });
  }

  gpuguard::recorded_run end() {
    hand_over(true);
    return followed.account();
  }

  [[nodiscard]] std::optional<gpuguard::step_finding> finding(const std::string& check) const {
    for (const auto& each : gpuguard::detail::judge_run(followed.account(), loop.run.framework)) {
      if (each.check == check) return each;
    }
    return std::nullopt;
  }

 private:
  struct event {
    nanoseconds start;
    gpuguard::stack_id stack;
    bool waits;
    gpuguard::text_id kernel;
  };

  void make_ticks() {
    gpuguard::recording& run = loop.run;
    std::map<std::uint32_t, gpuguard::text_id> kernels;
    for (; work_seen_ < run.work.size(); ++work_seen_)
      kernels[run.work[work_seen_].call] = run.work[work_seen_].name;
    std::vector<event> events;
    for (; calls_seen_ < run.calls.size(); ++calls_seen_) {
      const gpuguard::host_call& call = run.calls[calls_seen_];
      events.push_back(
          {call.time.start, call.stack, run.text(call.name) != "cudaLaunchKernel", kernels[call.id]});
    }
    for (; samples_seen_ < run.samples.size(); ++samples_seen_) {
      const gpuguard::stack_sample& each = run.samples[samples_seen_];
      events.push_back({each.time.start - each.time.length() / 7, each.stack, false, {}});
    }
    std::sort(events.begin(), events.end(), [](const event& a, const event& b) { return a.start < b.start; });
    events.push_back({loop.elapsed(), {}, false, {}});
    for (const event& each : events) {
      for (; ticked_ + pulse::tick_length <= each.start; launches_.clear()) {
        for (const auto& [kernel, count] : launches_) part_.launches.push_back({kernel, count});
        part_.ticks.push_back(
            {ticked_ += pulse::tick_length, now_.stack, static_cast<std::uint32_t>(launches_.size()),
             now_.waits ? pulse::host_state::waiting : pulse::host_state::running, false, is_recording_});
      }
      now_ = &each == &events.back() ? now_ : each;
      if (each.kernel != gpuguard::text_id::none) ++launches_[each.kernel];
    }
  }

  void hand_over(bool is_last) {
    gpuguard::recording& run = loop.run;
    make_ticks();
    if (!is_recording_) {
      run.work.clear();
      run.calls.clear();
      run.samples.clear();
      work_seen_ = calls_seen_ = samples_seen_ = 0;
    }
    if (part_.ticks.size() < 25 && !is_last) return;
    part_.texts.assign(run.texts.begin() + texts_sent_, run.texts.end());
    part_.frames.assign(run.frames.begin() + frames_sent_, run.frames.end());
    texts_sent_ += static_cast<std::ptrdiff_t>(part_.texts.size());
    frames_sent_ += static_cast<std::ptrdiff_t>(part_.frames.size());
    part_.neighbours = neighbours;
    part_.is_last = is_last;
    followed.add(std::exchange(part_, {}));
    if (is_recording_ && !run.work.empty() &&
        (is_last || loop.elapsed() - run.work.front().time.start > 2s)) {
      const auto middle =
          std::chrono::duration_cast<std::chrono::milliseconds>(run.work[run.work.size() / 2].time.start);
      run.gpus[0].samples = {{middle, 0, 50, sm_clock_mhz, 100}};
      if (!do_windows_sample) run.samples.clear();
      new_loops += followed.take_window(run) ? 1 : 0;
      is_recording_ = false;
      ++windows;
    } else if (followed.wants_window()) {
      is_recording_ = true;
    }
    for (gpuguard::step_finding& each : followed.take_news()) news.push_back(std::move(each));
  }

  bool is_recording_ = true;
  pulse::part part_;
  event now_{};
  nanoseconds ticked_{0};
  std::map<gpuguard::text_id, std::uint32_t> launches_;
  std::size_t work_seen_ = 0;
  std::size_t calls_seen_ = 0;
  std::size_t samples_seen_ = 0;
  std::ptrdiff_t texts_sent_ = 1;
  std::ptrdiff_t frames_sent_ = 0;
};

}  // namespace support
