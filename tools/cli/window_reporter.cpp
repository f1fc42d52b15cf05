#include "cli/window_reporter.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include <gpuguard/explain.hpp>
#include <gpuguard/files.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/explanation_format.hpp>
#include <gpuguard/detail/explain/utilisation.hpp>
#include <gpuguard/detail/files/python_packages.hpp>

#include "common/messages.hpp"
#include "common/processes.hpp"
#include "hangs/state_folder.hpp"
#include "io/python_inputs.hpp"
#include "io/snapshot_reader.hpp"
#include "report/source_text.hpp"

namespace command {
namespace {

using namespace gpuguard::detail;
using common::is_gone;

std::string no_room_text(const std::string& directory, int code) {
  return cat("a recording was lost: ", write_failure_text("in " + directory_of(directory), code),
             code == EFBIG ? "; raise that limit" : "; set TMPDIR to a folder with room");
}

/// Under a tenth of the step, no choice of algorithm could gain enough for a warning.
bool is_much_in_convolutions(const gpuguard::explanation& why) {
  return stdx::any_of(why.kinds, [&why](const gpuguard::named_total& each) {
    return each.name == convolutions_name && 10 * each.gpu_time >= why.budget.total();
  });
}

/// It is the same for one fault in several processes.
std::string key_of(const gpuguard::step_finding& each) {
  return cat(each.check, " ", each.source, " ", each.fix);
}

}  // namespace

void window_reporter::collect() {
  std::set<std::filesystem::path> paths;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(directory_, ignored))
    paths.insert(entry.path());
  for (const std::filesystem::path& path : paths) {
    if (!holds(dealt_with_, path.string())) common::telling_failure([&] { collect_file(path); });
  }
  for (const auto& entry : processes_) {
    common::telling_failure([&] { collect_memory(entry.first); });
    common::telling_failure([&] { collect_parts(entry.first); });
  }
  pulses_.collect(dealt_with_, has_command_ended_);
  if (files_.is_any_wanted()) note_lifetimes();
}

void window_reporter::note_lifetimes() {
  for (auto& [id, own] : processes_) {
    if (!own.has_ended) own.last_seen = clock::now();
    own.has_ended = own.has_ended || is_gone(id);
    files_.note_lifetime(id, own.last_seen - own.began);
  }
}

void window_reporter::collect_file(const std::filesystem::path& path) {
  const std::string suffix = path.extension();
  const std::vector<std::string> numbers = split(path.stem().string(), "-");
  const std::optional<int> id = numbers.size() == 2 ? parse_integer<int>(numbers[0]) : std::nullopt;
  if (!id || !is_any_of(suffix, {common::started_suffix, common::rank_suffix, common::failure_suffix,
                                 common::snapshot_suffix}))
    return;
  const int number = parse_integer<int>(numbers[1]).value_or(0);
  process& own = processes_[*id];
  dealt_with_.push_back(path);
  if (suffix == common::started_suffix) {
    // The process may have become another program, or its id may have passed to another process.
    collect_parts(*id);
    if (own.window) take_partial(*id, true);
    own.window.reset();
    own.memory.reset();
    own.warned_of.clear();
    own.next_part = own.next_memory = number;
    pulses_.collect(dealt_with_, false);
    pulses_.begin(*id, number);
    own.was_seen_alive = false;
  } else if (suffix == common::rank_suffix) {
    own.is_rank = true;
    files_.set_aside_earlier_results(number);
  } else if (suffix == common::failure_suffix) {
    has_reported_ = true;
    common::say_once(no_room_text(directory_, number));
  } else if (suffix == common::snapshot_suffix) {
    own.snapshot = io::load_snapshot(path);
  }
}

/// A listing of the directory might show a part without the one before it.
void window_reporter::collect_parts(int process_id) {
  process& own = processes_[process_id];
  while (true) {
    std::string path = common::path_in_run(directory_, process_id, own.next_part, common::part_suffix);
    const bool is_last = ::access(path.c_str(), F_OK) != 0;
    if (is_last) path = common::path_in_run(directory_, process_id, own.next_part, common::last_part_suffix);
    if (is_last && ::access(path.c_str(), F_OK) != 0) return;
    if (!own.window) {
      own.window = std::make_unique<open_window>();
      own.first_part = own.next_part;
      own.opened = clock::now();
      own.has_reported_partial = own.has_enough = false;
      const std::string mark =
          common::path_in_run(directory_, process_id, own.first_part, common::asked_suffix);
      own.is_asked = ::unlink(mark.c_str()) == 0;
    }
    ++own.next_part;
    own.part_came = clock::now();
    own.is_partial_in_files = false;
    dealt_with_.push_back(path);
    own.window->add_part(path);
    if (is_last) take_recording(process_id, std::exchange(own.window, nullptr)->so_far(), true);
  }
}

void window_reporter::collect_memory(int process_id) {
  process& own = processes_[process_id];
  // The look comes first, so that the last file of a process that has gone is not missed.
  const bool has_gone = own.memory && is_gone(process_id);
  own.was_seen_alive = own.was_seen_alive || (own.memory && !has_gone);
  std::string latest;
  for (;; ++own.next_memory) {
    const std::string path =
        common::path_in_run(directory_, process_id, own.next_memory, common::memory_suffix);
    if (::access(path.c_str(), F_OK) != 0) break;
    dealt_with_.push_back(latest = path);
  }
  if (!latest.empty() && !own.memory) own.memory = std::make_unique<process_memory>();
  if (!latest.empty()) own.memory->load(latest);
  // One in another namespace of process ids always seems gone.
  if (own.memory && (has_command_ended_ ? is_gone(process_id) : has_gone && own.was_seen_alive))
    own.memory->note_end();
}

void window_reporter::end_full_windows() {
  for (auto& [id, own] : processes_) {
    if (own.window && !own.is_asked && pulses_.is_answer_due(id)) pulses_.answer(id, own.window->so_far());
    if (!own.window || own.has_enough || (options_.times.length.count() > 0 && !own.is_asked)) continue;
    const bool is_overdue = own.is_asked && clock::now() - own.opened > pulses_.longest_window(id);
    if (!is_overdue && !own.window->has_seen_enough()) continue;
    own.has_enough = true;
    write_whole(common::path_in_run(directory_, id, own.first_part, common::enough_suffix), O_CREAT, "");
  }
}

void window_reporter::take_recording(int process_id, gpuguard::recording run, bool is_reported) {
  const bool is_asked = processes_[process_id].is_asked;
  if (is_reported) {
    // The window is judged against the pulse up to its end.
    pulses_.collect(dealt_with_, has_command_ended_);
    if (!pulses_.take_window(process_id, run) && is_asked) return;
  }
  if (!is_reported && is_asked) return;
  if (run.work.empty()) {
    if (!is_reported) return;
    // Without a problem it is a launcher, or a parent that only counted the GPUs.
    has_seen_empty_window_ = true;
    has_reported_ = has_reported_ || !run.problem.empty();
    if (!run.problem.empty()) common::say_once("not recording: " + run.problem);
    return;
  }
  collect_memory(process_id);
  process_memory* const memory = processes_[process_id].memory.get();
  if (memory != nullptr) add_memory(run, memory->alone());
  // The files are for the windows of the user's schedule.
  if (!is_asked) files_.take(process_id, run);
  pulses_.add_to_files(process_id);
  note_lifetimes();
  if (!is_reported) return;
  if (window_.count(process_id) == 1) report_window();
  if (window_.empty()) first_arrival_ = clock::now();
  window_[process_id] = std::move(run);
}

void window_reporter::take_partial(int process_id, bool is_last) {
  process& own = processes_[process_id];
  own.is_partial_in_files = true;
  const bool is_reported = is_last && !std::exchange(own.has_reported_partial, true);
  common::telling_failure([&] {
    gpuguard::recording run = own.window->so_far();
    run.problem =
        "the process ended without handing it over, as by a signal, so its last moments are missing";
    take_recording(process_id, std::move(run), is_reported);
  });
}

/// Whoever kills the job may kill this process with it, and then the files are all that is left.
void window_reporter::write_partials() {
  const clock::time_point began = clock::now();
  if (!files_.is_any_wanted() || began < next_partial_write_) return;
  bool has_news = false;
  for (const auto& [id, own] : processes_) {
    // The later a name is taken, the likelier it is that the job has shown that it wants it.
    if (!own.window || own.has_enough || own.is_asked || own.is_partial_in_files ||
        began - own.began < std::chrono::milliseconds(1500))
      continue;
    has_news = true;
    take_partial(id, false);
  }
  if (!has_news) return;
  files_.write(false);
  next_partial_write_ =
      began + std::max<clock::duration>(std::chrono::milliseconds(500), 3 * (clock::now() - began));
}

bool window_reporter::awaits_other_ranks() const {
  constexpr std::chrono::seconds patience{10};
  return clock::now() - first_arrival_ < patience &&
         std::any_of(processes_.begin(), processes_.end(), [this](const auto& entry) {
           const auto& [id, own] = entry;
           return own.is_rank && window_.count(id) == 0 &&
                  ((own.window && !own.has_reported_partial) || !is_gone(id));
         });
}

void window_reporter::report_window() {
  has_reported_ = true;
  std::vector<gpuguard::recording> runs;
  runs.reserve(window_.size());
  for (auto& entry : window_) runs.push_back(std::move(entry.second));
  gpuguard::explanation why = gpuguard::explain(runs);
  if (options_.source) reporting::add_source_text(why);
  print_explanation(why, stderr, options_.verbose);
  auto run = runs.begin();
  for (const auto& entry : std::exchange(window_, {})) {
    process& own = processes_[entry.first];
    own.has_convolutions = is_much_in_convolutions(why);
    own.shapes_vary = why.shapes_vary;
    visit_memory_warnings(why, [&](const gpuguard::explanation& one, const gpuguard::step_finding& each) {
      findings_told_.insert(key_of(each));
      // Where it cannot be told whose warning it was, each process gets a line of its own later.
      const auto is_alike = [&one](const gpuguard::recording& other) { return other.rank == one.rank; };
      if (is_alike(*run) && std::count_if(runs.begin(), runs.end(), is_alike) == 1)
        own.warned_of.insert(each.check);
    });
    if (own.memory && (!own.memory->has_ended() || own.memory->has_died_of_it()))
      own.memory->learn_steps(*run);
    ++run;
  }
  files_.write(true);
}

/// The account comes last, and the files are written once for all of it.
void window_reporter::judge_whole_runs(bool is_last_chance) {
  for (const auto& entry : processes_) common::telling_failure([&] { judge_memory(entry.first); });
  common::telling_failure([&] {
    const bool has_news = pulses_.report([&](int id) {
      const process& own = processes_[id];
      const bool has_open_window =
          own.window ? !own.has_reported_partial : pulses_.has_ended_in_window(id) && !is_gone(id);
      return !is_last_chance && (window_.count(id) == 1 || has_open_window);
    });
    if (is_last_chance) pulses_.report_so_far();
    if (std::exchange(have_files_news_, false) || has_news || is_last_chance) files_.write(true);
  });
}

/// A window that is about to be reported says all this itself.
void window_reporter::judge_memory(int process_id) {
  process& own = processes_[process_id];
  if (!own.memory || !own.memory->is_fresh || window_.count(process_id) == 1) return;
  process_memory& memory = *own.memory;
  const bool is_in_window = own.window && !own.has_reported_partial && !own.is_asked;
  if (is_in_window && (own.has_enough || memory.has_ended())) return;
  memory.is_fresh = false;
  const bool may_warn = (memory.has_ended() || own.warned_of.empty()) && memory.looks_troubled();
  if (!may_warn && !memory.has_ended()) return;
  if (const clock::time_point began = clock::now(); is_in_window && !memory.knows_steps()) {
    if (began < own.next_look_at_steps) return;
    // The window may yet find other steps, so these are not kept.
    process_memory guess = memory;
    guess.learn_steps(own.window->so_far());
    own.next_look_at_steps = clock::now() + 4 * (clock::now() - began);
    return print_memory_news(own, gpuguard::explain(guess.alone()));
  }
  if (may_warn || files_.is_any_wanted()) {
    const gpuguard::recording alone = memory.alone();
    const std::size_t warnings = own.warned_of.size();
    if (may_warn) print_memory_news(own, gpuguard::explain(alone));
    if (memory.has_ended() || own.warned_of.size() > warnings) {
      files_.take_memory(process_id, alone, memory.has_died_of_it());
      have_files_news_ = true;
    }
    if (memory.has_died_of_it()) hangs::save_failure(options_.state, alone, process_id);
  }
  if (memory.has_ended()) own.memory.reset();
}

/// Ranks mostly share a fault, so only the first is spelt out.
void window_reporter::print_memory_news(process& own, const gpuguard::explanation& why) {
  std::string text;
  visit_memory_warnings(why, [&](const gpuguard::explanation& one, const gpuguard::step_finding& each) {
    if (!own.warned_of.insert(each.check).second) return;
    const std::string finding = step_finding_text(each, {wants_colour(stderr), false});
    const bool is_first = findings_told_.insert(key_of(each)).second;
    text += cat("gpuguard: ", place_of(one), "\n",
                is_first ? finding : finding.substr(0, finding.find('\n') + 1));
    if (is_first && each.check == failure_check)
      text += memory_line(one.memory) + holders_table(one.memory, options_.verbose ? 30 : 10);
    has_reported_ = has_reported_ || each.check == failure_check;
  });
  std::fputs(text.c_str(), stderr);
}

/// Only what shows from inside: the rest was judged before the start.
void window_reporter::judge_snapshots() {
  for (auto& entry : processes_) {
    std::optional<gpuguard::snapshot> host = std::exchange(entry.second.snapshot, std::nullopt);
    if (!host) continue;
    gpuguard::requirements needs = options_.needs;
    if (!entry.second.has_convolutions) needs.benchmark_mode = gpuguard::usage::unused;
    needs.fixed_shapes = needs.fixed_shapes && !entry.second.shapes_vary;
    describe_loaded_wheels(*host);
    print_news(gpuguard::judge(*host, needs),
               {"cudnn", "benchmark_mode", "libraries", "cpu", "interconnect"});
  }
}

void window_reporter::release_processes() {
  for (const std::string& path : std::exchange(dealt_with_, {})) std::remove(path.c_str());
}

void window_reporter::print_news(gpuguard::report result, const std::set<std::string>& checks) {
  const auto is_no_news = [&](const gpuguard::finding& each) {
    return checks.count(each.check) == 0 || each.status > gpuguard::status::warn ||
           !findings_told_.insert(each.summary).second;
  };
  gpuguard::detail::stdx::erase_if(result.findings, is_no_news);
  if (!result.findings.empty()) print_report(result);
}

void window_reporter::judge_environment(const std::string& interpreter) noexcept try {
  gpuguard::requirements needs = options_.needs;
  needs.start_cuda = false;
  print_news(gpuguard::judge(io::take_snapshot_with_python({{interpreter}}, needs), needs),
             {"libraries", "cudnn"});
} catch (const std::exception&) {
  // Nobody asked for this verdict, so its absence is no news.
  return;
}

void window_reporter::report_news() noexcept {
  common::telling_failure([this] {
    collect();
    for (auto& [id, own] : processes_) {
      // One in another namespace of process ids always seems gone, but keeps writing.
      constexpr std::chrono::milliseconds longest_pause{1500};
      if (!own.window) continue;
      const bool is_alive = !is_gone(id);
      own.was_seen_alive = own.was_seen_alive || is_alive;
      if (is_alive) continue;
      if (clock::now() - own.part_came > longest_pause && !own.has_reported_partial) take_partial(id, true);
      // A sweep may run thousands of processes.
      if (own.was_seen_alive && own.has_reported_partial) own.window.reset();
    }
    end_full_windows();
    if (!window_.empty() && !awaits_other_ranks()) {
      // A rank may have handed its recording over and ended since the look above.
      collect();
      report_window();
    }
    // The ranks that are awaited may never come.
    if (!window_.empty() && !dealt_with_.empty()) files_.write(false);
    if (window_.empty()) judge_snapshots();
  });
  judge_whole_runs(false);
  release_processes();
  common::telling_failure([this] { write_partials(); });
}

void window_reporter::report_everything() noexcept {
  common::telling_failure([this] {
    collect();
    for (const auto& [id, own] : processes_) {
      if (own.window && !(own.has_reported_partial && own.is_partial_in_files)) take_partial(id, true);
    }
    if (!window_.empty()) report_window();
    judge_snapshots();
  });
  // It writes the files in any case, as the job may have put one of its own in the place of ours.
  judge_whole_runs(true);
  release_processes();
}

void window_reporter::report_end() noexcept {
  has_command_ended_ = true;
  report_everything();
  common::telling_failure([this] {
    if (!has_reported_) common::say(why_nothing());
    files_.tell_what_is_missing();
    files_.take_results_out_of_jobs_files();
  });
}

std::string window_reporter::why_nothing() const {
  const std::string nothing = "there is nothing to explain: the command ";
  if (processes_.empty()) {
    // The disk may have had no room even to say so.
    const int failure = write_whole(directory_ + "/trial", O_CREAT, "");
    return failure != 0 ? no_room_text(directory_, failure)
                        : nothing + "never used CUDA, or ran it under another profiler";
  }
  if (has_seen_empty_window_)
    return nothing + "gave the GPU no work while it was recorded, or ran it under another profiler";
  return nothing + (options_.times.after.count() > 0
                        ? "ended before the recording began; try a smaller --after"
                        : "was ended before any GPU work had been handed over");
}

}  // namespace command
