#include "report/analysed_run.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/step_facts.hpp>

namespace reporting {
namespace {

using namespace gpuguard::detail;
using gpuguard::work_kind;

/// They are in the order of `idle_cause`.
constexpr std::array<const char*, 5> cause_ids{"input_stall", "launch_bound", "host_sync", "pageable_copy",
                                               "allocation"};

std::vector<blamed_gap> blamed_gaps(const step_facts& facts) {
  std::vector<blamed_gap> blamed;
  std::array<nanoseconds, cause_ids.size()> costs{};
  const auto after_gap = [&](const idle_gap& gap, const idle_blame& so_far) {
    const char* cause = nullptr;
    // A gap that is mostly the recorder's, or the GPU's own, is nobody's.
    nanoseconds largest = gap.time.length() / 4;
    for (std::size_t i = 0; i < costs.size(); ++i) {
      const nanoseconds added = so_far.causes[i].cost - std::exchange(costs[i], so_far.causes[i].cost);
      if (added > largest) cause = cause_ids[i];
      largest = std::max(largest, added);
    }
    if (gap.host_late.length().count() == 0) return;
    if (facts.on_unfolding.holds(gap.time.start)) cause = "cudnn_fallback";
    if (facts.on_jit.holds(gap.time.start)) cause = "jit";
    if (cause != nullptr) blamed.push_back({gap.time, cause});
  };
  idle_accountant(facts.line, facts.judged, facts.steps.steady.size(), facts.budget.total())
      .account_for(facts.gaps, after_gap);
  return blamed;
}

void add_idle_time(const step_facts& facts, std::vector<time_use>& uses) {
  nanoseconds left = facts.budget.idle;
  const auto add = [&](const char* what, nanoseconds total) {
    uses.push_back({"idle", cat("idle: ", what), facts.per_step(total)});
    left -= uses.back().time;
  };
  for (std::size_t i = 0; i < cause_ids.size(); ++i) add(cause_ids[i], facts.idle.causes[i].cost);
  add("jit", facts.on_jit.without(facts.line.busy).total());
  add("cudnn_fallback", facts.on_unfolding.without(facts.line.busy).total());
  add("the recording's own cost", facts.idle.own_cost);
  uses.push_back({"idle", "idle: between queued kernels", left});
}

std::vector<time_use> uses_of_time(const step_facts& facts, const gpuguard::explanation& why) {
  std::vector<time_use> uses;
  uses.reserve(why.kernels.size());
  for (const gpuguard::kernel_total& each : why.kernels)
    uses.push_back({"kernel", each.name, facts.per_step(each.time)});
  std::map<std::string, nanoseconds> copies;
  for (const timed_work& each : facts.line.work) {
    if (each.kind != work_kind::kernel && facts.steady.holds(each.time.start))
      copies[name_of(facts.line.run, each)] += each.time.length();
  }
  for (const auto& [name, time] : copies) uses.push_back({"copy", "copy: " + name, facts.per_step(time)});
  add_idle_time(facts, uses);
  return uses;
}

}  // namespace

std::string name_of(const gpuguard::recording& run, const gpuguard::gpu_work& work) {
  switch (work.kind) {
    case work_kind::upload:
      return work.pageable ? "upload from ordinary memory" : "upload";
    case work_kind::download:
      return work.pageable ? "download to ordinary memory" : "download";
    case work_kind::device_copy:
      return "copy on the device";
    case work_kind::fill:
      return "memset";
    default:
      return run.text(work.name);
  }
}

analysed_run analyse(const std::vector<gpuguard::recording>& ranks, gpuguard::explanation why) {
  const auto is_lower = [](const auto& a, const auto& b) { return a.rank < b.rank; };
  return analyse(*std::min_element(ranks.begin(), ranks.end(), is_lower), std::move(why));
}

analysed_run analyse(const gpuguard::recording& run, gpuguard::explanation why) {
  analysed_run analysed{run, std::move(why)};
  if (!analysed.why.gpu) return analysed;
  const step_facts facts(analysed.run, static_cast<std::uint32_t>(*analysed.why.gpu));
  analysed.steps = facts.windows;
  analysed.all_steps = facts.steps.all.empty() ? facts.windows : facts.steps.all;
  analysed.mark = facts.steps.mark;
  analysed.gaps = blamed_gaps(facts);
  analysed.uses = uses_of_time(facts, analysed.why);
  return analysed;
}

}  // namespace reporting
