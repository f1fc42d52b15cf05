#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>

#include "hangs/host_threads.hpp"
#include "hangs/work_tracker.hpp"

namespace hangs {

/// Enters CUPTI's calls and records into a tracker and a list of threads.
class progress_listener final : public gpuguard::detail::cupti_listener {
 public:
  /// `on_fault` is called once, on the thread whose call has failed. `make_way` must call `leave`.
  progress_listener(work_tracker& tracker, host_threads& threads, std::function<void()> on_fault,
                    std::function<void()> make_way)
      : tracker_(tracker),
        threads_(threads),
        on_fault_(std::move(on_fault)),
        make_way_(std::move(make_way)) {}

  /// Returns why it cannot, if so.
  std::string join();
  void leave();

 private:
  enum class role : std::uint8_t {
    none,
    may_block,
    launches,
    waits,
    waits_for_all,
    begins_capture,
    ends_capture,
    polls
  };

  struct watched_function : cuda_function {
    progress_listener::role role = role::none;
  };

  static role role_of(std::string_view name, gpuguard::detail::call_kind kind, bool is_drivers);

  void on_callback(int domain, std::uint32_t id, const void* data) override;
  void on_record(const void* record) override;
  void on_lost_records(std::size_t) override {}
  void on_displaced() override { make_way_(); }
  void on_return(const watched_function& function, std::size_t level,
                 const gpuguard::detail::cupti::callback_data& call, std::uint64_t launches_before);

  work_tracker& tracker_;
  host_threads& threads_;
  std::function<void()> on_fault_;
  std::function<void()> make_way_;
  /// The runtime's, and then the driver's.
  std::array<std::array<watched_function, gpuguard::detail::cupti::most_functions>, 2> functions_;
  /// What is launched into a capture does not run.
  std::atomic<int> captures_{0};
  std::atomic<bool> has_faulted_{false};
  const bool launches_block_ = gpuguard::detail::setting("CUDA_LAUNCH_BLOCKING") == "1";
};

}  // namespace hangs
