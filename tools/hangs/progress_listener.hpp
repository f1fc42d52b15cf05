#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>

#include "hangs/host_threads.hpp"
#include "hangs/work_tracker.hpp"

namespace hangs {

/// Enters the program's calls into a tracker and a list of threads.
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

  static std::uint32_t number_of(const stream_key& stream);

 private:
  using callback_data = gpuguard::detail::cupti::callback_data;

  enum class role : std::uint8_t {
    none,
    may_block,
    copies,
    copies_and_waits,
    launches,
    launches_by_config,
    launches_graph,
    waits_for_event,
    waits_for_stream,
    waits_for_all,
    begins_capture,
    ends_capture,
    instantiates,
    polls
  };

  struct watched_function : cuda_function {
    progress_listener::role role = role::none;
    /// To it, a null stream is the thread's own.
    bool is_per_thread = false;

    [[nodiscard]] bool launches() const { return role >= role::launches && role <= role::launches_graph; }
    [[nodiscard]] bool waits() const { return role >= role::waits_for_event && role <= role::waits_for_all; }
  };

  static role role_of(std::string_view name, gpuguard::detail::call_kind kind, bool is_drivers);
  static stream_key stream_of(const watched_function& function, const callback_data& call);

  void on_callback(int domain, std::uint32_t id, const void* data) override;
  void on_displaced() override { make_way_(); }
  /// These three are for any call but a launch that returns at once and succeeds.
  void on_entry(const watched_function& function, const callback_data& call);
  void on_return(const watched_function& function, const callback_data& call);
  void on_success(const watched_function& function, const callback_data& call);
  void add_launch(const watched_function& function, const callback_data& call);
  const pulse::known_kernel& kernels_of_graph(const void* graph);
  void add_to_capture(const pulse::known_kernel& kernel);
  void follow_graph(const watched_function& function, const callback_data& call);

  work_tracker& tracker_;
  host_threads& threads_;
  std::function<void()> on_fault_;
  std::function<void()> make_way_;
  /// The runtime's, and then the driver's.
  std::array<std::array<watched_function, gpuguard::detail::cupti::most_functions>, 2> functions_;
  std::atomic<int> captures_{0};
  std::atomic<bool> has_faulted_{false};
  const bool launches_block_ = gpuguard::detail::setting("CUDA_LAUNCH_BLOCKING") == "1";

  std::mutex graphs_mutex_;
  /// The kernels in the open captures that could be stuck, a line each.
  std::string captured_;
  /// The key is a graph, or one that has been instantiated.
  std::unordered_map<const void*, const pulse::known_kernel*> graphs_;
};

}  // namespace hangs
