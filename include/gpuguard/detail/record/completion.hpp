// What is left to do to a recording once nothing is added to it. Under `gpuguard run`, another process does
// it.

#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/explain/spans.hpp>
#include <gpuguard/detail/explain/stacks.hpp>
#include <gpuguard/detail/record/symbols.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// CUPTI's own time lies within each launch, and so follows the host's speed. bench/ measures this share.
inline constexpr double cuptis_share_of_a_launch = 0.4;

/// Says so if launches have left no trace on the GPU.
inline std::string why_work_is_missing(const recording& run) {
  text_memo<call_kind> kinds(run.texts, kind_of_call);
  std::size_t launches = 0;
  std::set<std::uint32_t> graphs;
  for (const host_call& call : run.calls) {
    if (kinds(call.name) != call_kind::launch) continue;
    ++launches;
    if (ends_with(run.text(call.name), "GraphLaunch")) graphs.insert(call.id);
  }
  const std::size_t graph_launches = graphs.size();
  for (const gpu_work& each : run.work) graphs.erase(each.call);
  // The latest few may still have been running.
  if (graph_launches > 2 && graphs.size() == graph_launches && (run.work.empty() || graph_launches > 1000))
    return unseen_graph_text;
  if (run.work.empty() && launches > 100)
    return "CUPTI saw launches but no kernels, so it may be older than the GPU; install a newer CUPTI";
  return {};
}

inline recording completed(recording run, symbolizer look_up) {
  for (std::string& text : run.texts) {
    if (starts_with(text, "_Z")) text = demangled(text);
  }
  name_addresses(run, look_up);
  if (run.problem.empty()) run.problem = why_work_is_missing(run);

  text_memo<call_kind> kinds(run.texts, kind_of_call);
  std::vector<nanoseconds> launches;
  std::vector<host_call*> others;
  for (host_call& call : run.calls)
    kinds(call.name) == call_kind::launch ? launches.push_back(call.time.length()) : others.push_back(&call);
  // A launch into a full queue waits for the GPU, so only the quicker ones show the host.
  if (!launches.empty())
    run.cost_per_launch +=
        scaled(std::min<nanoseconds>(quantile(std::move(launches), 0.25), std::chrono::microseconds(50)),
               cuptis_share_of_a_launch);

  std::map<stack_id, std::string> sources;
  {
    const stack_tree stacks(run);
    for (const host_call* call : others) {
      if (sources.count(call->stack) == 0) sources[call->stack] = stacks.place_text(call->stack);
    }
  }
  recording_tables tables(run);
  for (host_call* call : others) call->source = tables.add(sources[call->stack]);
  return run;
}

GPUGUARD_DETAIL_END_INTERNAL
