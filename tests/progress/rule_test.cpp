#include <csignal>

#include "hangs/job_rule.hpp"
#include "progress/made_up_states.hpp"
#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;
using gpuguard::status;
using hangs::life;
using hangs::observed_state;

namespace {

gpuguard::report judge_job(const std::vector<observed_state>& states) {
  return as_report(states, judge_processes(states));
}

gpuguard::finding first_of(const std::vector<observed_state>& states) {
  return judge_processes(states).front();
}

}  // namespace

TEST_SUITE_BEGIN("rule");

TEST_CASE("a process fails at its limit, and only once it has been examined") {
  observed_state state = stalled_process("spin");
  CHECK(first_of({state}).summary == "the GPU has been stuck for 5 min in spin on stream 7");
  state.progress.is_examined = false;
  CHECK(first_of({state}).status == status::pass);
  state.progress.is_examined = true;
  state.progress.quiet -= 1ms;
  CHECK(first_of({state}).status == status::pass);
}

TEST_CASE("the threads tell the stalls apart that have no kernel") {
  observed_state state = stalled_process();
  state.progress.threads = {
      {1, "", "train.py:9 in main, through torch/utils/data/dataloader.py:1285 in _try_get_data"}};
  CHECK(first_of({state}).summary == mentions("idle"));
  CHECK(first_of({state}).fix == mentions("num_workers=0"));
  state.progress.threads.push_back({2, "cuDevicePrimaryCtxRetain"});
  CHECK(first_of({state}).summary == mentions("cuDevicePrimaryCtxRetain does not return"));
  state.progress.threads.push_back({3, "cudaStreamSynchronize"});
  state.progress.threads.back().waits_for_gpu = true;
  CHECK(first_of({state}).summary == mentions("stuck for 5 min, though no kernel"));
  state.progress.threads.push_back({4, "cudaLaunchKernel", "", true, "/opt/libold.so"});
  state.progress.unfinished = {{"the kernel being compiled"}};
  CHECK(first_of({state}).summary == mentions("compiling PTX for /opt/libold.so"));
}

TEST_CASE("a fault's kernel is named only if nothing else was unfinished") {
  observed_state state = moving_process();
  state.progress.fault = 700;
  CHECK(first_of({state}).summary == "it died of an illegal address (CUDA error 700) in relu");
  state.progress.is_approximate = true;
  CHECK(first_of({state}).summary == mentions("the suspects are relu"));
  state.progress.fault = 214;
  CHECK(first_of({state}).fix == mentions("not at fault"));
}

TEST_CASE("what cannot be seen is unknown, and what has not begun or is suspended is skipped") {
  observed_state state = stalled_process();
  state.life = life::suspended;
  CHECK(first_of({state}).status == status::skipped);
  state.life = life::running;
  state.progress.has_launched = false;
  CHECK(first_of({state}).status == status::skipped);
  state.not_watched = "CUPTI was not found";
  CHECK(first_of({state}).status == status::unknown);
}

TEST_CASE("an idle process only warns while the job moves, and not at all if its children do") {
  observed_state child = moving_process(200);
  CHECK(first_of({stalled_process(), child}).status == status::warn);
  CHECK(first_of({stalled_process("spin"), child}).status == status::fail);
  child.process.ancestors = {150, 100, 1};
  CHECK(first_of({stalled_process(), child}).status == status::pass);
  child.process.job = "another";
  CHECK(first_of({stalled_process(), child}).status == status::fail);
}

TEST_CASE("an idle parent's time runs from its child's last work, also when that child has ended") {
  observed_state child = moving_process(200);
  child.process.ancestors = {100, 1};
  child.exit_status = 0;
  child.progress.quiet = 1min;
  for (const life each : {life::running, life::gone}) {
    child.life = each;
    child.age = 3min;
    CHECK(first_of({stalled_process(), child}).status == status::pass);
    child.age = 4min;
    CHECK(first_of({stalled_process(), child}).status == status::fail);
  }

  child.age = 3min;
  observed_state starting = moving_process(300);
  starting.progress.has_launched = false;
  starting.began = child.written + 1min;
  CHECK(hangs::judge_processes({stalled_process(), child, starting}).front().status == status::pass);
}

TEST_CASE("ranks that wait share one finding, which names the late one and why") {
  const observed_state waiting = stalled_process("ncclDevKernel_AllReduce");
  observed_state dead = moving_process();
  dead.life = life::gone;
  observed_state finished = dead;
  finished.exit_status = 0;
  const std::vector<std::pair<observed_state, std::string>> cases{
      {stalled_process(), "launches nothing"},
      {stalled_process("spin"), "is stuck in other work"},
      {moving_process(), "is still running other work"},
      {dead, "has died"},
      {finished, "has ended"}};
  for (const auto& [late, why] : cases) {
    std::vector<observed_state> ranks;
    ranks.reserve(16);
    for (int rank = 0; rank < 16; ++rank) ranks.push_back(as_rank(rank == 11 ? late : waiting, rank, 16));
    const gpuguard::report result = judge_job(ranks);
    REQUIRE(result.findings.size() == 2);
    CHECK(result.findings[0].subject == "ranks 0-10, 12-15");
    CHECK(result.findings[0].summary ==
          "it waits in a collective, ncclDevKernel_AllReduce, for rank 11 on node1, which " + why);
    CHECK(result.job->hosts == 2);
  }
}

TEST_CASE("no rank is blamed that may have arrived") {
  const observed_state waiting = as_rank(stalled_process("ncclDevKernel_AllReduce"), 0, 2);
  observed_state later = as_rank(moving_process(), 1, 2);
  later.progress.quiet = 4min;
  CHECK(first_of({waiting, later}).summary == mentions("no rank is known to be missing"));
  CHECK(first_of({waiting, as_rank(stalled_process("ncclDevKernel_Broadcast"), 1, 2)}).evidence ==
        mentions("rank 1 on node0 in ncclDevKernel_Broadcast"));
  CHECK(first_of({waiting}).summary == mentions("perhaps for rank 1, of which there is no state"));
  observed_state helper = as_rank(stalled_process("", 300), 1, 2);
  helper.began += 1s;
  CHECK(first_of({waiting, helper, later}).summary == mentions("no rank is known to be missing"));
}

TEST_CASE("a death keeps what was wrong before it, and one from an earlier run fails nothing") {
  observed_state dead = as_rank(stalled_process("spin"), 1, 2);
  dead.life = life::gone;
  dead.signal = SIGTERM;
  CHECK(first_of({dead}).summary ==
        mentions("it died of SIGTERM; its last report was: the GPU has been stuck"));

  observed_state next = as_rank(moving_process(500), 0, 2);
  next.began = dead.written + 1s;
  next.written = next.began + 1s;
  CHECK_FALSE(judge_job({dead, next}).ok());
  next.process.rank = 1;
  CHECK(judge_job({dead, next}).ok());
  CHECK(first_of({dead, next}).summary == mentions("of an earlier run: it died of SIGTERM"));
}

TEST_SUITE_END();
