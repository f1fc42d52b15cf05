#include "cli/status_command.hpp"

#include <cstdio>
#include <filesystem>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/report_format.hpp>

#include "common/input.hpp"
#include "common/output_file.hpp"
#include "hangs/job_rule.hpp"
#include "hangs/state_folder.hpp"

namespace command {

doctor::exit_status print_status(const status_options& options) {
  const std::string folder = options.folder.empty() ? hangs::default_state_folder() : options.folder;
  std::error_code ignored;
  hangs::folder_contents contents = options.folder.empty() && !std::filesystem::exists(folder, ignored)
                                        ? hangs::folder_contents()
                                        : hangs::read_state_folder(folder);
  if (contents.states.empty()) {
    if (!contents.problems.empty())
      throw common::input_error(contents.problems.front().subject + ": " + contents.problems.front().summary);
    throw common::input_error(
        folder +
        " holds no state; a process leaves one once it has started CUDA under `gpuguard run --hang-after 5m" +
        (options.folder.empty() ? "`" : " --state " + folder + "`"));
  }
  hangs::name_sources(contents.states);
  gpuguard::report result = as_report(contents.states, judge_processes(contents.states));
  result.findings.insert(result.findings.end(), contents.problems.begin(), contents.problems.end());
  const gpuguard::detail::operator_switches switches{};
  for (gpuguard::finding& each : result.findings) switches.apply(each, false);
  gpuguard::detail::sort_worst_first(result.findings);

  common::print(options.json ? to_json(result)
                             : to_text(result, {gpuguard::detail::wants_colour(stdout), true}));
  return result.ok() ? doctor::nothing_failed : doctor::check_failed;
}

}  // namespace command
