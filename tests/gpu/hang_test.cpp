#include "support/host.hpp"

using namespace support;

namespace {

std::string said_of(const char* planted) {
  const scratch_directory scratch;
  return run({"CUDA_CACHE_DISABLE=1", GPUGUARD, "run", "--hang-after", "2s", "--state", scratch.path(),
              PLANTED_HANGS, planted, SLOW_TO_COMPILE})
      .err;
}

}  // namespace

TEST_SUITE_BEGIN("hang_after");

TEST_CASE("from outside, a kernel that spins is named, with the line that waits for it") {
  const std::string said = said_of("spin");
  CHECK(said == mentions("the GPU has been stuck"));
  CHECK(said == mentions("in support::wait_kernel("));
  CHECK(said == mentions("is in cudaDeviceSynchronize, at planted_hangs.cu:"));
  CHECK(said == mentions("is making progress again"));
}

TEST_CASE("--kill ends a job whose kernel spins") {
  const scratch_directory scratch;
  const auto job = run(
      {GPUGUARD, "run", "--hang-after", "2s", "--kill", "--state", scratch.path(), PLANTED_HANGS, "spin"});
  CHECK(job.status == 124);
  CHECK(job.err == mentions("in support::wait_kernel("));
  CHECK(job.err != mentions("is making progress again"));
}

TEST_CASE("from outside, the kernel at fault is among the suspects") {
  CHECK(said_of("fault") == mentions("| scatter("));
}

TEST_CASE("from outside, a long compile names its library") {
  CHECK(said_of("compile") == mentions("libslow_to_compile.so, and nothing has run"));
}

TEST_CASE("a queue of slow kernels raises no alarm") {
  const std::string said = said_of("slow");
  CHECK(said == mentions("GPU idle"));
  CHECK(said != mentions("progress"));
}

TEST_CASE("captures beside launches, streams that come and go, and resets are not disturbed") {
  const scratch_directory scratch;
  const auto job =
      run({GPUGUARD, "run", "--hang-after", "2s", "--state", scratch.path(), PLANTED_HANGS, "juggle"});
  CHECK(job.status == 0);
  CHECK(job.err != mentions("progress"));
}

TEST_SUITE_END();
