#include "cli/explain_command.hpp"

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/checks/report_format.hpp>
#include <gpuguard/detail/explain/step_rules.hpp>

#include "common/output_file.hpp"
#include "io/recording_reader.hpp"
#include "report/page.hpp"
#include "report/perfetto_trace.hpp"
#include "report/source_text.hpp"

namespace command {
namespace {

void make_strict(gpuguard::explanation& why) {
  for (gpuguard::step_finding& each : why.findings) {
    if (each.status < gpuguard::status::pass) each.status = gpuguard::status::fail;
  }
  for (gpuguard::explanation& other : why.others) make_strict(other);
}

void require_enough_steps(const gpuguard::explanation& why) {
  if (const auto doubt = gpuguard::detail::too_few_steps(why))
    throw common::input_error("--strict cannot pass: " + doubt->summary + "; " + doubt->fix);
  for (const gpuguard::explanation& other : why.others) require_enough_steps(other);
}

}  // namespace

doctor::exit_status explain_files(const explain_options& options) {
  common::require_usable({{"--html", options.html, {reporting::page_mark}},
                          {"--perfetto", options.perfetto, {reporting::perfetto_mark}}});
  const std::vector<gpuguard::recording> runs = io::load_ranks(options.paths);
  gpuguard::explanation why = gpuguard::explain(runs);
  if (options.source) reporting::add_source_text(why);
  if (options.strict) make_strict(why);
  if (!options.html.empty()) common::save(options.html, to_html(reporting::analyse(runs, why)));
  if (!options.perfetto.empty()) common::save(options.perfetto, reporting::to_perfetto(runs));
  if (!common::is_standard_output(options.html) && !common::is_standard_output(options.perfetto))
    common::print(options.json ? to_json(why)
                               : to_text(why, {gpuguard::detail::wants_colour(stdout), options.verbose}));
  if (options.strict && why.ok()) require_enough_steps(why);
  return why.ok() ? doctor::nothing_failed : doctor::check_failed;
}

}  // namespace command
