#pragma once

#include <cstdlib>
#include <string>
#include <utility>

#include <gpuguard/cluster/collective_preflight.hpp>
#include <gpuguard/detail/cluster/exchange.hpp>
#include <gpuguard/detail/cluster/merged_report.hpp>
#include <gpuguard/detail/preflight/enforce.hpp>
#include <gpuguard/detail/preflight/probe_host.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void note_versions(const snapshot& host, rank_account& account) {
  account.driver = host.driver.kernel_module_version;
  if (host.driver.cuda_version)
    append_item(account.driver, "for CUDA " + cuda_version_text(*host.driver.cuda_version), " ");
  if (host.cudnn && host.cudnn->loaded_by_app == true && host.cudnn->loaded_version)
    account.cudnn = cudnn_version_text(*host.cudnn->loaded_version);
  if (const library_snapshot* nccl = nccl_of(host); nccl != nullptr && nccl->version)
    account.nccl = cat(*nccl->version / 10000, ".", *nccl->version / 100 % 100, ".", *nccl->version % 100);
  if (host.devices.empty() || host.devices.front().candidate) return;
  account.gpu_model = host.devices.front().name;
  if (host.devices.size() == 1) account.gpu_uuid = host.devices.front().uuid;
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
inline rank_account own_account(const requirements& needs, calling_file caller, const step_agreement& agree) {
  rank_account account;
  std::string reason;
  const auto judge_own = [&] {
    const snapshot host = probe_host(input_for({}, needs), needs, caller, false, agree);
    account.own = judge(host, needs);
    note_versions(host, account);
  };
  const operator_switches switches{};
  if (!run_contained(judge_own, reason)) {
    // Said now: the others may be waiting in the workload's all-reduce, and then no report will come.
    if (needs.load.workload)
      warn_once("collective workload", cat("the preflight on ", host_name(), " threw: ", reason));
    account.own.host = host_name();
    finding thrown = thrown_verdict("its preflight", reason);
    thrown.check = rank_error_check;
    switches.apply(thrown, needs.strict);
    account.own.findings = {thrown};
  }
  finding difference{ranks_check, status::warn};
  switches.apply(difference, needs.strict);
  account.difference = difference.status;
  return account;
}

/// On a failure no rank returns before the report is out: a launcher kills the whole job when the first rank
/// exits.
inline void print_once(const communicator& job, const report& result) {
  if (job.rank() == 0) print_if_any(result, status::warn);
  if (!result.ok()) exchange_number(job, 0);
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE report run_preflight(const communicator& job, const requirements& needs,
                                            detail::calling_file caller) {
  detail::lockstep steps(job);
  const detail::rank_account own = detail::own_account(needs, caller, [&steps] { return steps.vote(true); });
  steps.vote(false);
  const std::string mine = detail::account_message(own, detail::longest_message(job));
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

GPUGUARD_DETAIL_END_INTERFACE
