#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include <gpuguard/detail/memory/upload_slots.hpp>
#include <gpuguard/detail/new_shared.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A `prefetch_ring` without its element type: the slots, and the thread that fills them.
class batch_ring : public ring_handle {
 public:
  batch_ring(ring_shape shape, untyped_fill fill, call_site where)
      : shape_(shape), fill_(std::move(fill)), made_at_(where) {
    if (shape.capacity == 0 || shape.depth < 2 || !fill_) {
      reject("a prefetch_ring needs a capacity, a fill function and a depth of 2 or more", where);
    }
    slots_->allocate(shape.depth, shape.capacity, shape.element_size, where);
    upload_stream = slots_->stream();
  }
  batch_ring(const batch_ring&) = delete;
  batch_ring& operator=(const batch_ring&) = delete;

  ~batch_ring() {
    if (generation_ != process().generation) {
      // A forked child has no thread to join, and must not destroy what that thread was waiting on.
      static_cast<void>(filler_.release());  // NOLINT(bugprone-unused-return-value): left on purpose
      static_cast<void>(new (std::nothrow) auto(std::move(slots_)));
      return;
    }
    slots_->close();
    if (filler_) filler_->join();
  }

  void start() {
    filler_ = std::make_unique<std::thread>([this] { fill_until_closed(); });
  }

  /// Null at the end of the data. The slot goes round again with the last copy of the result.
  std::shared_ptr<const batch_handle> next(cudaStream_t stream, call_site where) {
    if (!slots_->owner().alive()) {
      require({cu::context_is_destroyed, "prefetch_ring::next"}, where);
    }
    // A default stream is that of the ring's GPU, whichever is current.
    batch_user user{stream, slots_->owner()};
    if (!is_default_stream(user.stream)) require(find_context(user.stream, user.owner), where);
    const context_scope current(user.owner);
    if (capture_state_of(stream) != capture_state::none) {
      reject("prefetch_ring::next cannot be captured into a graph", where);
    }
    slots_->give_back_parked(user);
    if (slots_->all_lent()) slots_->reclaim_parked();
    if (slots_->all_lent()) {
      reject("every batch of the prefetch_ring is still held: let one go, or raise the depth", where);
    }
    upload_slot* slot = slots_->take_full();
    if (slot == nullptr) {
      if (failure_) std::rethrow_exception(failure_);
      return nullptr;
    }
    const std::shared_ptr<upload_slot> batch(
        slot, [slots = slots_, user](upload_slot* lent) { slots->give_back(*lent, user); });
    require({driver().stream_wait_event(stream, slot->uploaded.get(), 0), "cuStreamWaitEvent"}, where);
    return batch;
  }

 private:
  void fill_until_closed() {
    const context_scope current(slots_->owner());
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

  void fill_all() {
    for (std::uint64_t index = 0; upload_slot* slot = slots_->take_empty(); ++index) {
      // CUDA may be shutting down on another thread.
      if (!may_call_cuda()) require({cu::deinitialized, "filling a prefetch_ring"}, made_at_);
      require(slot->host->copies.wait(true), made_at_);
      slot->index = index;
      slot->count = fill_(slot->host->data, index);
      if (slot->count == 0) return;
      if (slot->count > shape_.capacity) {
        reject(cat("a prefetch_ring's fill function returned ", slot->count, ", above the capacity of ",
                   shape_.capacity),
               made_at_);
      }
      require(slots_->upload(*slot, slot->count * shape_.element_size), made_at_);
      slots_->put_full(*slot);
    }
  }

  ring_shape shape_;
  untyped_fill fill_;
  call_site made_at_;
  unsigned generation_ = process().generation;
  std::shared_ptr<upload_slots> slots_ = new_shared<upload_slots>();
  std::exception_ptr failure_;
  std::unique_ptr<std::thread> filler_;
};

GPUGUARD_DETAIL_END_INTERNAL
