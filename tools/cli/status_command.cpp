#include "cli/status_command.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <thread>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/report_format.hpp>
#include <gpuguard/detail/explain/explanation_format.hpp>

#include "cli/fresh_verdict.hpp"
#include "common/input.hpp"
#include "common/messages.hpp"
#include "common/output_file.hpp"
#include "hangs/job_rule.hpp"
#include "hangs/state_folder.hpp"
#include "io/recording_reader.hpp"
#include "pulse/job_view.hpp"
#include "report/prometheus.hpp"

namespace command {
namespace {

using namespace gpuguard::detail;

/// The file has the holders too, and `gpuguard explain` lists them all.
void add_failure(const hangs::saved_failure& saved, std::vector<gpuguard::finding>& findings) try {
  const std::string& path = saved.path;
  visit_memory_warnings(gpuguard::explain(io::load_recording(path)), [&](const gpuguard::explanation& why,
                                                                         const gpuguard::step_finding& each) {
    if (each.check != failure_check) return;
    gpuguard::finding& shown = findings.emplace_back(each);
    const std::string name = std::filesystem::path(path).stem();
    shown.subject = cat("process ", name.substr(name.rfind('-') + 1), ", ", each.subject,
                        why.rank ? ", " : " ", place_of(why));
    shown.summary = cat(saved.is_of_earlier_run ? "of an earlier run: " : "", "it died ",
                        rough_time_text(saved.age.count()), " ago: ", each.summary,
                        contains(each.summary, each.source) ? "" : ", at " + each.place);
    if (saved.is_of_earlier_run) shown.status = gpuguard::status::skipped;
    shown.evidence += cat("; ", memory_text(why.memory), "; `gpuguard explain ", path, "` lists the holders");
  });
} catch (const std::exception& failure) {
  findings.push_back({failure_check, gpuguard::status::unknown, saved.path, failure.what()});
}

struct job_status {
  gpuguard::report result;
  std::vector<pulse::observed_pulse> pulses;
  std::vector<int> stragglers;
  bool is_any_alive = false;
  bool is_empty = false;
};

std::string folder_of(const status_options& options) {
  return options.folder.empty() ? hangs::default_state_folder() : options.folder;
}

/// A watch is of the jobs that ran when it began, or since. `since` is kept from one look to the next.
void leave_out_earlier_runs(const std::vector<pulse::observed_pulse>& pulses,
                            std::vector<hangs::observed_state>& states,
                            std::optional<hangs::wall_time>& since) {
  for (const pulse::observed_pulse& each : pulses) {
    if (each.is_alive()) since = std::min(since.value_or(each.began), each.began);
  }
  stdx::erase_if(states,
                 [&](const hangs::observed_state& each) { return !is_alive(each) && each.written < since; });
}

job_status read_status(const status_options& options, std::optional<hangs::wall_time>& watched_since) {
  std::error_code ignored;
  hangs::folder_contents contents =
      options.folder.empty() && !std::filesystem::exists(folder_of(options), ignored)
          ? hangs::folder_contents()
          : hangs::read_state_folder(folder_of(options), true);
  job_status now;
  now.pulses = pulse::current_pulses(std::move(contents.pulses));
  if (options.watch) leave_out_earlier_runs(now.pulses, contents.states, watched_since);
  now.is_empty = contents.states.empty() && contents.failures.empty() && now.pulses.empty();
  now.is_any_alive =
      stdx::any_of(contents.states, hangs::is_alive) ||
      stdx::any_of(now.pulses, [](const pulse::observed_pulse& each) { return each.is_alive(); });
  hangs::name_sources(contents.states);
  now.result = as_report(contents.states, judge_processes(contents.states));
  std::vector<gpuguard::finding>& findings = now.result.findings;
  for (gpuguard::finding& each : pulse::judge_pulses(now.pulses)) {
    if (each.check == pulse::straggler_check) now.stragglers.push_back(each.ranks.front());
    findings.push_back(std::move(each));
  }
  findings.insert(findings.end(), contents.problems.begin(), contents.problems.end());
  for (const hangs::saved_failure& each : contents.failures) add_failure(each, findings);
  const operator_switches switches{};
  for (gpuguard::finding& each : findings) switches.apply(each, false);
  sort_worst_first(findings);
  return now;
}

void require_state(const job_status& now, const status_options& options) {
  if (!now.is_empty) return;
  if (!now.result.findings.empty())
    throw common::input_error(now.result.findings.front().subject + ": " +
                              now.result.findings.front().summary);
  throw common::input_error(cat(
      folder_of(options), " holds no state; a process has one from when it starts CUDA under `gpuguard run",
      options.folder.empty() ? "`" : " --state " + options.folder + "`"));
}

std::string text_of(const job_status& now, const status_options& options) {
  if (options.json) {
    const std::string report = to_json(now.result);
    return cat(trim(std::string_view(report).substr(0, report.rfind('}'))), ",\n  \"processes\": ",
               replace_all(std::string(trim(pulse::pulses_json(now.pulses))), "\n", "\n  "), "\n}\n");
  }
  // In a large job, and on a screen that is kept up to date, those that pass would hide the rest.
  constexpr std::size_t most_listed = 32;
  const bool lists_all = options.verbose || (now.result.findings.size() <= most_listed && !options.watch);
  return cat(now.pulses.empty() ? "" : pulses_table(now.pulses, now.stragglers, options.verbose),
             now.result.findings.empty() ? "" : to_text(now.result, {wants_colour(stdout), lists_all}));
}

/// It overwrites the last one, and so must not scroll or wrap.
std::string as_screen(const std::string& text) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  std::vector<std::string> lines = split(text, "\n");
  if (size.ws_row > 1) lines.resize(std::min<std::size_t>(lines.size(), size.ws_row - 1));
  return cat("\x1b[H\x1b[?7l", join(lines, "\x1b[K\n"), "\x1b[K\n\x1b[J\x1b[?7h");
}

const pulse::observed_pulse& process_to_explain(const job_status& now, const status_options& options) {
  const std::optional<int> rank =
      options.rank || options.process || now.stragglers.empty() ? options.rank : now.stragglers.front();
  const pulse::observed_pulse* chosen = nullptr;
  for (const pulse::observed_pulse& each : now.pulses) {
    if (each.life != hangs::life::running || (rank && each.process.rank != rank) ||
        (options.process && each.process.id != options.process))
      continue;
    if (chosen != nullptr && chosen->process.job != each.process.job)
      throw common::input_error(
          "several jobs are running; choose with --process, as `gpuguard status --json` lists them");
    // A launcher or a helper makes no steps.
    if (chosen == nullptr || (chosen->steps == 0 && each.steps > 0)) chosen = &each;
  }
  if (chosen != nullptr) return *chosen;
  throw common::input_error(cat(folder_of(options), " has no running process",
                                options.rank ? cat(" of rank ", *options.rank) : "",
                                options.process ? cat(" with the id ", *options.process) : ""));
}

}  // namespace

doctor::exit_status print_status(const status_options& options) {
  if (!options.prometheus.empty()) reporting::require_own_metrics(options.prometheus);
  std::optional<hangs::wall_time> watched_since;
  job_status now = read_status(options, watched_since);
  require_state(now, options);
  if (options.explain) {
    const gpuguard::explanation why = gpuguard::explain(ask_for_window(process_to_explain(now, options)));
    common::print(options.json ? to_json(why) : to_text(why, {wants_colour(stdout), options.verbose}));
    return why.ok() ? doctor::nothing_failed : doctor::check_failed;
  }
  const bool is_screen = options.watch && !options.json && ::isatty(STDOUT_FILENO) == 1;
  while (true) {
    const auto began = std::chrono::steady_clock::now();
    if (!options.prometheus.empty()) reporting::save_metrics(now.pulses, options.prometheus);
    common::print(is_screen ? as_screen(text_of(now, options)) : text_of(now, options));
    if (!options.watch || !now.is_any_alive)
      return now.result.ok() ? doctor::nothing_failed : doctor::check_failed;
    std::this_thread::sleep_until(began + std::chrono::seconds(1));
    now = read_status(options, watched_since);
    if (!is_screen && !options.json) common::print("\n");
    if (!now.is_empty) continue;
    // The default folder keeps nothing of a job that has ended well.
    if (!options.prometheus.empty()) reporting::save_metrics(now.pulses, options.prometheus);
    common::say("the job has ended");
    return doctor::nothing_failed;
  }
}

}  // namespace command
