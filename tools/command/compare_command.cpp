#include "compare_command.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include <gpuguard/detail/preflight/report_wording.hpp>
#include <gpuguard/explain/explain.hpp>

#include "comparison_formats.hpp"
#include "output_file.hpp"
#include "output_path.hpp"
#include "page.hpp"
#include "recording_reader.hpp"

namespace command {
namespace {

/// Without the sign, 0.05 could mean a twentieth or a two-thousandth.
double share_option(const std::string& text) {
  char* rest = nullptr;
  const double percent = std::strtod(text.c_str(), &rest);
  if (rest == text.c_str() || gpuguard::detail::trim(rest) != "%" || !std::isfinite(percent) || percent < 0)
    throw doctor::input_error("--max-regression needs a percentage, such as 5%, and not '" + text + "'");
  return percent / 100;
}

study::studied_run comparable(const std::vector<gpuguard::recording>& ranks, const std::string& path) {
  study::studied_run studied = study::look_behind(ranks, gpuguard::explain(ranks));
  if (studied.why.step.count() <= 0)
    throw doctor::input_error(path +
                              " cannot be compared: its first rank has no GPU work that takes any time");
  return studied;
}

/// Ranks that wait for each other keep one pace, but a pipeline's stages need not. So each is judged by
/// itself too.
void judge_each_rank(const std::vector<gpuguard::recording>& earlier,
                     const std::vector<gpuguard::recording>& later, std::optional<double> limit,
                     gpuguard::finding& worst) {
  for (const gpuguard::recording& run : later) {
    const auto same = std::find_if(earlier.begin(), earlier.end(),
                                   [&run](const auto& each) { return each.rank == run.rank; });
    if (later.size() == 1 || !run.rank || same == earlier.end()) continue;
    const study::studied_run before = study::look_behind(*same, gpuguard::explain(*same));
    const study::studied_run after = study::look_behind(run, gpuguard::explain(run));
    if (before.why.steps == 0 || after.why.steps == 0) continue;
    gpuguard::finding own = compare(before, after, limit).verdict;
    own.summary = "on rank " + std::to_string(*run.rank) + ", " + own.summary;
    if (own.status < worst.status) worst = own;
  }
}

}  // namespace

doctor::exit_status compare_files(const compare_options& options) {
  const std::optional<double> limit =
      options.max_regression ? std::optional(share_option(*options.max_regression)) : std::nullopt;
  require_usable({{"--html", options.html, study::page_mark}});
  const std::vector<gpuguard::recording> earlier = load_ranks({options.before});
  const std::vector<gpuguard::recording> later = load_ranks({options.after});
  const study::studied_run before = comparable(earlier, options.before);
  const study::studied_run after = comparable(later, options.after);
  if ((before.why.steps == 0) != (after.why.steps == 0)) {
    throw doctor::input_error("no steps were found in " +
                              (before.why.steps == 0 ? options.before : options.after) +
                              ", so it cannot be compared with a run that has them; record it for longer");
  }
  study::comparison result = compare(before, after, limit);
  judge_each_rank(earlier, later, limit, result.verdict);
  if (!options.html.empty()) save(options.html, to_html(result));
  if (!doctor::is_standard_output(options.html))
    print(options.json ? to_json(result)
                       : to_text(result, {gpuguard::detail::wants_colour(stdout), options.verbose}));
  return result.ok() ? doctor::nothing_failed : doctor::check_failed;
}

}  // namespace command
