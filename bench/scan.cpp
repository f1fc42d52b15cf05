// The scan's time against the number of containers, and against their size.

#include <benchmark/benchmark.h>

#include <cstdio>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>

#include "support/fatbin_builder.hpp"

namespace {

/// Arguments: the containers; the KiB of code in each.
void scan(benchmark::State& state) {
  const std::string code(static_cast<std::size_t>(state.range(1)) << 10U, 'x');
  const std::string container = support::fatbin({support::cubin(90, code)});
  std::FILE* file = std::tmpfile();
  if (file == nullptr) return state.SkipWithError("no temporary file could be made");
  for (std::int64_t i = 0; i < state.range(0); ++i) std::fwrite(container.data(), 1, container.size(), file);
  std::fflush(file);

  const std::string path = "/proc/self/fd/" + std::to_string(fileno(file));
  while (state.KeepRunning()) {
    const auto containers = gpuguard::detail::scan_file(path).module.containers;
    if (containers.empty() || containers.front().count != static_cast<std::uint64_t>(state.range(0))) {
      state.SkipWithError("the scan miscounted");
    }
  }
  std::fclose(file);
}

BENCHMARK(scan)->Args({100, 40})->Args({1000, 40})->Args({100, 4000})->MinTime(0.05);

}  // namespace
