// States that bench/hangs.py saved on an H100, with their host's name and paths replaced.

#include <filesystem>

#include "hangs/job_rule.hpp"
#include "hangs/observe.hpp"
#include "hangs/state_file.hpp"
#include "support/host.hpp"

using namespace support;

namespace {

const std::string format_1 = FIXTURES "/states/format-1-";

/// As it was judged when it had just been written.
gpuguard::report report_on(const std::string& planted) {
  std::vector<hangs::observed_state> states;
  for (const auto& file : std::filesystem::directory_iterator(format_1 + planted)) {
    const hangs::saved_state saved = hangs::read_state(file.path());
    states.push_back(hangs::observe(saved, saved.written));
  }
  return hangs::as_report(states, hangs::judge_processes(states));
}

}  // namespace

TEST_SUITE_BEGIN("saved_states");

TEST_CASE("each planted case is named") {
  struct expected {
    const char* planted;
    const char* summary;
    const char* evidence;
  };
  const std::vector<expected> cases{
      {"cpp-spin", "gate_signals volatile*) on stream 7", "is in cudaDeviceSynchronize"},
      {"cpp-graph", "in support::wait_kernel(", "the last to finish was update(float*) on stream 13"},
      {"cpp-full-queue", "or soon after it", "is in cudaLaunchKernel"},
      {"cpp-fault", "| scatter(float*, long long) |", "(102 in all)"},
      {"cpp-loader", "the GPU has been idle", "is asleep"},
      {"cpp-compile", "compiling PTX for /opt/job/libslow_to_compile.so", "is in cuLibraryLoadData"},
      {"cpp-killed", "it died of SIGKILL", "not seen to finish: support::wait_kernel("},
      {"pytorch-spin", "in at::cuda::spin_kernel(long) on stream 7", "hangs_in_pytorch.py:29 in train"},
      {"pytorch-fault", "an illegal address (CUDA error 700)", "neg_kernel_cuda"},
      {"pytorch-loader", "the GPU has been idle", "dataloader.py"},
      {"pytorch-compile", "compiling PTX for /opt/job/libslow_to_compile.so", "in compile_ptx"},
      {"pytorch-killed", "it died of SIGKILL", "not seen to finish: at::cuda::spin_kernel(long)"},
      {"pytorch-ranks", "ncclDevKernel_AllReduce_Sum_f32_RING_LL, for rank 1 on node", "in ranks"}};
  for (const expected& each : cases) {
    INFO(std::string(each.planted));
    const gpuguard::finding worst = report_on(each.planted).findings.at(0);
    CHECK(worst.status == gpuguard::status::fail);
    CHECK(worst.summary == mentions(each.summary));
    CHECK(worst.evidence == mentions(each.evidence));
  }
}

TEST_CASE("torchrun, which launches nothing, is not blamed with its ranks") {
  const std::vector<gpuguard::finding> findings = report_on("pytorch-ranks").findings;
  REQUIRE(findings.size() == 3);
  CHECK(findings[1].subject == mentions("rank 1"));
  CHECK(findings[2].status == gpuguard::status::skipped);
}

TEST_CASE("on another host, status gives a process's last report") {
  const outcome shown = run({GPUGUARD, "status", format_1 + "pytorch-spin"});
  CHECK(shown.status == 1);
  CHECK(shown.out == mentions("the GPU has been stuck"));
  CHECK(shown.out == mentions("hangs_in_pytorch.py:29 in train"));
}

TEST_SUITE_END();
