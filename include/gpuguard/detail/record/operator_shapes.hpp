// Notes which of PyTorch's operators makes each launch, with its inputs' shapes. That slows the host down, so
// it is done only for a step or two, whenever a launch comes from a stack that is new.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/record/pytorch_api.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// An operator that this thread is in. PyTorch destroys it when the operator returns.
struct open_operator final : pytorch_range {
  explicit open_operator(std::string inputs)
      : text(std::move(inputs)), outer(std::exchange(innermost(), this)) {}
  open_operator(const open_operator&) = delete;
  open_operator& operator=(const open_operator&) = delete;
  ~open_operator() override { innermost() = outer; }

  static open_operator*& innermost() {
    thread_local open_operator* own = nullptr;
    return own;
  }

  std::string text;
  open_operator* outer;
  /// The operators within one that has a FLOP count are a part of it.
  bool is_counted = false;
  bool has_launched = false;
};

class operator_shapes {
 public:
  explicit operator_shapes(record_log& log) : log_(log) {}

  /// For a launch or a copy of the calling thread, which has its stack.
  void label(host_call& call) {
    if (pytorch_api::found() == nullptr) return;
    std::atomic<bool>& is_known = known_[static_cast<std::size_t>(call.stack)];
    const bool is_new = !is_known.load(std::memory_order_relaxed);
    if (!is_new && watch().handle.load(std::memory_order_relaxed) == 0) return;
    is_known = true;
    if (open_operator* own = open_operator::innermost()) {
      call.operation = log_.add_text(own->text, recording_tables::most_bytes_for_shapes);
      call.continues_operation = std::exchange(own->has_launched, true);
    }
    count_launch(is_new);
  }

  static void stop() {
    if (const std::uint64_t handle = watch().handle.exchange(0)) pytorch_api::found()->stop_watching(handle);
  }

 private:
  struct running_watch {
    static constexpr const char* shared_name = "watch of operators";
    std::atomic<std::uint64_t> handle{0};
    std::atomic<unsigned> generation{0};
    std::atomic<unsigned> operators_since_launch{0};
    std::atomic<bool> has_failed{false};
  };

  static running_watch& watch() { return shared<running_watch>(); }

  /// A stack may launch many times in a step, with other shapes each time, so the watch outlasts the last new
  /// stack.
  void count_launch(bool is_new) {
    constexpr std::size_t fewest_launches = 2000;
    constexpr std::size_t most_launches = 200'000;
    const std::lock_guard lock(mutex_);
    watch().operators_since_launch = 0;
    since_new_ = is_new ? 0 : since_new_ + 1;
    new_stacks_ += is_new ? 1 : 0;
    if (++launches_ > most_launches || since_new_ > std::max(fewest_launches, 2 * new_stacks_)) {
      new_stacks_ = 0;
      stop();
    } else if (is_new && watch().handle == 0 && !watch().has_failed) {
      watch().generation = process().generation.load();
      watch().handle = pytorch_api::found()->watch_operators(on_operator);
    }
  }

  static std::unique_ptr<pytorch_range> on_operator(const void* function) noexcept {
    // A data loader's worker that was forked meanwhile would pay for the rest of its life.
    if (watch().generation != process().generation) return stop(), nullptr;
    // So would a program that has gone on to work on the CPU.
    constexpr unsigned most_without_launch = 5000;
    if (++watch().operators_since_launch > most_without_launch) return stop(), nullptr;
    std::unique_ptr<open_operator> opened;
    const auto open = [&] {
      const std::string_view name = pytorch_api::found()->name_of_range(function);
      const bool is_counted = has_flop_count(name);
      const open_operator* outer = open_operator::innermost();
      if (!starts_with(name, "aten::") || (outer != nullptr && outer->is_counted && !is_counted)) return;
      std::string text = pytorch_api::found()->inputs_text(function, name);
      if (text.empty()) return;
      opened = std::make_unique<open_operator>(std::move(text));
      opened->is_counted = is_counted;
    };
    // A nested tensor has no sizes, and PyTorch takes milliseconds to say so each time.
    run_or_tell(open, [](const char*) {
      watch().has_failed = true;
      stop();
    });
    return opened;
  }

  record_log& log_;
  std::vector<std::atomic<bool>> known_ = std::vector<std::atomic<bool>>(recording_tables::most_frames + 1);
  std::mutex mutex_;
  std::size_t launches_ = 0;
  std::size_t since_new_ = 0;
  std::size_t new_stacks_ = 0;
};

GPUGUARD_DETAIL_END_INTERNAL
