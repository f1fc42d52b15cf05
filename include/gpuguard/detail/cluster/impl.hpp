// The definitions for <gpuguard/cluster.hpp>.

#pragma once

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/cluster.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/take_snapshot.hpp>
#include <gpuguard/detail/cluster/merged_report.hpp>
#include <gpuguard/detail/cluster/merged_timings.hpp>
#include <gpuguard/detail/cluster/messages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void note_versions(const snapshot& host, rank_report& mine) {
  mine.driver = host.driver.kernel_module_version;
  if (host.driver.cuda_version)
    append_item(mine.driver, "for CUDA " + cuda_version_text(*host.driver.cuda_version), " ");
  if (host.cudnn && host.cudnn->loaded_by_app == true && host.cudnn->loaded_version)
    mine.cudnn = cudnn_version_text(*host.cudnn->loaded_version);
  if (const library_snapshot* nccl = nccl_of(host); nccl != nullptr && nccl->version)
    mine.nccl = cat(*nccl->version / 10000, ".", *nccl->version / 100 % 100, ".", *nccl->version % 100);
  if (host.devices.empty() || host.devices.front().candidate) return;
  mine.gpu_model = host.devices.front().name;
  if (host.devices.size() == 1) mine.gpu_uuid = host.devices.front().uuid;
}

/// A workload's step may hold an all-reduce, so all ranks must take the same number of them. They vote before
/// each, and the first rank that has finished, for whatever reason, ends the load for all.
class lockstep {
 public:
  explicit lockstep(const communicator& job) : job_(job) {}

  bool vote(bool go_on) {
    if (!ended_) ended_ = holds(exchange_number(job_, go_on ? 1 : 0), 0U);
    return !ended_;
  }

 private:
  const communicator& job_;
  bool ended_ = false;
};

/// It lets nothing escape: the other ranks are waiting for this one.
inline rank_report own_rank_report(const requirements& needs, calling_file caller,
                                   const step_agreement& agree) {
  rank_report mine;
  std::string reason;
  const auto judge_own = [&] {
    const snapshot host = probe_host(input_for({}, needs), needs, caller, false, agree);
    mine.own = judge(host, needs);
    note_versions(host, mine);
  };
  const operator_switches switches{};
  if (!run_contained(judge_own, reason)) {
    // Said now: the others may be waiting in the workload's all-reduce, and then no report will come.
    if (needs.load.workload)
      warn_once("collective workload", cat("the preflight on ", host_name(), " threw: ", reason));
    mine.own.host = host_name();
    finding thrown = thrown_verdict("its preflight", reason);
    thrown.check = rank_error_check;
    switches.apply(thrown, needs.strict);
    mine.own.findings = {thrown};
  }
  finding difference{ranks_check, status::warn};
  switches.apply(difference, needs.strict);
  mine.difference = difference.status;
  return mine;
}

/// On a failure no rank returns before the report is out: a launcher kills the whole job when the first rank
/// exits.
inline void print_once(const communicator& job, const report& result) {
  if (job.rank() == 0) print_if_any(result, status::warn);
  if (!result.ok()) exchange_number(job, 0);
}

inline std::string straggler_text(const scope_across_ranks& scope) {
  if (!scope.straggler) return "";
  std::string text = cat("straggler: rank ", scope.slowest_rank, " on ", printable(scope.slowest_host));
  if (scope.median.count() > 0) text += cat(", ", ratio_text(scope.max, scope.median), " the median");
  return scope.slowest_was_throttled ? text + ", throttled" : text;
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE report run_preflight(const communicator& job, const requirements& needs,
                                            detail::calling_file caller) {
  detail::lockstep steps(job);
  const detail::rank_report own =
      detail::own_rank_report(needs, caller, [&steps] { return steps.vote(true); });
  steps.vote(false);
  const std::string mine = detail::rank_report_message(own, detail::longest_message(job));
  return detail::report_merger(detail::exchange(job, mine, caller.site)).merge();
}

GPUGUARD_DETAIL_INLINE report assert_ready(const communicator& job, const requirements& needs,
                                           detail::calling_file caller) {
  report result = run_preflight(job, needs, caller);
  detail::print_once(job, result);
  if (result.ok()) return result;
  const finding& worst = result.findings.front();
  const std::string line =
      detail::printable(detail::cat("gpuguard: the job is stopping, as '", worst.check, "' failed for ",
                                    worst.subject, "; rank 0 has printed the report"));
  detail::throw_or_exit(preflight_error(std::move(result), line), caller.site);
}

GPUGUARD_DETAIL_INLINE report ready_or_exit(const communicator& job, const requirements& needs,
                                            detail::calling_file caller) {
  report result = run_preflight(job, needs, caller);
  detail::print_once(job, result);
  if (!result.ok()) std::exit(EXIT_FAILURE);
  return result;
}

GPUGUARD_DETAIL_INLINE std::string to_text(const rank_timings& timed) {
  using detail::duration_text;
  std::vector<detail::table_row> rows{{"scope", "ranks", "min", "median", "max", ""}};
  for (const scope_across_ranks& scope : timed.scopes) {
    rows.push_back({std::string(2 * (scope.path.size() - 1), ' ') + detail::printable(scope.path.back()),
                    detail::cat(scope.ranks), duration_text(scope.min), duration_text(scope.median),
                    duration_text(scope.max), detail::straggler_text(scope)});
  }
  std::string text = timed.scopes.empty() ? "gpuguard: no scopes were timed\n" : detail::aligned(rows, 1);
  if (timed.incomplete_ranks > 0)
    text += detail::cat("scopes are missing from ", timed.incomplete_ranks, " of ", timed.ranks,
                        " ranks: too many to send, or unreadable\n");
  return text;
}

GPUGUARD_DETAIL_INLINE std::string to_json(const rank_timings& timed) {
  detail::json_writer json(3);
  json.begin_object();
  json.key("format").value(1);
  json.key("ranks").value(timed.ranks);
  json.key("incomplete_ranks").value(timed.incomplete_ranks);
  json.key("scopes").begin_array();
  for (const scope_across_ranks& scope : timed.scopes) {
    json.begin_object();
    json.key("path").begin_array();
    for (const std::string& name : scope.path) json.value(name);
    json.end_array();
    json.key("kind").value(to_string(scope.kind));
    json.key("ranks").value(scope.ranks);
    json.key("min_ns").value(scope.min.count());
    json.key("median_ns").value(scope.median.count());
    json.key("max_ns").value(scope.max.count());
    json.key("slowest_rank").value(scope.slowest_rank);
    json.key("slowest_host").value(scope.slowest_host);
    json.key("straggler").value(scope.straggler);
    json.key("slowest_was_throttled").value(scope.slowest_was_throttled);
    json.end_object();
  }
  json.end_array();
  json.end_object();
  return json.finish();
}

namespace detail {

GPUGUARD_DETAIL_INLINE void check_communicator(int rank, int size, bool can_gather, call_site where) {
  if (rank < 0 || rank >= size) reject(cat("there is no rank ", rank, " in a job of ", size), where);
  if (!can_gather) reject("a communicator needs an all-gather function", where);
}

GPUGUARD_DETAIL_INLINE rank_timings exchange_timings(const communicator& job, call_site where) {
  const std::string mine = timings_message(timings(), host_name(), longest_message(job));
  return timings_merger().merge(exchange(job, mine, where));
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
