#include "cli/status_command.hpp"

#include <cstdio>
#include <filesystem>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/report_format.hpp>
#include <gpuguard/detail/explain/explanation_format.hpp>

#include "common/input.hpp"
#include "common/output_file.hpp"
#include "hangs/job_rule.hpp"
#include "hangs/state_folder.hpp"
#include "io/recording_reader.hpp"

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

}  // namespace

doctor::exit_status print_status(const status_options& options) {
  const std::string folder = options.folder.empty() ? hangs::default_state_folder() : options.folder;
  std::error_code ignored;
  hangs::folder_contents contents = options.folder.empty() && !std::filesystem::exists(folder, ignored)
                                        ? hangs::folder_contents()
                                        : hangs::read_state_folder(folder);
  if (contents.states.empty() && contents.failures.empty()) {
    if (!contents.problems.empty())
      throw common::input_error(contents.problems.front().subject + ": " + contents.problems.front().summary);
    throw common::input_error(
        folder +
        " holds no state; a process leaves one if it dies for lack of memory under `gpuguard run`, or once "
        "it has started CUDA under `gpuguard run --hang-after 5m" +
        (options.folder.empty() ? "`" : " --state " + folder + "`"));
  }
  hangs::name_sources(contents.states);
  gpuguard::report result = as_report(contents.states, judge_processes(contents.states));
  result.findings.insert(result.findings.end(), contents.problems.begin(), contents.problems.end());
  for (const hangs::saved_failure& each : contents.failures) add_failure(each, result.findings);
  const gpuguard::detail::operator_switches switches{};
  for (gpuguard::finding& each : result.findings) switches.apply(each, false);
  gpuguard::detail::sort_worst_first(result.findings);

  common::print(options.json ? to_json(result)
                             : to_text(result, {gpuguard::detail::wants_colour(stdout), true}));
  return result.ok() ? doctor::nothing_failed : doctor::check_failed;
}

}  // namespace command
