// The work behind a `prefetch_ring`.

#pragma once

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include <gpuguard/memory.hpp>

#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/memory/pinned_pool.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One batch's place on the host and on the device.
struct upload_slot : batch_handle {
  pinned_block* host = nullptr;
  shared_event uploaded;
  /// It lives in the context of the stream that had the batch last, which may be another GPU's.
  shared_event consumed;
  context consumer;
};

/// The stream that a batch was taken for.
struct batch_user {
  cudaStream_t stream = nullptr;
  context owner;
};

/// The slots of a `prefetch_ring`, on their way round between its thread and its user.
class upload_slots {
 public:
  upload_slots() = default;
  upload_slots(const upload_slots&) = delete;
  upload_slots& operator=(const upload_slots&) = delete;

  ~upload_slots() {
    for (const upload_slot& slot : slots_) release_pinned(slot.host);
    if (stream_ == nullptr || !owner_.alive()) return;
    const context_scope current(owner_);
    const capture_safe_scope capture_safe;
    driver().stream_synchronize(stream_);
    for (const upload_slot& slot : slots_) {
      if (slot.device == nullptr) continue;
      if (slot.consumer.alive()) driver().event_synchronize(slot.consumed.get());
      const call_status status{driver().device_free(slot.device), "cuMemFree"};
      if (status.failed()) warn_once("prefetch_ring", "releasing a prefetch_ring: " + status.text());
    }
    driver().stream_destroy(stream_);
  }

  void allocate(std::size_t depth, std::size_t count, std::size_t element_size, call_site where) {
    require(find_context(cudaStreamLegacy, owner_), where);
    const capture_safe_scope capture_safe;
    require({driver().stream_create(&stream_, cu::stream_non_blocking), "cuStreamCreate"}, where);
    while (slots_.size() < depth) {
      upload_slot& slot = slots_.emplace_back();
      slot.host = allocate_pinned(count, element_size, pinned_flags::none, where);
      require(make_event(owner_, cu::event_disable_timing, slot.uploaded), where);
      require(make_event(owner_, cu::event_disable_timing, slot.consumed), where);
      slot.consumer = owner_;
      require({driver().device_alloc(&slot.device, count * element_size),
               "allocating a prefetch_ring's device memory"},
              where);
      empty_.push_back(&slot);
    }
  }

  [[nodiscard]] const context& owner() const { return owner_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  /// The filling thread calls this. It returns null once the ring is closed.
  upload_slot* take_empty() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !empty_.empty(); });
    return closed_ ? nullptr : pop(empty_);
  }

  /// The context must be current. The device side is overwritten only after its last user's work.
  call_status upload(upload_slot& slot, std::size_t bytes) {
    const driver_api& api = driver();
    const call_status status = slot.host->copies.track(stream_, gpu_access::reads, [&]() -> call_status {
      const int code = slot.consumer.alive() ? api.stream_wait_event(stream_, slot.consumed.get(), 0) : 0;
      if (code != cu::success) return {code, "cuStreamWaitEvent"};
      return {api.copy_async(slot.device, slot.host->data, bytes, stream_), "cuMemcpyAsync"};
    });
    return status.failed() ? status
                           : call_status{api.event_record(slot.uploaded.get(), stream_), "cuEventRecord"};
  }

  void put_full(upload_slot& slot) {
    const std::lock_guard lock(mutex_);
    full_.push_back(&slot);
    changed_.notify_all();
  }

  /// The user's thread calls this. It returns null once the ring is closed and has been drained.
  upload_slot* take_full() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !full_.empty(); });
    if (full_.empty()) return nullptr;
    ++lent_;
    return pop(full_);
  }

  /// Whether `take_full` would wait for a slot that only its caller can give back.
  [[nodiscard]] bool all_lent() {
    const std::lock_guard lock(mutex_);
    return lent_ == slots_.size() && !closed_;
  }

  /// Marks the end of the work that `user` does on the slot, and sends it round again.
  void give_back(upload_slot& slot, const batch_user& user) {
    if (!owner_.alive()) return;
    const bool fenced = !user.owner.alive() || fence(slot, user);
    const std::lock_guard lock(mutex_);
    fenced ? send_round(slot) : parked_.push_back({&slot, user});
  }

  /// Sends round the slots that were given back while `user` was being captured. Those of another stream must
  /// wait for its turn, as only that shows that it still exists.
  void give_back_parked(const batch_user& user) {
    std::unique_lock lock(mutex_);
    std::vector<upload_slot*> own;
    for (const auto& [slot, earlier] : std::exchange(parked_, {})) {
      const bool same = earlier.stream == user.stream && earlier.owner.id == user.owner.id;
      same ? own.push_back(slot) : parked_.push_back({slot, earlier});
    }
    lock.unlock();
    for (upload_slot* slot : own) give_back(*slot, user);
  }

  /// A last resort, as it waits for the whole GPU.
  void reclaim_parked() {
    std::unique_lock lock(mutex_);
    const auto parked = std::exchange(parked_, {});
    lock.unlock();
    for (const auto& [slot, user] : parked) {
      const bool idle = !user.owner.alive() || drain(user.owner);
      lock.lock();
      idle ? send_round(*slot) : parked_.push_back({slot, user});
      lock.unlock();
    }
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  struct parked_slot {
    upload_slot* slot;
    batch_user user;
  };

  /// Hold `mutex_`.
  void send_round(upload_slot& slot) {
    --lent_;
    empty_.push_back(&slot);
    changed_.notify_all();
  }

  /// Returns false during a capture that CUDA lets us see, which the wait would break.
  static bool drain(const context& busy) {
    const context_scope current(busy);
    const capture_safe_scope capture_safe;
    return capture_state_of(cudaStreamLegacy) == capture_state::none &&
           driver().context_synchronize() == cu::success;
  }

  /// Returns false during a capture: a captured event would draw the upload stream into the graph.
  static bool fence(upload_slot& slot, const batch_user& user) {
    const context_scope current(user.owner);
    if (capture_state_of(user.stream) != capture_state::none) return false;
    call_status status;
    if (slot.consumer.id != user.owner.id) {
      status = make_event(user.owner, cu::event_disable_timing, slot.consumed);
      if (!status.failed()) slot.consumer = user.owner;
    }
    if (!status.failed()) status = {driver().event_record(slot.consumed.get(), user.stream), "cuEventRecord"};
    if (status.failed()) {
      warn_once("prefetch_ring", "releasing a batch: " + status.text());
      const capture_safe_scope capture_safe;
      driver().stream_synchronize(user.stream);
    }
    return true;
  }

  static upload_slot* pop(std::vector<upload_slot*>& queue) {
    upload_slot* slot = queue.front();
    queue.erase(queue.begin());
    return slot;
  }

  context owner_;
  cudaStream_t stream_ = nullptr;
  std::list<upload_slot> slots_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<upload_slot*> empty_;
  std::vector<upload_slot*> full_;
  std::vector<parked_slot> parked_;
  std::size_t lent_ = 0;
  bool closed_ = false;
};

/// The slots, and the thread that fills them.
class batch_ring {
 public:
  batch_ring(ring_shape shape, untyped_fill fill, call_site where)
      : shape_(shape), fill_(std::move(fill)), made_at_(where) {
    if (shape.capacity == 0 || shape.depth < 2 || !fill_) {
      reject("a prefetch_ring needs a capacity, a fill function and a depth of 2 or more", where);
    }
    slots_->allocate(shape.depth, shape.capacity, shape.element_size, where);
  }
  batch_ring(const batch_ring&) = delete;
  batch_ring& operator=(const batch_ring&) = delete;

  [[nodiscard]] cudaStream_t upload_stream() const { return slots_->stream(); }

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

  /// Null at the end of the data. The slot goes around again with the last copy of the result.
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
  std::shared_ptr<upload_slots> slots_ = stdx::make_shared<upload_slots>();
  std::exception_ptr failure_;
  std::unique_ptr<std::thread> filler_;
};

GPUGUARD_DETAIL_END_INTERNAL
