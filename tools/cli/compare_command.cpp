#include "cli/compare_command.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/checks/report_format.hpp>

#include "common/output_file.hpp"
#include "io/recording_reader.hpp"
#include "report/comparison_formats.hpp"
#include "report/page.hpp"
#include "report/regression.hpp"

namespace command {
namespace {

using gpuguard::detail::cat;

/// Without the sign, 0.05 could mean a twentieth or a two-thousandth.
double share_option(const std::string& text) {
  char* rest = nullptr;
  const double percent = std::strtod(text.c_str(), &rest);
  if (rest == text.c_str() || gpuguard::detail::trim(rest) != "%" || !std::isfinite(percent) || percent < 0)
    throw common::input_error("--max-regression needs a percentage, such as 5%, and not '" + text + "'");
  return percent / 100;
}

/// Each GPU of each rank, in order.
using gpu_runs = std::vector<reporting::analysed_run>;

gpu_runs each_gpu_of(const std::vector<gpuguard::recording>& ranks, const std::string& path) {
  std::multimap<std::pair<std::optional<int>, std::optional<int>>, reporting::analysed_run> in_order;
  for (const gpuguard::recording& run : ranks) {
    gpuguard::explanation first = gpuguard::explain(run);
    std::vector<gpuguard::explanation> gpus = std::exchange(first.others, {});
    gpus.push_back(std::move(first));
    for (gpuguard::explanation& why : gpus) {
      if (why.step.count() <= 0)
        throw common::input_error(cat(path,
                                      " cannot be compared: ", run.rank ? cat("rank ", *run.rank) : "it",
                                      " has no GPU work that takes any time"));
      const std::pair place(why.rank, why.gpu);
      const auto [same, end] = in_order.equal_range(place);
      if (std::any_of(same, end, [&run](const auto& each) { return each.second.run.host == run.host; }))
        throw common::input_error(cat(path, " holds several runs on GPU ", *why.gpu,
                                      ", and no ranks to tell them apart: name the file to compare"));
      in_order.emplace(place, reporting::analyse(run, std::move(why)));
    }
  }
  gpu_runs runs;
  for (auto& entry : in_order) runs.push_back(std::move(entry.second));
  return runs;
}

/// Such as "rank 3" or "rank 0, GPU 1".
std::string label_of(const reporting::analysed_run& run, const gpu_runs& all) {
  const auto is_same_rank = [&run](const reporting::analysed_run& each) {
    return each.why.rank == run.why.rank;
  };
  std::string label = run.why.rank ? cat("rank ", *run.why.rank) : "";
  if (label.empty() || std::count_if(all.begin(), all.end(), is_same_rank) > 1)
    gpuguard::detail::append_item(label, cat("GPU ", *run.why.gpu));
  return label;
}

/// Null if there is none. A rank may get other GPUs from run to run, so those are matched in their order.
const reporting::analysed_run* counterpart_of(const reporting::analysed_run& run, const gpu_runs& own,
                                              const gpu_runs& others) {
  if (own.size() == 1 && others.size() == 1) return &others.front();
  const auto is_same_rank = [&run](const reporting::analysed_run& each) {
    return each.why.rank == run.why.rank;
  };
  const auto place = &run - &*std::find_if(own.begin(), own.end(), is_same_rank);
  const auto first = std::find_if(others.begin(), others.end(), is_same_rank);
  return others.end() - first > place && is_same_rank(first[place]) ? &first[place] : nullptr;
}

/// Ranks that wait for each other keep one pace, but a pipeline's stages need not. So each is judged by
/// itself, and the worst verdict is the job's.
void judge_each_gpu(const gpu_runs& earlier, const gpu_runs& later, reporting::comparison& job) {
  const auto consider = [&job](gpuguard::finding verdict) {
    if (verdict.status < job.verdict.status) job.verdict = std::move(verdict);
  };
  const auto cannot_tell = [&](const std::string& reason, const char* fix) {
    consider({reporting::regression_check,
              gpuguard::status::unknown,
              {},
              "cannot tell, as " + reason,
              job.verdict.summary,
              fix});
  };
  constexpr const char* give_all = "give both sides a file for each rank, of jobs of the same size";
  for (const reporting::analysed_run& before : earlier) {
    if (counterpart_of(before, earlier, later) == nullptr)
      cannot_tell(label_of(before, earlier) + " is only in the earlier run", give_all);
  }
  for (const reporting::analysed_run& after : later) {
    const reporting::analysed_run* before = counterpart_of(after, later, earlier);
    if (before == nullptr) {
      cannot_tell(label_of(after, later) + " is only in the later run", give_all);
    } else if ((before->why.steps == 0) != (after.why.steps == 0)) {
      cannot_tell(label_of(after, later) + " has steps in only one of the runs", "record it for longer");
    } else if (earlier.size() + later.size() > 2) {
      gpuguard::finding own = compare(*before, after, job.max_regression).verdict;
      own.summary = cat("on ", label_of(after, later), ", ", own.summary);
      consider(own);
    }
  }
}

/// The first GPU, which the tables describe, with the others' explanations.
reporting::analysed_run as_job(const gpu_runs& gpus, const std::vector<gpuguard::recording>& ranks) {
  return gpus.size() == 1 ? gpus.front() : reporting::analyse(ranks, gpuguard::explain(ranks));
}

}  // namespace

doctor::exit_status compare_files(const compare_options& options) {
  const std::optional<double> limit =
      options.max_regression ? std::optional(share_option(*options.max_regression)) : std::nullopt;
  common::require_usable({{"--html", options.html, {reporting::page_mark}}});
  const std::vector<gpuguard::recording> earlier = io::load_ranks({options.before});
  const std::vector<gpuguard::recording> later = io::load_ranks({options.after});
  const gpu_runs gpus_before = each_gpu_of(earlier, options.before);
  const gpu_runs gpus_after = each_gpu_of(later, options.after);
  const reporting::analysed_run before = as_job(gpus_before, earlier);
  const reporting::analysed_run after = as_job(gpus_after, later);
  if ((before.why.steps == 0) != (after.why.steps == 0)) {
    throw common::input_error("no steps were found in " +
                              (before.why.steps == 0 ? options.before : options.after) +
                              ", so it cannot be compared with a run that has them; record it for longer");
  }
  reporting::comparison result = compare(before, after, limit);
  judge_each_gpu(gpus_before, gpus_after, result);
  if (!options.html.empty()) common::save(options.html, to_html(result));
  if (!common::is_standard_output(options.html))
    common::print(options.json ? to_json(result)
                               : to_text(result, {gpuguard::detail::wants_colour(stdout), options.verbose}));
  if (result.ok()) return doctor::nothing_failed;
  if (result.verdict.status == gpuguard::status::fail) return doctor::check_failed;
  throw common::input_error("--max-regression cannot pass: " + result.verdict.summary);
}

}  // namespace command
