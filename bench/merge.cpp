// One rank's work in a collective preflight, once the messages have arrived.

#include <benchmark/benchmark.h>

#include <gpuguard/cluster.hpp>
#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/cluster/merged_report.hpp>

#include "support/simulated_job.hpp"

namespace {

void merge_ranks(benchmark::State& state) {
  auto ranks = support::healthy_ranks(static_cast<int>(state.range(0)));
  for (std::size_t rank = 0; rank < ranks.size(); rank += 7)
    support::add_fault(ranks[rank], "thermal", "too hot");
  const std::vector<std::string> messages = support::messages_of(ranks);
  while (state.KeepRunning())
    benchmark::DoNotOptimize(to_text(gpuguard::detail::report_merger(messages).merge()));
}

BENCHMARK(merge_ranks)->Arg(1000)->Arg(10'000);

}  // namespace
