#include <thread>

#include <gpuguard/memory.hpp>
#include <gpuguard/detail/memory/block_store.hpp>
#include <gpuguard/detail/memory/pageable_copy.hpp>

#include "stand_in/machine.hpp"
#include "support/gpu.hpp"
#include "support/host.hpp"

using namespace support;
using stand_in::state;
namespace detail = gpuguard::detail;

TEST_SUITE_BEGIN("host_memory");

TEST_CASE("the tightest of the host and its cgroups decides, and cache counts as free") {
  scratch_directory root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 1 kB\nMemAvailable:    1000 kB\n");
  CHECK(detail::host_memory_room(root.path()).bytes == 1'024'000);

  SUBCASE("version 2, limited at the parent") {
    root.write("proc/self/cgroup", "0::/job/step\n");
    root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
    root.write("sys/fs/cgroup/job/memory.max", "5000\n");
    root.write("sys/fs/cgroup/job/memory.current", "4900\n");
    root.write("sys/fs/cgroup/job/memory.stat",
               "file 4500\nshmem 1500\ninactive_file 2000\nactive_file 1000\n");
  }
  SUBCASE("version 1, in a container") {
    root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4900\n");
    root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 3000\n");
  }
  CHECK(detail::host_memory_room(root.path()).bytes == 3100);
  CHECK(detail::host_memory_room(root.path()).limited_by == mentions("cgroup"));
}

TEST_CASE("threads respect the CPU quota and the affinity mask") {
  scratch_directory root;
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "150000 100000\n");
  CHECK(detail::usable_cpus(root.path()) == 1);

  cpu_set_t all;
  cpu_set_t one;
  REQUIRE(sched_getaffinity(0, sizeof all, &all) == 0);
  CPU_ZERO(&one);
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
  const auto threads_when_bound = [&one] {
    sched_setaffinity(0, sizeof one, &one);
    gpuguard::set_copy_threads(1024);
    return gpuguard::copy_threads();
  };
  const unsigned cpus = detail::usable_cpus();
  std::thread([&] { CHECK(threads_when_bound() == cpus); }).join();
  CHECK(threads_when_bound() == 1);
  sched_setaffinity(0, sizeof all, &all);
  gpuguard::set_copy_threads(0);
}

TEST_CASE("the GPU's NUMA node is found, and pages are bound to it") {
  scratch_directory root;
  root.write("sys/devices/system/node/online", "0\n");
  CHECK_FALSE(detail::has_several_numa_nodes(root.path()));
  root.write("sys/devices/system/node/online", "0-1\n");
  CHECK(detail::has_several_numa_nodes(root.path()));
  root.write("sys/bus/pci/devices/0000:3b:00.0/numa_node", "1\n");
  CHECK(detail::numa_node_at("0000:3B:00.0", root.path()) == 1);
  CHECK(detail::numa_node_at("0000:FF:00.0", root.path()) == detail::any_numa_node);

  std::byte* pages = detail::map_pages(detail::huge_page, 0);
  int policy = 0;
  constexpr long of_address = 2;
  // Containers and kernels without NUMA refuse the call.
  if (::syscall(SYS_get_mempolicy, &policy, nullptr, 0, pages, of_address) == 0) CHECK(policy == 1);
  ::munmap(pages, detail::huge_page);
}

TEST_CASE("block sizes waste at most an eighth, and above 64 MiB at most 2%") {
  for (std::size_t bytes = 2048; bytes < (std::size_t{1} << 40U); bytes += bytes / 13 + 1) {
    const std::size_t size = detail::block_size_for(bytes);
    REQUIRE(size >= bytes);
    REQUIRE(size % detail::block_alignment == 0);
    REQUIRE(size - bytes <= bytes / (bytes > detail::largest_classed_block ? 50 : 8));
  }
}

TEST_CASE("the driver's allocator is the fallback, and a failure of both leaves the pool usable") {
  stand_in::reset();
  state().host_register_error = 801;
  CHECK(gpuguard::is_pinned(gpuguard::pinned_buffer<char>(1 << 20).data()));

  state().host_alloc_error = 2;
  const auto refused = thrown_by<gpuguard::error>([] { gpuguard::pinned_buffer<char>(3 << 20).wait(); });
  CHECK(refused.what() == mentions("cannot pin 3.00 MiB of host memory"));
  CHECK(gpuguard::pinned_pool_statistics().reserved_bytes == 0);

  state().host_register_error = state().host_alloc_error = 0;
  CHECK(gpuguard::is_pinned(gpuguard::pinned_buffer<char>(3 << 20).data()));
}

TEST_CASE("a loader thread pins memory without starting a context on GPU 0") {
  stand_in::reset(2);
  REQUIRE(cudaSetDevice(1) == cudaSuccess);
  std::thread([] { CHECK(gpuguard::is_pinned(gpuguard::pinned_buffer<char>(5 << 20).data())); }).join();
  CHECK_FALSE(stand_in::has_context(0));
}

TEST_CASE("registering more untouched memory than the host has is an error") {
  const std::size_t bytes = 2 * detail::host_memory_room().bytes;
  if (bytes == 0) throw std::runtime_error("the host has no memory to spare");
  void* untouched = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(thrown_by<gpuguard::error>([&] {
          const gpuguard::pinned_registration all(untouched, bytes);
        }).what() == mentions("available"));
  ::munmap(untouched, bytes);
}

TEST_CASE("at the limit, a size that could never fit does not wait for copies") {
  stand_in::reset();
  const stream work;
  const device_array<char> on_gpu(1 << 20);
  gpuguard::trim_pinned_pool();
  gpuguard::set_pinned_limit(8 << 20);
  const gpuguard::pinned_buffer<char> held(6 << 20);
  const gate stalled(work);
  gpuguard::pinned_buffer<char>(1 << 20).copy_to_device_async(on_gpu.get(), work);
  CHECK_THROWS_AS(gpuguard::pinned_buffer<char>(4 << 20), gpuguard::error);
  CHECK(stalled.held());
  gpuguard::set_pinned_limit(std::nullopt);
}

TEST_CASE("a crowded host is noticed, and its downloads are left to the driver") {
  using gpuguard::detail::cores, gpuguard::detail::smallest_staged_copy;
  CHECK(smallest_staged_copy(15, false, cores::free) == 8U << 20U);
  CHECK(smallest_staged_copy(15, true, cores::free) == 16U << 20U);
  CHECK(smallest_staged_copy(15, false, cores::busy) == SIZE_MAX);
  CHECK(smallest_staged_copy(15, true, cores::busy) == 32U << 20U);

  std::atomic<bool> done{false};
  std::vector<std::thread> loaders(2 * std::size_t{std::thread::hardware_concurrency()});
  for (std::thread& loader : loaders)
    loader = std::thread([&done] {
      while (!done) continue;
    });
  auto& host = gpuguard::detail::shared_until_fork<gpuguard::detail::cpu_contention>();
  for (int attempt = 0; attempt < 1000 && !host.is_contended(); ++attempt) {
    host.look_again();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  CHECK(host.is_contended());
  done = true;
  for (std::thread& loader : loaders) loader.join();
}

TEST_CASE("sizes that never come again do not pile up") {
  stand_in::reset();
  for (std::size_t mib = 65; mib < 100; mib += 4) gpuguard::pinned_buffer<char>(mib << 20U).wait();
  CHECK(gpuguard::pinned_pool_statistics().reserved_bytes <= std::size_t{256 + 100} << 20U);
}

TEST_CASE("a ring's batch is not overwritten while another GPU is current, or works on it") {
  stand_in::reset(2);
  gpuguard::prefetch_ring<int> ring(1, [](gpuguard::span<int> batch, std::uint64_t index) {
    batch[0] = static_cast<int>(index);
    return batch.size();
  });
  REQUIRE(cudaSetDevice(1) == cudaSuccess);
  const stream created;
  const raw_pinned<int> seen(1);
  for (cudaStream_t work : {static_cast<cudaStream_t>(created), cudaStreamLegacy}) {
    auto batch = ring.next(work);
    if (work == cudaStreamLegacy) GPUGUARD_CHECK(cudaSetDevice(0));
    const auto index = static_cast<int>(batch.index());
    keep_busy(work, std::chrono::milliseconds(100));
    GPUGUARD_CHECK(cudaMemcpyAsync(seen.get(), batch.data(), sizeof(int), cudaMemcpyDeviceToHost, work));
    batch = {};
    GPUGUARD_CHECK(cudaStreamSynchronize(work));
    CHECK(*seen.get() == index);
  }
}

TEST_SUITE_END();
