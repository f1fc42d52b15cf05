#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <vector>

#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/detail/recorder/cupti_api.hpp>
#include <gpuguard/detail/recorder/native_source.hpp>
#include <gpuguard/detail/recorder/python_source.hpp>
#include <gpuguard/detail/recorder/record_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Keeps the search for source lines to a hundredth of the time. It allows bursts, as every hundredth call
/// could be the same one of each step.
class time_budget {
 public:
  [[nodiscard]] bool allows(nanoseconds now) const { return now.count() >= paused_until_; }

  void spend(time_span time) {
    const nanoseconds::rep now = time.end.count();
    // When the time spent so far would have been earned.
    const nanoseconds::rep earned_at = std::max(earned_at_.load(), now) + parts * time.length().count();
    earned_at_ = earned_at;
    if (earned_at - now > parts * longest_burst.count())
      paused_until_ = earned_at - parts * longest_burst.count() / 2;
  }

 private:
  static constexpr nanoseconds::rep parts = 100;
  static constexpr nanoseconds longest_burst = std::chrono::milliseconds(4);

  std::atomic<nanoseconds::rep> earned_at_{0};
  std::atomic<nanoseconds::rep> paused_until_{0};
};

/// Times the CUDA calls that the rules care about, on the threads that make them.
class call_watcher {
 public:
  call_watcher(const cupti_api& api, record_log& log, std::uint64_t origin)
      : api_(api), log_(log), origin_(origin) {
    // Its first use loads a library, which must not happen inside a CUDA call.
    if (!python_.is_python()) native_stack();
    pick_functions();
  }

  void watch_through(void* subscriber) const {
    for (const int domain : {cupti::driver_domain, cupti::runtime_domain}) {
      for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
        if (functions_[slot_of(domain)][id].kind != call_kind::other)
          api_.enable_callback(1, subscriber, domain, id);
      }
    }
  }

  [[nodiscard]] nanoseconds now() const {
    std::uint64_t stamp = 0;
    api_.timestamp(&stamp);
    return nanoseconds(static_cast<std::int64_t>(stamp - origin_));
  }

  void on_call(int domain, std::uint32_t id, const cupti::callback_data& data) {
    if (id >= cupti::most_functions) return;
    thread_local std::array<open_call, 2> open;
    thread_local const std::uint32_t thread = thread_id();
    const function called = functions_[slot_of(domain)][id];
    if (called.kind == call_kind::other) return;
    // The runtime's name is the one that the user knows. But only the driver's shows that code is being
    // loaded.
    const bool is_within_runtime =
        domain == cupti::driver_domain && open[slot_of(cupti::runtime_domain)].origin == origin_;
    if (is_within_runtime && called.kind < call_kind::make_context) return;

    open_call& call = open[slot_of(domain)];
    if (data.callbackSite == cupti::on_entry) {
      // Before a wait, the time that this takes is hidden behind the GPU's work.
      const text_id source = called.kind == call_kind::wait ? find_source() : text_id::none;
      call = {origin_, now(), source};
      return;
    }
    if (std::exchange(call.origin, 0) != origin_) return;
    const time_span time{call.start, now()};
    if (may_have_blocked(called.kind, time)) call.source = find_source();
    log_.add_call({time, called.name, data.correlationId, thread, call.source}, called.kind);
  }

 private:
  struct function {
    text_id name = text_id::none;
    call_kind kind = call_kind::other;
  };

  struct open_call {
    /// Of the recording in which it began; 0 once it has ended.
    std::uint64_t origin = 0;
    nanoseconds start{0};
    text_id source = text_id::none;
  };

  static std::size_t slot_of(int domain) { return domain == cupti::driver_domain ? 0 : 1; }

  void pick_functions() {
    api_.for_each_function([this](int domain, std::uint32_t id, std::string_view name) {
      const call_kind kind = kind_of_call(name);
      // Launches are too many to watch twice, and each one passes through the driver.
      if (kind != call_kind::other && (kind != call_kind::launch || domain == cupti::driver_domain))
        functions_[slot_of(domain)][id] = {log_.add_text(name), kind};
    });
  }

  static bool may_have_blocked(call_kind kind, time_span time) {
    constexpr std::chrono::microseconds longest_that_only_queues{8};
    return kind == call_kind::release || ((kind == call_kind::copy || kind == call_kind::allocate) &&
                                          time.length() > longest_that_only_queues);
  }

  text_id find_source() {
    const nanoseconds began = now();
    if (!budget_.allows(began)) return text_id::none;
    const std::string source = python_.is_python() ? python_.source() : native_stack();
    const text_id id =
        log_.add_text(source.empty() && python_.is_readable() ? "a thread that runs no Python" : source);
    const time_span time{began, now()};
    budget_.spend(time);
    log_.add_call({time, own_work_}, call_kind::recording);
    return id;
  }

  const cupti_api& api_;
  record_log& log_;
  std::uint64_t origin_;
  python_frames python_;
  time_budget budget_;
  text_id own_work_ = log_.add_text(overhead::instrumentation);
  std::array<std::array<function, cupti::most_functions>, 2> functions_{};
};

GPUGUARD_DETAIL_END_INTERNAL
