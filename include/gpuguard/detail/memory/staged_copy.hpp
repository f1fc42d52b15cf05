#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <vector>

#include <gpuguard/detail/driver/event.hpp>
#include <gpuguard/detail/memory/chunk_board.hpp>
#include <gpuguard/detail/new_shared.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One copy between ordinary memory and the device, through a ring of pinned slots. Workers move chunks
/// between the memory and the ring. The calling thread makes every CUDA call, so any stream will do, its own
/// default too.
class staged_copy {
 public:
  /// The stream's context must be current, and captures guarded.
  staged_copy(std::byte* to, const std::byte* from, std::size_t bytes, bool to_device,
              const staging_plan& plan, std::byte* ring, cudaStream_t stream, const context& owner)
      : to_(to),
        from_(from),
        to_device_(to_device),
        plan_(plan),
        stream_(stream),
        owner_(owner),
        board_(new_shared<chunk_board>(to, from, bytes, to_device, plan, ring)) {}

  /// On return the ordinary memory is done with. An upload may still be reading the ring.
  call_status run() {
    const helpers workers(plan_.helpers, [board = board_] { board->help(); });
    // It never yields: on a busy host, the core would be gone for milliseconds.
    patient_wait wait;
    while (!status_.failed() && (to_device_ ? issued_ : moved_in_order_) < plan_.chunks) {
      if (advance() || board_->move_one()) {
        wait.reset();
      } else {
        wait.sleep_if_long();
      }
    }
    for (const std::size_t claimed = board_->close(); moved_in_order_ < claimed; wait.sleep_if_long())
      count_moved();
    return status_;
  }

 private:
  struct transfer {
    shared_event done;
    std::size_t end;
  };

  // Few and long transfers keep the link full; each has a fixed cost of some microseconds.
  static constexpr std::size_t most_in_flight = 3;
  static constexpr std::size_t longest_transfer = std::size_t{8} << 20U;

  /// Each of these returns whether anything happened.
  bool advance() {
    const bool moved = count_moved();
    const bool retired = retire_transfer();
    return issue_transfer() || retired || moved;
  }

  bool count_moved() {
    const std::size_t before = moved_in_order_;
    while (moved_in_order_ < plan_.chunks && board_->has_moved(moved_in_order_)) ++moved_in_order_;
    return moved_in_order_ != before;
  }

  bool retire_transfer() {
    if (in_flight_.empty()) return false;
    const int code = driver().event_query(in_flight_.front().done.get());
    if (code == cu::not_ready) return false;
    if (code != cu::success) return succeeded({code, "cuEventQuery"});
    // An upload has emptied its slots; a download has filled them.
    board_->open_up_to(in_flight_.front().end + (to_device_ ? plan_.slots : 0));
    spare_events_.push_back(std::move(in_flight_.front().done));
    in_flight_.pop_front();
    return true;
  }

  bool issue_transfer() {
    // Once the workers need no more slots, an upload has no reason to wait for the stream.
    const bool all_staged = to_device_ && moved_in_order_ == plan_.chunks;
    if (status_.failed() || (in_flight_.size() >= most_in_flight && !all_staged)) return false;
    const std::size_t ready =
        to_device_ ? moved_in_order_ : std::min(plan_.chunks, moved_in_order_ + plan_.slots);
    // A download starts and ends with short transfers, so that the workers can start early and finish soon.
    const std::size_t ramp =
        to_device_ ? plan_.chunks : std::max<std::size_t>(1, std::min(issued_, (plan_.chunks - issued_) / 3));
    const std::size_t end = std::min({ready, round_up(issued_ + 1, plan_.slots),
                                      issued_ + std::min(ramp, longest_transfer / plan_.chunk_bytes)});
    if (end <= issued_) return false;

    const std::size_t at = board_->offset_of(issued_);
    const int code = driver().copy_async(to_device_ ? to_ + at : board_->slot_of(issued_),
                                         to_device_ ? board_->slot_of(issued_) : from_ + at,
                                         board_->offset_of(end) - at, stream_);
    issued_ = end;
    return succeeded({code, "cuMemcpyAsync"}) && (all_staged || mark(end));
  }

  bool mark(std::size_t end) {
    if (spare_events_.empty() &&
        !succeeded(make_event(owner_, cu::event_disable_timing, spare_events_.emplace_back()))) {
      return false;
    }
    in_flight_.push_back({std::move(spare_events_.back()), end});
    spare_events_.pop_back();
    return succeeded({driver().event_record(in_flight_.back().done.get(), stream_), "cuEventRecord"});
  }

  bool succeeded(const call_status& status) {
    if (status.failed()) status_ = status;
    return !status.failed();
  }

  std::byte* const to_;
  const std::byte* const from_;
  const bool to_device_;
  const staging_plan plan_;
  CUstream_st* const stream_;
  const context owner_;
  const std::shared_ptr<chunk_board> board_;

  std::size_t moved_in_order_ = 0;
  std::size_t issued_ = 0;
  std::list<transfer> in_flight_;
  std::vector<shared_event> spare_events_;
  call_status status_;
};

GPUGUARD_DETAIL_END_INTERNAL
