#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

#include <cstdlib>

#include "support/host.hpp"

int main(int argc, char** argv) {
  // Streams that share a hardware queue hold each other up, which would defeat the tests that stall one.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess || devices == 0) {
    support::skip_suite(std::string("no GPU: ") + cudaGetErrorName(status));
  }
  return doctest::Context(argc, argv).run();
}
