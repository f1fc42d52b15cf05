#include "pulse/followed_process.hpp"

#include <algorithm>
#include <utility>

#include <gpuguard/detail/explain/kernel_kinds.hpp>
#include <gpuguard/detail/explain/run_rules.hpp>

namespace pulse {

using namespace std::chrono_literals;
using namespace gpuguard::detail;

const followed_process::kernel_facts& followed_process::facts_of(gpuguard::text_id kernel) {
  kernels_.resize(std::max(kernels_.size(), static_cast<std::size_t>(kernel) + 1));
  std::optional<kernel_facts>& known = kernels_[static_cast<std::size_t>(kernel)];
  if (known) return *known;
  const kernel_traits traits = traits_of_kernel(labels_.text(kernel));
  const bool is_product = is_matrix(traits.kind);
  return known.emplace(kernel_facts{is_product, is_product && traits.type == gpuguard::arithmetic::half,
                                    counter_.place_of(labels_.text(kernel))});
}

void followed_process::add(const part& next) {
  labels_.add(next);
  auto launches = next.launches.begin();
  for (const tick& each : next.ticks) {
    held_moment own{{each}, {launches, launches + each.kernels}};
    launches += each.kernels;
    own.what.at = std::max(each.at + std::min(next.began - run_began_, 0ns), now_);
    own.what.length = own.what.at - std::exchange(now_, own.what.at);
    last_stack_ = each.stack;
    if (own.what.was_suspended()) own.what.stack = gpuguard::stack_id::none;
    for (const launch_count& kernel : own.launches) {
      own.what.launches += kernel.count;
      own.what.products += facts_of(kernel.kernel).is_product ? kernel.count : 0;
      own.what.half_products += facts_of(kernel.kernel).is_half ? kernel.count : 0;
    }
    has_launched_ = has_launched_ || own.what.launches > 0;
    if (!std::exchange(is_in_window_, each.is_recorded) && each.is_recorded) window_began_ = now_;
    held_.push_back(std::move(own));
    // That is ten minutes.
    constexpr std::size_t most_held = 30'000;
    if (beat_.kernels.empty() && held_.size() <= most_held) continue;
    count(held_.front());
    held_.pop_front();
  }
  latest_ = {next.process,   std::max(next.began, run_began_), {}, {}, {}, {}, {}, {}, next.gpus,
             next.neighbours};
  framework_ = std::max(framework_, next.framework);
  has_ended_ = next.is_last;
  if (!slowdown_ || slowdown_->until > 0ns || !books_.pace.is_as_usual()) return;
  slowdown_->until = now_;
  is_slowdown_news_ = true;
}

void followed_process::count(const held_moment& next) {
  // Such a beat has nothing that validation lacks, so its name must tell.
  const bool is_validation = !beat_.is_of_training && !beat_.is_named_validation &&
                             labels_[next.what.stack].activity == gpuguard::run_activity::validation;
  for (const launch_count& each : next.launches)
    counter_.add(facts_of(each.kernel).place, is_validation ? 0 : each.count);
  const std::uint64_t steps = counter_.take_steps();
  books_.add(next.what, steps);
  if (steps > 0 && !hooks_) hooks_.emplace();
  if (hooks_) hooks_->add(labels_[next.what.stack]);
}

void followed_process::note_end(nanoseconds when, bool is_exact) {
  if (has_ended_) return;
  part last = latest_;
  last.is_last = true;
  last.ticks = {{is_exact ? when - latest_.began : std::min<nanoseconds>(when - latest_.began, now_ + 1s),
                 last_stack_}};
  add(last);
}

/// After one has been told, the next must be half as slow again.
std::optional<gpuguard::pace_change> followed_process::untold_change() const {
  const std::optional<gpuguard::pace_change> change = books_.pace.slowdown();
  const bool is_told =
      change && slowdown_ && slowdown_->until == 0ns && 2 * change->after < 3 * slowdown_->change.after;
  return is_told ? std::nullopt : change;
}

bool followed_process::wants_window() {
  if (awaits_window_ || has_ended_ || is_in_window_ || now_ < next_window_ || beat_.kernels.empty())
    return false;
  suspected_ = untold_change();
  const bool has_other_work = books_.unknown_work() > std::max<nanoseconds>(2 * patience_, 20 * step());
  return awaits_window_ = suspected_ || has_other_work;
}

/// Steps that are known need only be timed, while others must first be found.
nanoseconds followed_process::longest_window() const {
  const bool are_known = step() > 0ns && books_.time_since_step() < 2s + 3 * step();
  return std::max<nanoseconds>(are_known ? 3s : 12s, std::min<nanoseconds>(12 * step(), 5 * step() + 30s));
}

void followed_process::adopt(const window_steps& steps) {
  beat_ = steps.beat;
  counter_ = step_counter(beat_);
  kernels_.clear();
  hooks_.reset();
  books_.set_beat(beat_);
  first_ = steps.growth ? steps.growth->first : steps.profile;
  first_.neighbours = latest_.neighbours;
  books_.pace.limit_usual(first_.step - (steps.growth ? std::min(steps.own_cost, first_.step / 3) : 0ns));
  for (; !held_.empty(); held_.pop_front()) count(held_.front());
  // The window's own verdict tells of this one.
  if (!steps.growth || !judge_slowdown(*steps.growth, {})) return;
  slowdown_ = steps.growth;
  slowdown_->change.since += window_began_;
}

void followed_process::judge_change(const window_steps& steps) {
  const std::optional<gpuguard::pace_change> change = suspected_ ? suspected_ : untold_change();
  if (!change) return;
  gpuguard::recorded_slowdown found{*change, {}, first_, steps.profile};
  found.later.neighbours = latest_.neighbours;
  if (hooks_) hooks_->put_into(found, labels_);
  if (slowdown_ && slowdown_->until == 0ns) {
    found.change.since = slowdown_->change.since;
    found.change.is_gradual = true;
  }
  is_refuted_ = !judge_slowdown(found, now_ - found.change.since);
  if (is_refuted_) return;
  slowdown_ = std::move(found);
  is_slowdown_news_ = true;
}

bool followed_process::take_window(const gpuguard::recording& window) {
  const std::optional<window_steps> steps = read_steps(window, beat_);
  is_in_window_ = false;
  if (!window.work.empty()) framework_ = window.framework;
  const bool is_first = beat_.kernels.empty();
  // Work without updates may be a long validation, after which the known steps come back.
  const bool is_new_loop =
      steps && !steps->are_as_known && !steps->beat.kernels.empty() &&
      (is_first || (steps->are_whole && steps->beat.is_of_training >= beat_.is_of_training));
  if (is_new_loop) adopt(*steps);
  if (steps && steps->are_as_known) judge_change(*steps);
  if (steps && (is_new_loop || steps->are_as_known)) {
    const gpuguard::step_profile& mean = steps->profile;
    last_window_ = {mean.gpu, std::max(idle_of(mean) - steps->own_cost, 0ns), mean.communication,
                    mean.sm_clock_mhz, steps->warning};
  }
  // Whatever keeps asking for windows must not make the job pay for ever.
  if (std::exchange(awaits_window_, false)) {
    next_window_ = now_ + patience_;
    patience_ = std::min<nanoseconds>(2 * patience_, 1h);
  }
  suspected_.reset();
  return is_new_loop && !is_first;
}

nanoseconds followed_process::step() const {
  if (books_.latest_step() > 0ns || !last_window_) return books_.latest_step();
  return last_window_->gpu + last_window_->idle + last_window_->communication;
}

accountant followed_process::settled() const {
  accountant books = books_;
  for (const held_moment& each : held_) books.add(each.what, 0);
  books.finish();
  return books;
}

gpuguard::recorded_run followed_process::account_of(const accountant& books) const {
  gpuguard::recorded_run run = books.account();
  run.has_ended = has_ended_;
  run.slowdown = slowdown_;
  // It may have gone on growing since its window.
  if (const auto latest = books.pace.slowdown(); latest && slowdown_ && slowdown_->until == 0ns)
    run.slowdown->change.after = std::max(slowdown_->change.after, latest->after);
  // With no window to bear it out, it must be beyond what a shared host varies by.
  const std::optional<gpuguard::pace_change> change =
      has_ended_ && !slowdown_ && !is_refuted_ ? untold_change() : std::nullopt;
  if (change && share_of(change->after, change->before) >= 1.6) run.slowdown = {*change};
  return run;
}

std::vector<gpuguard::step_finding> followed_process::take_news() {
  std::vector<gpuguard::step_finding> news;
  if (std::exchange(is_slowdown_news_, false)) {
    if (auto found = judge_slowdown(*slowdown_, now_ - slowdown_->change.since))
      news.push_back(std::move(*found));
  }
  if (now_ < next_look_at_pauses_ || has_ended_) return news;
  const gpuguard::recorded_run run = books_.account();
  // A run that has mostly been starting up has shown too little of itself.
  const bool is_young = run.wall - time_in(run, gpuguard::run_activity::start_up) < 1min;
  std::optional<gpuguard::step_finding> pauses = is_young ? std::nullopt : judge_pauses(run, framework_);
  next_look_at_pauses_ = pauses ? nanoseconds::max() : now_ + 10s;
  if (pauses) news.push_back(std::move(*pauses));
  return news;
}

saved_pulse followed_process::summary(nanoseconds now) const {
  // A process that is suspended sends nothing.
  const nanoseconds silence = has_ended_ ? 0ns : std::max<nanoseconds>(now - latest_.began - now_ - 1s, 0ns);
  const accountant books = settled();
  const gpuguard::recorded_run run = account_of(books);
  saved_pulse saved;
  saved.process = latest_.process;
  saved.written = hangs::wall_clock_now();
  saved.began = saved.written - std::chrono::duration_cast<std::chrono::milliseconds>(now_ + silence);
  saved.has_ended = has_ended_;
  saved.steps = run.steps;
  saved.step = step();
  saved.since_step = books.time_since_step() + silence;
  // No window has said yet whether these are steps.
  const bool is_undecided = beat_.kernels.empty() && books.last_activity() == gpuguard::run_activity::other;
  saved.activity =
      is_undecided ? (is_in_window_ ? "recording" : "working") : names_of(books.last_activity()).key;
  saved.place = labels_.line(labels_[last_stack_].line).second;
  for (const activity_names& each : run_activities) saved.account.push_back(time_in(run, each.activity));
  saved.gpus = latest_.gpus;
  saved.window = last_window_;
  for (const gpuguard::step_finding& each : judge_run(run, framework_)) {
    if (each.status == gpuguard::status::warn) saved.warnings.push_back({each.check, each.summary, each.fix});
  }
  return saved;
}

}  // namespace pulse
