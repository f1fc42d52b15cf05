#include <gpuguard/gpuguard.hpp>

#include "support/host.hpp"

using namespace support;

__global__ void built_for_every_gpu() {}
// From foreign_kernel.cu.
__global__ void built_for_turing();

TEST_CASE("assert_kernel asks the driver about one kernel" * doctest::test_suite("kernels")) {
  if (gpuguard::take_snapshot().devices.at(0).capability.value().number() < 75)
    skip_suite("this GPU is older than the kernel's code");
  CHECK_NOTHROW(gpuguard::assert_kernel(built_for_every_gpu));
}

TEST_CASE("a kernel that was built for another GPU is refused" * doctest::test_suite("foreign_kernels")) {
  if (gpuguard::take_snapshot().devices.at(0).capability.value().number() <= 75)
    skip_suite("this GPU is no newer than the kernel that is meant to be too old for it");
  const auto failure =
      thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_kernel(built_for_turing); });
  CHECK(failure.what() == mentions("kernel_test.cu"));
  CHECK(failure.what() == mentions("-gencode arch=compute_"));
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_arch_compatible(); }).what() ==
        mentions("part of it cannot run"));
}
