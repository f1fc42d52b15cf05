#include <limits>
#include <tuple>

#include <gpuguard/gpuguard.hpp>

#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace gpuguard;
using std::tuple;

namespace {

/// Zero, false, null, or without a value.
template <class... Values>
bool unset(const Values&... values) {
  return (!values && ...);
}

template <class... Values>
bool all_empty(const Values&... values) {
  return (values.empty() && ...);
}

template <class... Times>
bool no_time(Times... times) {
  return ((times.count() == 0) && ...);
}

}  // namespace

TEST_SUITE_BEGIN("defaults");

TEST_CASE("options keep their defaults") {
  const requirements needs;
  CHECK(tuple(needs.cudnn, needs.benchmark_mode, needs.fixed_shapes, needs.start_cuda) ==
        tuple(usage::automatic, usage::automatic, true, true));
  CHECK((unset(needs.allow_jit, needs.strict, needs.all_devices, needs.min_gpus, needs.min_free_memory_bytes,
               needs.read_libtorch, needs.load.duration.count(), needs.load.workload, needs.load.progress) &&
         all_empty(needs.ignore_modules, needs.devices, needs.custom_checks)));
  const requirements training = requirements::cudnn_training();
  CHECK(tuple(training.cudnn, training.benchmark_mode) == tuple(usage::required, usage::required));

  const watch_options watching;
  CHECK(tuple(watching.interval, watching.quiet_time, watching.fail_after, watching.log) ==
        tuple(500ms, 30s, 10s, true));
  CHECK((unset(watching.all_devices, watching.on_change) && watching.devices.empty()));

  const tuner_options tuning;
  CHECK(tuple(tuning.cache_path, tuning.workspace_limit_bytes, tuning.deterministic) ==
        tuple("", std::numeric_limits<std::size_t>::max(), false));
  const candidate way;
  const tuning_key key;
  CHECK((way.deterministic && unset(way.run, way.workspace_bytes) &&
         all_empty(way.name, key.operation, key.shape, key.version)));
}

TEST_CASE("results keep their defaults") {
  const finding found;
  CHECK((found.status == status::unknown &&
         all_empty(found.check, found.subject, found.summary, found.evidence, found.fix, found.ranks)));
  const scope_timing scope;
  CHECK((scope.kind == timer_kind::async &&
         unset(scope.device, scope.calls, scope.measured, scope.sampled_out, scope.pending,
               scope.not_measured, scope.replays, scope.total)));
  const scope_across_ranks across;
  const rank_timings job;
  CHECK((across.kind == timer_kind::async && no_time(across.min, across.median, across.max) &&
         unset(across.ranks, across.slowest_rank, across.straggler, across.slowest_was_throttled, job.ranks,
               job.incomplete_ranks)));
  const tuned_problem problem;
  const tuning_report tuned;
  CHECK((problem.origin == plan_origin::timed &&
         unset(problem.uses, tuned.candidates_timed, tuned.heuristic_answers) &&
         no_time(problem.time, problem.heuristic_time, problem.search_time, tuned.time, tuned.heuristic_time,
                 tuned.search_time)));
}

// These are also what a stored snapshot means by leaving a key out.
TEST_CASE("snapshots keep their defaults") {
  const snapshot host;
  const device_snapshot gpu;
  const container_group group;
  const libtorch_state torch;
  CHECK((host.driver.cuda_started && host.benchmark_mode.observable && group.count == 1));
  CHECK(unset(host.files_only, host.driver.forked, host.benchmark_mode.deterministic, gpu.candidate,
              gpu.failed_under_load, gpu.pcie.under_load, gpu.pcie.bypassed, device_sample().at.count(),
              group.ptx_bytes, group.debug, group.zstd, group.maybe_empty, module_snapshot().executable,
              cudnn_library().optional, torch.benchmark_mode, torch.deterministic));
}

TEST_CASE("arguments keep their defaults") {
  const error failure("message", error_source::usage);
  CHECK(unset(failure.code(), *failure.call(), failure.where().line));
  CHECK(stream_ref().get() == cudaStreamLegacy);

  const report result{"host", {}, {}, {{"driver", status::pass, "GPU 0", "fine", "seen"}}};
  CHECK(to_text(result) == to_text(result, {false, false}));
  const support::scoped_variable no_request("GPUGUARD_REPORT", nullptr);
  const support::outcome printed = support::run_in_child([&] {
    print_report(result);
    print_timings();
    return 0;
  });
  CHECK(printed.err == to_text(result));
  CHECK(printed.out == to_text(timings()));
}

TEST_SUITE_END();
