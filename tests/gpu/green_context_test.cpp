#include <cuda.h>

#include <gpuguard/memory.hpp>
#include <gpuguard/detail/base/driver_api.hpp>

#include "support/timings.hpp"

using namespace std::chrono_literals;
using namespace support;

// The tests do not link the driver, as they must start where there is none.
#define DRIVER(function) gpuguard::detail::driver().library.find<decltype(function)>(#function)

TEST_SUITE_BEGIN("green_context");

TEST_CASE_FIXTURE(fresh_timings, "timers and copies work on a green context's stream") {
#if CUDA_VERSION >= 12050
  if (DRIVER(cuGreenCtxStreamCreate) == nullptr)
    skip_suite("green contexts' streams need a CUDA 12.5 driver");
  CUdevResource processors{};
  CUdevResourceDesc description = nullptr;
  // Left to the end of the process: a context that gpuguard has used must outlive its last call.
  CUgreenCtx green = nullptr;
  CUstream lane = nullptr;
  GPUGUARD_CHECK(DRIVER(cuDeviceGetDevResource)(0, &processors, CU_DEV_RESOURCE_TYPE_SM));
  GPUGUARD_CHECK(DRIVER(cuDevResourceGenerateDesc)(&description, &processors, 1));
  GPUGUARD_CHECK(DRIVER(cuGreenCtxCreate)(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  GPUGUARD_CHECK(DRIVER(cuGreenCtxStreamCreate)(&lane, green, CU_STREAM_NON_BLOCKING, 0));

  const device_array<int> sevens(std::vector<int>(100, 7));
  gpuguard::pinned_buffer<int> buffer(100);
  keep_busy(lane, 1ms);
  {
    GPUGUARD_ASYNC_TIMER("green", lane);
    keep_busy(lane, 20ms);
    buffer.copy_from_device_async(sevens.get(), lane);
  }
  CHECK(buffer[99] == 7);
  CHECK(milliseconds(scope_at({"green"}).total) >= 20);
#else
  skip_suite("green contexts' streams need CUDA 12.5");
#endif
}

TEST_SUITE_END();
