#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/memory/block_handle.hpp>
#include <gpuguard/detail/memory/ring_calls.hpp>
#include <gpuguard/memory/pinned_pool.hpp>
#include <gpuguard/memory/span.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

template <class T>
class prefetch_ring;

/// One batch in device memory. Keep it until all work on it has been put on the stream that it was taken for;
/// that stream must outlive it. It converts to false at the end of the data.
template <class T>
class device_batch {
 public:
  device_batch() noexcept = default;
  device_batch(device_batch&&) noexcept = default;
  device_batch& operator=(device_batch&&) noexcept = default;
  ~device_batch() = default;

  explicit operator bool() const noexcept { return slot_ != nullptr; }
  [[nodiscard]] T* data() const noexcept {
    return slot_ != nullptr ? static_cast<T*>(slot_->device) : nullptr;
  }
  [[nodiscard]] std::size_t size() const noexcept { return slot_ != nullptr ? slot_->count : 0; }
  /// Batches are numbered from 0.
  [[nodiscard]] std::uint64_t index() const noexcept { return slot_ != nullptr ? slot_->index : 0; }

 private:
  friend class prefetch_ring<T>;

  explicit device_batch(std::shared_ptr<const detail::batch_handle> slot) : slot_(std::move(slot)) {}

  std::shared_ptr<const detail::batch_handle> slot_;
};

/// Fills and uploads the next batches, on a thread and a stream of its own, while the current one is
/// computed.
template <class T>
class prefetch_ring {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= detail::block_alignment,
                "prefetch_ring needs a trivially copyable type");

 public:
  /// Writes batch `index`, and returns how many elements it wrote; 0 ends the data.
  using fill_function = std::function<std::size_t(span<T> batch, std::uint64_t index)>;

  /// Holds `depth` batches of up to `capacity` elements, pinned and on the current device, and starts
  /// filling. Throws `error` if the memory is not to be had.
  GPUGUARD_DETAIL_THROWS prefetch_ring(std::size_t capacity, fill_function fill, std::size_t depth = 2,
                                       source_location where = source_location::current())
      : ring_(detail::make_ring({sizeof(T), capacity, depth}, untyped(std::move(fill), capacity),
                                detail::call_site(where))) {
    // Only now: the fill function may use this object.
    detail::start_filling(*ring_);
  }
  prefetch_ring(const prefetch_ring&) = delete;
  prefetch_ring& operator=(const prefetch_ring&) = delete;

  /// Waits for the fill that is under way, and for the GPU's work on the batches.
  ~prefetch_ring() = default;

  /// The next batch, ready for work on `stream`. It waits for the fill, but never for the upload.
  /// After the good batches it throws what the fill function threw, or `error` if CUDA failed.
  [[nodiscard]] GPUGUARD_DETAIL_THROWS device_batch<T> next(
      stream_ref stream = {}, source_location where = source_location::current()) {
    return device_batch<T>(detail::next_batch(*ring_, stream.get(), detail::call_site(where)));
  }

  /// The stream that the uploads run on.
  [[nodiscard]] cudaStream_t upload_stream() const noexcept { return ring_->upload_stream; }

 private:
  static detail::untyped_fill untyped(fill_function fill, std::size_t capacity) {
    if (!fill) return nullptr;
    return [fill = std::move(fill), capacity](void* batch, std::uint64_t index) {
      return fill(span<T>(static_cast<T*>(batch), capacity), index);
    };
  }

  std::shared_ptr<detail::ring_handle> ring_;
};

GPUGUARD_DETAIL_END_INTERFACE
