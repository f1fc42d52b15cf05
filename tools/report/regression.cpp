#include "report/regression.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/explain/steps.hpp>

#include "report/like_work.hpp"

namespace reporting {
namespace {

using namespace gpuguard::detail;
using gpuguard::finding;
using gpuguard::status;

constexpr const char* record_longer = "record more steps, as with `gpuguard run --for 20s`";

std::string share_text(double share) { return fixed(100 * share, share < 0.0995 ? 1 : 0) + "%"; }

std::string size_text(const step_change& change) {
  if (change.ratio >= 2) return cat(fixed(change.ratio, 1), " times as long");
  return cat(share_text(std::abs(change.ratio - 1)), change.ratio < 1 ? " less time" : " longer");
}

std::string noise_text(const step_change& change) {
  if (!change.noise) return "; the noise is not known, as there is only one of each";
  return cat(std::abs(change.ratio - 1) > *change.noise ? ", beyond" : ", within", " the noise of ",
             share_text(*change.noise));
}

/// The largest change that went the step's way.
std::string main_change_text(const comparison& result, bool is_slower) {
  for (const moved_time& each : result.changes) {
    if ((each.delta().count() > 0) == is_slower)
      return cat("the largest part is ", short_kernel_name(each.subject), ", from ",
                 duration_text(each.before), " to ", duration_text(each.after));
  }
  return {};
}

nanoseconds unusual_time(const analysed_run& run) {
  return span_set(run.all_steps).without(span_set(run.steps)).total();
}

/// Where a pause comes at a fixed interval, the mean would depend on where the recording happens to begin and
/// end.
std::vector<gpuguard::time_span> in_whole_periods(const std::vector<gpuguard::time_span>& steps) {
  const nanoseconds usual = median_length(steps);
  std::vector<std::ptrdiff_t> pauses;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (step->length() > 2 * usual) pauses.push_back(step - steps.begin());
  }
  if (pauses.size() < 2) return steps;
  const std::ptrdiff_t period = pauses[1] - pauses[0];
  bool is_periodic =
      period > 1 && pauses.front() < period && steps.end() - steps.begin() - pauses.back() <= period;
  for (std::size_t i = 2; i < pauses.size(); ++i)
    is_periodic = is_periodic && pauses[i] - pauses[i - 1] == period;
  return is_periodic ? std::vector(steps.begin() + pauses.front() + 1, steps.begin() + pauses.back() + 1)
                     : steps;
}

/// A stall that comes every twenty steps makes its own noise. A cause that the earlier run has no trace of is
/// no chance, though.
bool has_new_cause(const comparison& result) {
  // The earlier run may have had the same pause too seldom to blame it.
  if (unusual_time(result.before).count() > 0) return false;
  const auto& findings = result.after.why.findings;
  return std::any_of(findings.begin(), findings.end(), [&](const gpuguard::step_finding& each) {
    return each.status <= status::warn && result.before.why.find(each.check) == nullptr &&
           !holds(result.before.why.not_measured, each.check);
  });
}

/// The tables describe the usual step, and so do not show these.
std::string unusual_steps_text(const comparison& result) {
  std::string text;
  for (const analysed_run* run : {&result.before, &result.after}) {
    const nanoseconds all = span_set(run->all_steps).total();
    const nanoseconds unusual = unusual_time(*run);
    if (unusual.count() > 0)
      append_item(text,
                  cat(share_text(share_of(unusual, all)), " of the ",
                      run == &result.before ? "earlier" : "later", " run"),
                  " and ");
  }
  return text.empty() ? "" : "steps with a pause or other work take " + text;
}

/// `what` names that which `median` and `mean` are of.
finding judge_change(const comparison& result, const step_change& median, const step_change& mean,
                     const char* what) {
  const double limit = result.max_regression.value_or(0);
  // A stall that comes every few steps leaves the median as it was.
  const bool is_by_mean = !median.exceeds(limit) && mean.ratio - 1 > limit &&
                          (mean.exceeds(limit) || mean.ratio > median.ratio + 0.05);
  const step_change& change = is_by_mean ? mean : median;
  const bool is_over_limit = change.ratio - 1 > limit;
  const bool is_by_cause = is_over_limit && change.noise && !change.exceeds(limit) && has_new_cause(result);
  finding verdict{regression_check,
                  status::pass,
                  {},
                  cat(is_by_mean && what == std::string("the step") ? "the mean step" : what, " takes ",
                      size_text(change), is_by_cause ? ", for a new cause" : noise_text(change))};
  if (result.max_regression) verdict.summary += cat("; the limit is ", share_text(limit));
  if (change.exceeds(limit) || is_by_cause) {
    verdict.status = result.max_regression ? status::fail : status::warn;
    verdict.evidence = main_change_text(result, true);
    verdict.fix = "start from the largest change, and from what differs between the hosts";
  } else if (!change.noise ||
             change.ratio - 1 > std::max(result.max_regression.value_or(0.05), least_noise)) {
    verdict.status = status::unknown;
    verdict.fix = cat("there are too few steps to tell: ", record_longer);
  } else if (1 - change.ratio > *change.noise) {
    verdict.evidence = main_change_text(result, false);
  }
  return verdict;
}

bool is_slower(const finding& verdict) { return verdict.status <= status::warn; }

void cannot_tell(finding& verdict, const std::string& reason, const std::string& fix) {
  verdict.status = status::unknown;
  verdict.summary = cat("cannot tell, as ", reason, "; ", verdict.summary);
  verdict.fix = fix;
}

/// The time for the same work counts, and not that of whatever each run's step was taken to be.
void allow_for_work(comparison& result) {
  const work_match match = match_work(result.before, result.after);
  if (match.kind == work_match::kind::like) return;
  finding& verdict = result.verdict;
  // The program has then said itself what its step is, and that has become slower.
  const bool is_marked = !result.before.mark.empty() && result.before.mark == result.after.mark;
  if (is_marked && is_slower(verdict)) return append_item(verdict.evidence, match.reason, "; ");
  const char* fix =
      "record the same loop on both sides, with a range named `step` around each step; if its work is "
      "meant to have changed, make the later run the new baseline";
  if (match.kind == work_match::kind::unlike) return cannot_tell(verdict, match.reason, fix);

  const step_change median = change_in(statistic::median, match.before, match.after);
  const step_change mean = change_in(statistic::mean, match.before, match.after);
  finding same_work = judge_change(result, median, mean, "the same work");
  same_work.evidence = match.reason;
  // A step may have lost work, or gained some that is new. So only a run that neither reading faults passes.
  if (is_slower(same_work) ? is_marked : is_slower(verdict)) {
    same_work.evidence = verdict.summary;
    cannot_tell(same_work, match.reason, fix);
  }
  result.median = median;
  result.mean = mean;
  verdict = same_work;
}

/// A slower host makes the GPU wait longer, but leaves its kernels as they were.
void allow_for_host(comparison& result) {
  if (result.host_slowness.value_or(0) <= 1 || !is_slower(result.verdict)) return;
  const double allowed = 1 + std::max(result.max_regression.value_or(0), 0.05);
  const auto busy = [](const analysed_run& run) {
    return run.why.budget.total() - run.why.budget.idle - run.why.budget.communication - run.why.budget.copy;
  };
  const std::string slower =
      cat("the later host takes ", fixed(*result.host_slowness, 1), " times as long for the same launches");
  if (share_of(busy(result.after), busy(result.before)) > allowed ||
      std::max(result.median.ratio, result.mean.ratio) > allowed * *result.host_slowness)
    return append_item(result.verdict.evidence, slower, "; ");
  cannot_tell(result.verdict, slower,
              "record both versions on one host, in the same way, with nothing else running");
}

}  // namespace

void judge_regression(comparison& result) {
  const bool has_steps = result.before.why.steps > 0 && result.after.why.steps > 0;
  result.median = change_in(statistic::median, result.before.steps, result.after.steps);
  result.mean = change_in(statistic::mean, in_whole_periods(result.before.all_steps),
                          in_whole_periods(result.after.all_steps));
  // One long pause in the earlier run must not cover for stalls in the later one.
  const step_change usual =
      change_in(statistic::mean, in_whole_periods(result.before.steps), in_whole_periods(result.after.steps));
  if (usual.exceeds(result.max_regression.value_or(0)) && usual.ratio > result.mean.ratio)
    result.mean = usual;
  result.verdict = judge_change(result, result.median, result.mean, has_steps ? "the step" : "the span");
  if (has_steps) allow_for_work(result);
  allow_for_host(result);
  for (const analysed_run* run : {&result.before, &result.after}) {
    if (result.verdict.status != status::pass || run->doubt.empty()) continue;
    cannot_tell(result.verdict, "the main loop may not have been recorded", record_longer);
    result.verdict.evidence = run->doubt;
  }
  if (const std::string unusual = unusual_steps_text(result); !unusual.empty())
    result.verdict.evidence =
        cat(unusual, result.verdict.evidence.empty() ? "" : "; ", result.verdict.evidence);
}

}  // namespace reporting
