#include "cli/hang_reporter.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <set>
#include <thread>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/check_table.hpp>

#include "common/input.hpp"
#include "common/messages.hpp"
#include "common/processes.hpp"
#include "hangs/job_rule.hpp"
#include "hangs/state_file.hpp"
#include "hangs/state_folder.hpp"

namespace command {
namespace {

using gpuguard::detail::stall;

/// It runs work in the shared folder, whose disk may be the very thing that hangs. Unlike std::async's, this
/// future can be dropped.
template <class Work>
auto in_background(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

bool is_hung(const hangs::observed_state& state, const gpuguard::finding& result) {
  return state.life == hangs::life::running && !state.exit_status &&
         result.status == gpuguard::status::fail && state.progress.is_examined;
}

void save_endings(const std::vector<hangs::observed_state>& states, const std::string& folder,
                  bool keeps_good_ones) {
  for (const hangs::observed_state& state : states) {
    if (state.life != hangs::life::gone) continue;
    hangs::state_file file(folder, state.process);
    if (keeps_good_ones || state.exit_status != 0 || state.progress.fault) {
      file.write(state);
    } else {
      std::remove(file.path().c_str());
    }
  }
}

}  // namespace

void hang_reporter::report_news() noexcept {
  constexpr std::chrono::milliseconds pause{100};
  // While ranks wait, each look reads the states of the whole job.
  if (has_killed_ || clock::now() - looked_ < (hung_since_ ? 5 * pause : pause)) return;
  looked_ = clock::now();
  common::telling_failure([this] { report(hangs::read_state_folder(directory_).states, false); });
}

void hang_reporter::report_end(std::optional<int> wait_status) noexcept {
  common::telling_failure([&] {
    states own = hangs::read_state_folder(directory_).states;
    for (hangs::observed_state& state : own) {
      if (!wait_status || state.life != hangs::life::gone || state.exit_status) continue;
      const bool is_command = state.process.id == command_;
      if (is_command && WIFSIGNALED(*wait_status)) state.signal = WTERMSIG(*wait_status);
      // It left through _exit, or its parent saw nothing wrong in its end.
      if (WIFEXITED(*wait_status) && !has_killed_ && (is_command || WEXITSTATUS(*wait_status) == 0))
        state.exit_status = WEXITSTATUS(*wait_status);
    }
    const bool keeps_good_ones = has_killed_ || options_.state != hangs::default_state_folder();
    in_background([own, folder = options_.state, keeps_good_ones] {
      save_endings(own, folder, keeps_good_ones);
    }).wait_for(std::chrono::seconds(5));
    if (!has_killed_) report(own, wait_status.value_or(0) != 0);
  });
}

/// The ranks of other hosts are in the shared folder, which is read only when they matter.
hang_reporter::states hang_reporter::with_other_ranks(const states& own) {
  states all = own;
  const auto waits = std::find_if(own.begin(), own.end(), [](const auto& state) {
    return stall_of(state.progress) == stall::collective ||
           (state.process.ranks > 1 && stall_of(state.progress) == stall::idle);
  });
  if (waits != own.end()) {
    if (!reading_.valid())
      reading_ = in_background([folder = options_.state] { return hangs::read_state_folder(folder).states; });
    if (reading_.wait_for(std::chrono::milliseconds(300)) == std::future_status::ready) {
      try {
        shared_ = reading_.get();
      } catch (const common::input_error&) {
        shared_.clear();
      }
    }
    for (const hangs::observed_state& other : shared_) {
      const auto is_it = [&other](const auto& state) {
        return state.process.machine == other.process.machine && state.process.id == other.process.id;
      };
      if (other.process.job == waits->process.job && std::none_of(own.begin(), own.end(), is_it))
        all.push_back(other);
    }
  }
  return all;
}

std::vector<gpuguard::finding> hang_reporter::judge_first(std::size_t count, const states& all) {
  std::vector<gpuguard::finding> findings = judge_processes(all);
  findings.resize(count);
  const gpuguard::detail::operator_switches switches{};
  for (gpuguard::finding& each : findings) switches.apply(each, false);
  return findings;
}

hang_reporter::told hang_reporter::to_tell(const hangs::observed_state& state,
                                           const gpuguard::finding& result, bool has_command_failed,
                                           told before) {
  if (before == told::death || (result.status == gpuguard::status::skipped && state.progress.has_launched))
    return before;
  // A program that exits says why itself. Whether another has died or only left through _exit shows at the
  // command's end.
  if (state.progress.fault || (has_vanished(state) && has_command_failed)) return told::death;
  if (state.exit_status && !state.progress.is_examined && before >= told::warning) return told::nothing;
  if (state.life != hangs::life::running || state.exit_status) return before;
  if (!state.not_watched.empty()) return told::unwatched;
  if (result.status == gpuguard::status::warn) return std::max(before, told::warning);
  return result.status == gpuguard::status::fail ? told::stall : told::nothing;
}

void hang_reporter::report(const states& own, bool has_command_failed) {
  states all = with_other_ranks(own);
  const std::vector<gpuguard::finding> findings = judge_first(own.size(), all);
  std::vector<std::size_t> news;
  bool is_any_hung = false;
  for (std::size_t i = 0; i < own.size(); ++i) {
    is_any_hung = is_any_hung || is_hung(own[i], findings[i]);
    told& before = told_[{own[i].process.id, own[i].process.start}];
    const told now = to_tell(own[i], findings[i], has_command_failed, before);
    if (std::exchange(before, now) == now) continue;
    if (now == told::unwatched)
      common::say(findings[i].subject + " is not being watched for hangs: " + own[i].not_watched);
    if (now == told::nothing) common::say(findings[i].subject + " is making progress again");
    if (now >= told::warning) news.push_back(i);
  }
  if (options_.kill && is_any_hung) look_for_unwatched(own, all);
  if (!news.empty()) print(own, std::move(all), news);

  if (!is_any_hung) hung_since_.reset();
  if (is_any_hung && !hung_since_) hung_since_ = clock::now();
  // The other ranks get time to save where they are.
  constexpr std::chrono::seconds delay{2};
  if (!options_.kill || !hung_since_ || clock::now() - *hung_since_ < delay) return;
  // The others may have been waiting for it, and need time to go on.
  if (!has_unwatched_ && (!last_unwatched_ || clock::now() - *last_unwatched_ >= options_.hang_after))
    kill_job(own);
}

void hang_reporter::look_for_unwatched(const states& own, const states& all) {
  const std::optional<int> process = unwatched_process(own, all);
  // One that was there at the last look may have ended only a moment ago.
  if (std::exchange(has_unwatched_, process.has_value()) || process) last_unwatched_ = clock::now();
  if (process) {
    common::say_once(gpuguard::detail::cat("not ending the job: process ", *process,
                                           " is not being watched, and may be making progress"));
  }
}

std::optional<int> hang_reporter::unwatched_process(const states& own, const states& all) const {
  std::vector<int> watched;
  for (const hangs::observed_state& state : all) {
    if (is_alive(state) && !state.not_watched.empty()) return state.process.id;
  }
  for (const hangs::observed_state& state : own) {
    if (is_alive(state)) watched.push_back(state.process.id);
  }
  for (const int id : common::with_descendants(processes_of_job(own))) {
    if (!gpuguard::detail::holds(watched, id) && common::has_own_cuda_context(id)) return id;
  }
  return std::nullopt;
}

std::vector<int> hang_reporter::processes_of_job(const states& own) const {
  std::vector<int> roots{command_};
  // Their parent may have gone.
  for (const hangs::observed_state& state : own) {
    if (is_alive(state)) roots.push_back(state.process.id);
  }
  return roots;
}

void hang_reporter::print(states own, states all, const std::vector<std::size_t>& news) {
  hangs::name_sources(own);
  std::copy(own.begin(), own.end(), all.begin());
  const std::vector<gpuguard::finding> findings = judge_first(own.size(), all);
  states new_states;
  std::vector<gpuguard::finding> new_findings;
  for (const std::size_t i : news) {
    new_states.push_back(own[i]);
    new_findings.push_back(findings[i]);
  }
  gpuguard::report result = as_report(new_states, new_findings);
  std::set<std::string> hosts;
  for (const hangs::observed_state& each : all) hosts.insert(each.process.host);
  if (result.job) result.job->hosts = static_cast<int>(hosts.size());
  if (result.findings.front().status <= gpuguard::status::warn) print_report(result, stderr, true);
}

void hang_reporter::kill_job(const states& own) {
  has_killed_ = true;
  const std::ofstream mark(directory_ + killed_mark);
  common::say("ending the job, as --kill asks; `gpuguard status " + options_.state + "` shows where it was");
  common::end_with_descendants(processes_of_job(own));
}

}  // namespace command
