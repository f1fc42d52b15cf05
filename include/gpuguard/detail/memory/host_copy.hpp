#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>

#include <gpuguard/detail/memory/crowding.hpp>
#include <gpuguard/detail/memory/pinned_pool.hpp>
#include <gpuguard/detail/memory/pointer_facts.hpp>
#include <gpuguard/detail/memory/staged_copy.hpp>
#include <gpuguard/memory/is_pinned.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class cores { free, crowded };

/// Below this size, waking the workers costs more than they save. The driver alone is as fast as one thread
/// of ours when it uploads, and as two when it downloads. So without free cores only an upload can win, if it
/// is long enough to outweigh the wait for a worker's time slice.
inline std::size_t smallest_staged_copy(unsigned threads, bool to_device, cores host) {
  if (threads <= (to_device ? 1U : 2U) || (host == cores::crowded && !to_device))
    return std::numeric_limits<std::size_t>::max();
  const std::size_t least_mib = host == cores::crowded ? 32 : (to_device ? 16 : 8);
  return std::max(least_mib << 20U, (std::size_t{64} << 20U) / threads);
}

/// Chooses how to make one copy.
class host_copy {
 public:
  host_copy(void* to, const void* from, std::size_t bytes, bool to_device, cudaStream_t stream)
      : to_(static_cast<std::byte*>(to)),
        from_(static_cast<const std::byte*>(from)),
        host_(to_device ? from_ : to_),
        bytes_(bytes),
        to_device_(to_device),
        stream_(stream) {}

  call_status run() {
    const unsigned threads = copy_threads();
    const std::size_t on_free_cores = smallest_staged_copy(threads, to_device_, cores::free);
    if (bytes_ < on_free_cores || is_pinned(host_)) return run(on_free_cores);
    const std::size_t on_crowded_cores = smallest_staged_copy(threads, to_device_, cores::crowded);
    crowding& host = shared_until_fork<crowding>();
    const bool must_look = bytes_ < on_crowded_cores && host.is_unknown();
    if (const call_status begun = must_look ? begin_while_looking(host) : call_status{}; begun.failed())
      return begun;
    const call_status status =
        run(host.is_crowded() || (must_look && host.is_looking()) ? on_crowded_cores : on_free_cores);
    host.look_again();
    return status;
  }

  call_status run(std::size_t stage_from) {
    pinned_block* block = pool().block_at(host_);
    if (block != nullptr && bytes_ <= static_cast<std::size_t>(block->data + block->size - host_)) {
      return block->copies.track(stream_, to_device_ ? gpu_access::reads : gpu_access::writes,
                                 [this] { return direct(); });
    }
    const call_status found = find_context(stream_, owner_);
    if (found.failed()) return found;
    const context_scope current(owner_);
    if (bytes_ >= stage_from && pointer_facts(host_).is_ordinary()) {
      if (const auto status = staged()) return *status;
    }
    const call_status status = direct();
    // CUDA promises only that a download to ordinary memory "might" have finished when its call returns.
    if (!status.failed() && !to_device_ && !is_pinned(host_)) return wait_for_stream();
    // CUDA refuses a range that is only partly pinned.
    if (status.code == cu::invalid_value && is_pinned(host_) &&
        pointer_facts(host_).allocation != pointer_facts(host_ + bytes_ - 1).allocation) {
      // Unlike ordinary memory, the pinned parts may still be the target of queued work.
      const call_status waited = to_device_ ? wait_for_stream() : call_status{};
      return waited.failed() ? waited : staged().value_or(status);
    }
    return status;
  }

 private:
  /// Has the driver copy the first pieces, so that waiting for the answer costs nothing. Free cores answer
  /// sooner.
  call_status begin_while_looking(crowding& host) {
    constexpr std::size_t piece = std::size_t{4} << 20U;
    host.look_again();
    for (int pieces = 0; pieces < 8 && bytes_ > 2 * piece && host.is_looking(); ++pieces) {
      if (!pointer_facts(host_ + piece).is_ordinary()) break;
      const call_status status = host_copy(to_, from_, piece, to_device_, stream_).run(bytes_);
      if (status.failed()) return status;
      *this = host_copy(to_ + piece, from_ + piece, bytes_ - piece, to_device_, stream_);
    }
    return {};
  }

  [[nodiscard]] call_status direct() const {
    return {driver().copy_async(to_, from_, bytes_, stream_), "cuMemcpyAsync"};
  }

  [[nodiscard]] call_status wait_for_stream() const {
    if (capture_state_of(stream_) == capture_state::capturing) return {};
    const capture_safe_scope capture_safe;
    return {driver().stream_synchronize(stream_), "cuStreamSynchronize"};
  }

  /// Nothing if the copy cannot be staged: a graph must copy when it is launched, and the pool may be full.
  std::optional<call_status> staged() {
    if (capture_state_of(stream_) != capture_state::none) return std::nullopt;
    const staging_plan plan(bytes_, copy_threads());
    std::optional<error> refused;
    pinned_block* ring = pool().allocate(plan.ring_bytes(), pinned_flags::none, refused, false);
    if (ring == nullptr) return std::nullopt;

    const capture_safe_scope capture_safe;
    const auto copy = [&] {
      return staged_copy(to_, from_, bytes_, to_device_, plan, ring->data, stream_, owner_).run();
    };
    const call_status status = to_device_ ? ring->copies.track(stream_, gpu_access::reads, copy) : copy();
    // Transfers that went out before a failure still use the ring.
    if (status.failed() && wait_for_stream().failed()) ring->copies.note(stream_, gpu_access::reads);
    release_pinned(ring);
    return status;
  }

  std::byte* to_;
  const std::byte* from_;
  const std::byte* host_;
  std::size_t bytes_;
  bool to_device_;
  cudaStream_t stream_;
  context owner_;
};

GPUGUARD_DETAIL_END_INTERNAL
