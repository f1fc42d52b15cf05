#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <thread>
#include <type_traits>
#include <utility>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/memory/upload_slots.hpp>
#include <gpuguard/memory/span.hpp>

namespace gpuguard { inline namespace v1 {

template <class T>
class prefetch_ring;

/// One batch in device memory. Keep it until all work on it has been put on the stream that it was taken for;
/// that stream must outlive it. It converts to false at the end of the data.
template <class T>
class device_batch {
 public:
  device_batch() noexcept = default;
  device_batch(device_batch&& other) noexcept
      : slots_(std::move(other.slots_)), slot_(std::exchange(other.slot_, nullptr)), user_(other.user_) {}
  device_batch& operator=(device_batch&& other) noexcept {
    device_batch taken(std::move(other));
    std::swap(slots_, taken.slots_);
    std::swap(slot_, taken.slot_);
    std::swap(user_, taken.user_);
    return *this;
  }
  ~device_batch() {
    if (slot_ != nullptr) slots_->give_back(*slot_, user_);
  }

  explicit operator bool() const noexcept { return slot_ != nullptr; }
  [[nodiscard]] T* data() const noexcept {
    return slot_ != nullptr ? static_cast<T*>(slot_->device) : nullptr;
  }
  [[nodiscard]] std::size_t size() const noexcept { return slot_ != nullptr ? slot_->count : 0; }
  /// Batches are numbered from 0.
  [[nodiscard]] std::uint64_t index() const noexcept { return slot_ != nullptr ? slot_->index : 0; }

 private:
  friend class prefetch_ring<T>;
  device_batch(std::shared_ptr<detail::upload_slots> slots, detail::upload_slot* slot,
               detail::batch_user user)
      : slots_(std::move(slots)), slot_(slot), user_(user) {}

  std::shared_ptr<detail::upload_slots> slots_;
  detail::upload_slot* slot_ = nullptr;
  detail::batch_user user_;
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
  GPUGUARD_DETAIL_RAISES prefetch_ring(std::size_t capacity, fill_function fill, std::size_t depth = 2,
                                       source_location where = source_location::current())
      : capacity_(capacity), fill_(std::move(fill)), made_at_(where) {
    if (capacity == 0 || depth < 2 || !fill_) {
      detail::reject("a prefetch_ring needs a capacity, a fill function and a depth of 2 or more", where);
    }
    slots_->allocate(depth, capacity, sizeof(T), where);
    filler_ = std::make_unique<std::thread>([this] { fill_until_closed(); });
  }
  prefetch_ring(const prefetch_ring&) = delete;
  prefetch_ring& operator=(const prefetch_ring&) = delete;

  /// Waits for the fill that is under way, and for the GPU's work on the batches.
  ~prefetch_ring() {
    if (generation_ != detail::process().generation) {
      // A forked child has no thread to join, and must not destroy what that thread was waiting on.
      static_cast<void>(filler_.release());  // NOLINT(bugprone-unused-return-value): left on purpose
      static_cast<void>(new (std::nothrow) auto(std::move(slots_)));
      return;
    }
    slots_->close();
    filler_->join();
  }

  /// The next batch, ready for work on `stream`. It waits for the fill, but never for the upload.
  /// After the good batches it throws what the fill function threw, or `error` if CUDA failed.
  [[nodiscard]] GPUGUARD_DETAIL_RAISES device_batch<T> next(
      stream_ref stream = {}, source_location where = source_location::current()) {
    if (!slots_->owner().alive()) {
      detail::require({detail::cu::context_is_destroyed, "prefetch_ring::next"}, where);
    }
    // A default stream is that of the ring's GPU, whichever is current.
    detail::batch_user user{stream.get(), slots_->owner()};
    if (!detail::is_default_stream(user.stream))
      detail::require(detail::find_context(user.stream, user.owner), where);
    const detail::context_scope current(user.owner);
    if (detail::capture_state_of(stream.get()) != detail::capture_state::none) {
      detail::reject("prefetch_ring::next cannot be captured into a graph", where);
    }
    slots_->give_back_parked(user);
    if (slots_->all_lent()) slots_->reclaim_parked();
    if (slots_->all_lent()) {
      detail::reject("every batch of the prefetch_ring is still held: let one go, or raise the depth", where);
    }
    device_batch<T> batch(slots_, slots_->take_full(), user);
    if (batch) {
      detail::require({detail::driver().stream_wait_event(stream.get(), batch.slot_->uploaded.get(), 0),
                       "cuStreamWaitEvent"},
                      where);
    } else if (failure_) {
      std::rethrow_exception(failure_);
    }
    return batch;
  }

  /// The stream that the uploads run on.
  [[nodiscard]] cudaStream_t upload_stream() const noexcept { return slots_->stream(); }

 private:
  GPUGUARD_DETAIL_RAISES void fill_until_closed() {
    const detail::context_scope current(slots_->owner());
#ifdef __cpp_exceptions
    try {
      fill_all();
    } catch (...) {
      failure_ = std::current_exception();
    }
#else
    fill_all();
#endif
    slots_->close();
  }

  GPUGUARD_DETAIL_RAISES void fill_all() {
    for (std::uint64_t index = 0; detail::upload_slot* slot = slots_->take_empty(); ++index) {
      detail::require(slot->host->copies.wait(true), made_at_);
      slot->index = index;
      slot->count = fill_(span<T>(reinterpret_cast<T*>(slot->host->data), capacity_), index);
      if (slot->count == 0) return;
      if (slot->count > capacity_) {
        detail::reject(detail::cat("a prefetch_ring's fill function returned ", slot->count,
                                   ", above the capacity of ", capacity_),
                       made_at_);
      }
      detail::require(slots_->upload(*slot, slot->count * sizeof(T)), made_at_);
      slots_->put_full(*slot);
    }
  }

  std::size_t capacity_;
  fill_function fill_;
  source_location made_at_;
  unsigned generation_ = detail::process().generation;
  std::shared_ptr<detail::upload_slots> slots_ = std::make_shared<detail::upload_slots>();
  std::exception_ptr failure_;
  std::unique_ptr<std::thread> filler_;
};

}}  // namespace gpuguard::v1
