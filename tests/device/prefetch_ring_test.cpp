#include <atomic>
#include <thread>

#include <gpuguard/memory.hpp>

#include "support/gpu.hpp"
#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;
using ring = gpuguard::prefetch_ring<int>;

namespace {

std::size_t fill_with_index(gpuguard::span<int> batch, std::uint64_t index) {
  std::fill(batch.begin(), batch.end(), static_cast<int>(index));
  return batch.size();
}

}  // namespace

TEST_SUITE_BEGIN("prefetch_ring");

TEST_CASE("a slow consumer sees every batch whole and in order, up to a short last one") {
  const stream work;
  const device_array<int> seen(1950);
  ring batches(100, [](gpuguard::span<int> batch, std::uint64_t index) -> std::size_t {
    fill_with_index(batch, index);
    return index < 19 ? 100 : (index == 19 ? 50 : 0);
  });
  while (const auto batch = batches.next(work)) {
    keep_busy(work, 2ms);
    GPUGUARD_CHECK(cudaMemcpyAsync(seen.get() + 100 * batch.index(), batch.data(), batch.size() * sizeof(int),
                                   cudaMemcpyDeviceToDevice, work));
  }
  work.finish();
  std::vector<int> expected(1950);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = static_cast<int>(i / 100);
  CHECK((seen.read() == expected));
  CHECK_FALSE(batches.next(work));
}

// Under ThreadSanitizer this also shows that the ring is whole before its thread starts.
TEST_CASE("the first fill may use its own ring") {
  std::atomic<cudaStream_t> seen{nullptr};
  ring batches(1, [&](gpuguard::span<int>, std::uint64_t) -> std::size_t {
    seen = batches.upload_stream();
    return 0;
  });
  CHECK_FALSE(batches.next());
  CHECK(seen == batches.upload_stream());
}

TEST_CASE("the next batch is uploaded while the current one computes") {
  const stream work;
  ring batches(100, fill_with_index);
  const gate computing(work);
  const auto current = batches.next(work);
  const auto next = batches.next(work);
  GPUGUARD_CHECK(cudaStreamSynchronize(batches.upload_stream()));
  int uploaded = 0;
  GPUGUARD_CHECK(cudaMemcpy(&uploaded, next.data(), sizeof uploaded, cudaMemcpyDeviceToHost));
  CHECK(uploaded == 1);
  CHECK(computing.held());
  CHECK(thrown_by<gpuguard::error>([&] { static_cast<void>(batches.next(work)); }).what() ==
        mentions("still held"));
}

TEST_CASE("a failed fill is thrown after the good batches") {
  ring batches(10, [](gpuguard::span<int> batch, std::uint64_t index) {
    if (index == 1) throw std::runtime_error("shard 7 is corrupt");
    return batch.size();
  });
  CHECK(batches.next().size() == 10);
  CHECK_THROWS_WITH(static_cast<void>(batches.next()), "shard 7 is corrupt");
}

TEST_CASE("bad arguments are refused") {
  CHECK_THROWS_AS(ring(0, fill_with_index), gpuguard::error);
  CHECK_THROWS_AS(ring(10, fill_with_index, 1), gpuguard::error);
  ring overfull(10, [](gpuguard::span<int>, std::uint64_t) { return std::size_t{11}; });
  CHECK(thrown_by<gpuguard::error>([&] { static_cast<void>(overfull.next()); }).what() ==
        mentions("above the capacity of 10"));
}

TEST_CASE("a batch may outlive its ring, and then everything is given back") {
  gpuguard::device_batch<int> kept = ring(10, fill_with_index).next();
  int first = -1;
  GPUGUARD_CHECK(cudaMemcpy(&first, kept.data(), sizeof first, cudaMemcpyDeviceToHost));
  CHECK(first == 0);
  kept = {};
  CHECK(gpuguard::pinned_pool_statistics().in_use_bytes == 0);
}

TEST_CASE("a batch that is let go inside a capture is not overwritten when the next is for another stream") {
  const stream first;
  const stream second;
  const raw_pinned<int> seen(1);
  ring batches(16, fill_with_index);
  auto batch = batches.next(first);
  keep_busy(first, 200ms);
  GPUGUARD_CHECK(cudaMemcpyAsync(seen.get(), batch.data(), sizeof(int), cudaMemcpyDeviceToHost, first));
  const graph captured(first, [&] {
    keep_busy(first, 1ms);
    batch = {};
  });
  for (std::uint64_t index = 1; index < 4; ++index) CHECK(batches.next(second).index() == index);
  // Holding one takes the ring's whole depth.
  const auto held = batches.next(second);
  CHECK(batches.next(second).index() == 5);
  first.finish();
  CHECK(*seen.get() == 0);
}

TEST_SUITE_END();
