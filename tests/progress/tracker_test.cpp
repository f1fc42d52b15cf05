// Which launch the tracker blames.

#include "hangs/work_tracker.hpp"
#include "support/text.hpp"

TEST_CASE("a collective is blamed before products on another stream, which may have finished unseen" *
          doctest::test_suite("stalls")) {
  hangs::work_tracker tracker(std::chrono::minutes(5), [](const hangs::stream_key&) { return 7U; });
  tracker.add_launch({nullptr, cudaStreamLegacy}, pulse::kernel_named("nvjet_gemm"), true);
  tracker.add_launch({nullptr, cudaStreamPerThread, 1}, pulse::kernel_named("ncclDevKernel_AllReduce"), true);
  const gpuguard::detail::progress_state state = tracker.state(true);
  REQUIRE(state.unfinished.size() == 2);
  CHECK(state.unfinished[0].is_collective);
}
