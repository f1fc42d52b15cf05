// What one preflight adds to a fresh process. Arguments are libraries to load first. Prints JSON.

#include <cudnn.h>
#include <dlfcn.h>

#include <cstdio>

#include <gpuguard/gpuguard.hpp>
#include <gpuguard/detail/base/sysfs.hpp>

#include "stopwatch.hpp"

namespace {

double resident_mib() {
  namespace detail = gpuguard::detail;
  return static_cast<double>(
             detail::number_after(detail::read_system_file("/proc/self/status"), "VmRSS").value_or(0)) /
         1024;
}

}  // namespace

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) {
    if (dlopen(argv[i], RTLD_LAZY) == nullptr) throw std::runtime_error(dlerror());
  }
  // The driver's start is the application's own cost, whoever calls it first. The rest is timed after the
  // preflight, so that nothing is warm for it.
  int devices = 0;
  double start_up = 1000 * seconds_for([&] { GPUGUARD_CHECK(cudaGetDeviceCount(&devices)); });

  gpuguard::requirements needs;
  needs.cudnn = gpuguard::usage::required;
  const double resident_before = resident_mib();
  gpuguard::report result;
  const double preflight = 1000 * seconds_for([&] { result = gpuguard::run_preflight(needs); });
  const double resident_added = resident_mib() - resident_before;
  if (!result.ok()) throw gpuguard::preflight_error(result);

  cudnnHandle_t cudnn = nullptr;
  start_up += 1000 * seconds_for([&] { GPUGUARD_CHECK(cudnnCreate(&cudnn)); });
  std::printf("{\"start_up_ms\": %f, \"preflight_ms\": %f, \"preflight_mib\": %f}\n", start_up, preflight,
              resident_added);
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
