#include "cli/pulse_reporter.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include <gpuguard/detail/explain/explanation_format.hpp>

#include "common/messages.hpp"
#include "common/processes.hpp"
#include "pulse/job_view.hpp"

namespace command {

using namespace std::chrono_literals;
using namespace gpuguard::detail;

void pulse_reporter::begin(int process_id, int first_part) {
  process& own = processes_[process_id];
  if (own.has_parts) {
    own.pulse->note_end(clock::now().time_since_epoch(), false);
    tell_account(own);
  }
  own = {};
  own.pulse = std::make_unique<pulse::followed_process>(options_.began.time_since_epoch());
  own.next_part = first_part;
}

void pulse_reporter::collect_parts(int process_id, process& own, std::vector<std::string>& dealt_with) {
  for (;; ++own.next_part) {
    const std::string path = common::path_in_run(directory_, process_id, own.next_part, common::pulse_suffix);
    if (::access(path.c_str(), F_OK) != 0) return;
    dealt_with.push_back(path);
    own.pulse->add(pulse::load_part(path));
    own.has_parts = true;
    const hangs::process_identity& identity = own.pulse->identity();
    if (!identity.rank) continue;
    int& lowest = lowest_ranks_.try_emplace(identity.job, *identity.rank).first->second;
    lowest = std::min(lowest, *identity.rank);
  }
}

void pulse_reporter::collect(std::vector<std::string>& dealt_with, bool has_command_ended) {
  for (auto each = processes_.begin(); each != processes_.end();) {
    const int id = each->first;
    process& own = each->second;
    // The look comes first, so that the last part of a process that has gone is not missed.
    const bool has_gone = common::is_gone(id);
    own.was_seen_alive = own.was_seen_alive || !has_gone;
    try {
      collect_parts(id, own, dealt_with);
    } catch (const std::exception& failure) {
      common::say(cat("no longer following process ", id, ": ", failure.what()));
      each = processes_.erase(each);
      continue;
    }
    // One in another namespace of process ids always seems gone.
    const bool has_ended = has_gone && (own.was_seen_alive || has_command_ended);
    if (has_ended && own.has_parts) own.pulse->note_end(clock::now().time_since_epoch(), own.was_seen_alive);
    each = has_ended && !own.has_parts ? processes_.erase(each) : std::next(each);
  }
}

void pulse_reporter::open_window(int process_id) const {
  write_whole(common::path_in_run(directory_, process_id, 0, common::look_suffix), O_CREAT, "");
}

bool pulse_reporter::take_window(int process_id, const gpuguard::recording& window) {
  const auto found = processes_.find(process_id);
  if (found == processes_.end()) return false;
  process& own = found->second;
  const bool is_new_loop = own.pulse->take_window(window);
  if (own.asked_at) answer(process_id, window);
  own.next_post = {};
  return is_new_loop;
}

bool pulse_reporter::is_answer_due(int process_id) const {
  const auto own = processes_.find(process_id);
  return own != processes_.end() && own->second.asked_at &&
         clock::now() - *own->second.asked_at > longest_window(process_id);
}

void pulse_reporter::answer(int process_id, gpuguard::recording window) {
  process& own = processes_.at(process_id);
  own.asked_at.reset();
  window.whole_run = own.pulse->account();
  board_->answer(process_id, to_json(window));
}

std::chrono::nanoseconds pulse_reporter::longest_window(int process_id) const {
  const auto own = processes_.find(process_id);
  return own != processes_.end() ? own->second.pulse->longest_window() : 0s;
}

bool pulse_reporter::has_ended_in_window(int process_id) const {
  const auto own = processes_.find(process_id);
  return own != processes_.end() && own->second.pulse->is_in_window();
}

void pulse_reporter::add_to_files(int process_id) {
  const auto own = processes_.find(process_id);
  if (own != processes_.end() && own->second.has_parts && files_.is_any_wanted())
    files_.take_account(process_id, own->second.pulse->account());
}

void pulse_reporter::take_requests() {
  for (const int id : board_ ? board_->take_requests() : std::set<int>()) {
    const auto own = processes_.find(id);
    if (own == processes_.end()) continue;
    own->second.asked_at = clock::now();
    open_window(id);
  }
  for (auto& [id, own] : processes_) {
    if (!own.asked_at || clock::now() - *own.asked_at < 15s + longest_window(id)) continue;
    gpuguard::recording nothing;
    nothing.problem = "the job has shown no steps since it was asked";
    answer(id, std::move(nothing));
  }
}

std::string pulse_reporter::text_of(process& own, const gpuguard::step_finding& each) {
  const std::string text = step_finding_text(each, {wants_colour(stderr), options_.verbose});
  const int id = own.pulse->identity().id;
  const bool is_new = own.told.insert(each.check == pauses_check ? each.fix : each.summary).second;
  const bool is_first =
      fixes_told_.try_emplace(cat(each.check, each.source, each.fix), id).first->second == id;
  return is_new && is_first ? text : text.substr(0, text.find('\n') + 1);
}

bool pulse_reporter::speaks_for_its_ranks(const process& own) const {
  const hangs::process_identity& identity = own.pulse->identity();
  return options_.verbose || !identity.rank || identity.rank == lowest_ranks_.at(identity.job);
}

bool pulse_reporter::tell_news(process& own) {
  const std::vector<gpuguard::step_finding> news = own.pulse->take_news();
  std::string text;
  for (const gpuguard::step_finding& each : news) {
    const bool is_of_all_ranks = each.check == pauses_check || contains(each.summary, waits_for_another_rank);
    if (!is_of_all_ranks || speaks_for_its_ranks(own)) text += text_of(own, each);
  }
  if (!text.empty())
    std::fputs(cat("gpuguard: ", printable(pulse::name_of(own.pulse->identity())), "\n", text).c_str(),
               stderr);
  return !news.empty();
}

void pulse_reporter::tell_account(process& own) {
  if (std::exchange(own.has_told_account, true) || !own.pulse->has_launched() || !speaks_for_its_ranks(own))
    return;
  const gpuguard::recorded_run run = own.pulse->account();
  std::string text = cat("gpuguard: the whole run of ", printable(pulse::name_of(own.pulse->identity())), " ",
                         run_text(run), "\n", run_table(run, options_.verbose));
  for (const gpuguard::step_finding& each : judge_run(run, own.pulse->framework()))
    text += text_of(own, each);
  std::fputs(text.c_str(), stderr);
}

void pulse_reporter::post(process& own) {
  if (!board_) board_.emplace(options_.state, options_.prometheus);
  board_->post(own.pulse->summary(clock::now().time_since_epoch()));
  own.next_post = clock::now() + 1s;
}

bool pulse_reporter::report(const std::function<bool(int)>& is_awaited) {
  take_requests();
  bool have_files_news = false;
  bool has_any_ended = false;
  for (auto each = processes_.begin(); each != processes_.end();) {
    auto& [id, own] = *each;
    const bool has_ended = own.pulse->has_ended();
    if (!own.has_parts || (has_ended && is_awaited(id))) {
      ++each;
      continue;
    }
    if (own.pulse->wants_window()) open_window(id);
    if (tell_news(own) || has_ended || clock::now() >= own.next_files) {
      add_to_files(id);
      have_files_news = true;
      // A file holds a whole window, so writing it again is not cheap.
      own.next_files =
          clock::now() + std::clamp<clock::duration>((clock::now() - options_.began) / 10, 1min, 10min);
    }
    if (has_ended || clock::now() >= own.next_post) post(own);
    // An account that was given for a signal that the job has survived is given again.
    if (has_ended && own.has_told_account && clock::now() - own.told_at > 30s) own.has_told_account = false;
    if (has_ended) tell_account(own);
    has_any_ended = has_any_ended || has_ended;
    each = has_ended ? processes_.erase(each) : std::next(each);
  }
  if (has_any_ended) board_->flush();
  return have_files_news;
}

void pulse_reporter::report_so_far() {
  for (auto& [id, own] : processes_) {
    if (!own.has_parts) continue;
    add_to_files(id);
    own.has_told_account = false;
    own.told_at = clock::now();
    tell_account(own);
  }
}

}  // namespace command
