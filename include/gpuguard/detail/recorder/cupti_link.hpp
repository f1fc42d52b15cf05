#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <gpuguard/detail/errors/contain.hpp>
#include <gpuguard/detail/recorder/cupti_api.hpp>
#include <gpuguard/detail/recorder/cupti_search.hpp>
#include <gpuguard/detail/recorder/other_profilers.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class cupti_listener {
 public:
  /// It also gets the calls that only the other listener has asked for.
  virtual void on_callback(int domain, std::uint32_t id, const void* data) = 0;
  virtual void on_record(const void* record) = 0;
  virtual void on_lost_records(std::size_t count) = 0;
  /// Another profiler is about to take CUPTI, so the listener must leave.
  virtual void on_displaced() = 0;

 protected:
  ~cupti_listener() = default;
};

enum class listener_role : std::size_t { recorder, progress };

/// CUPTI serves one subscriber, and its callbacks take no argument of ours. This shares it between a
/// recording and the search for hangs.
class cupti_link {
 public:
  static constexpr const char* shared_name = "CUPTI link";

  static cupti_link& own() { return shared_until_fork<cupti_link>(); }

  /// Hold it from `connect` to `join`, and for `leave`.
  std::recursive_mutex changing;

  /// From now on, another profiler that asks for CUPTI displaces the listeners.
  static void watch_for_other_profilers() {
    other_profilers::own().make_way = [] { own().make_way(); };
    other_profilers::own().notice_loaded_libraries();
  }

  /// Whether another profiler has asked for CUPTI. It may still be using it, and CUPTI would not always tell.
  [[nodiscard]] bool was_wanted() const { return was_wanted_; }

  void make_way() {
    const std::lock_guard lock(changing);
    if (is_calling_) return;
    was_wanted_ = true;
    for (const listener_role role : roles) {
      if (cupti_listener* listener = listener_in(role)) listener->on_displaced();
    }
  }

  /// Returns why CUPTI cannot be had, if so. Otherwise `join` must follow.
  std::string connect() {
    if (has_listener()) return {};
    if (const char* tool = outer_tool()) return cat(tool, " is attached to this process");
    watch_for_other_profilers();
    std::string problem =
        "CUPTI was not found; `pip install nvidia-cuda-cupti` (for CUDA 12, nvidia-cuda-cupti-cu12), which "
        "the Python package's extras gpuguard[cu13] and gpuguard[cu12] bring, or put "
        "libcupti.so's directory on LD_LIBRARY_PATH";
    for (const std::string& path :
         api_ ? std::vector{api_->library.path()} : cupti_candidates(list_loaded_modules())) {
      const cupti_api found(shared_library::load(path.c_str()));
      if (!found.library) continue;
      if (!other_profilers::own().watch(found.library))
        return "this system lets no loaded code be changed, so gpuguard could not make way for other "
               "profilers";
      const int status =
          as_own_call(found, [&] { return found.subscribe(&subscriber_, pass_on_callback, nullptr); });
      if (status == cupti::success) {
        if (!api_) api_.emplace(found);
        other_profilers::own().serve_from(found.library);
        other_profilers::own().notice_loaded_libraries();
        return {};
      }
      problem = failure_text(found, status);
      if (status != cupti::driver_too_old) break;
    }
    return problem;
  }

  /// Returns why it could not, if so.
  std::string join(listener_role role, cupti_listener& listener) {
    const bool is_first = !has_listener();
    seat_of(role).listener = &listener;
    const int status = as_own_call(*api_, [&] {
      const int started = is_first ? start_tracing() : cupti::success;
      if (started == cupti::success && role == listener_role::recorder) api_->enable(cupti::overhead);
      return started;
    });
    if (status == cupti::success) return {};
    leave(role);
    return failure_text(*api_, status);
  }

  /// The listener gets what has finished, and then no more. After the last, CUPTI is free for another
  /// profiler.
  void leave(listener_role role) {
    seat& own_seat = seat_of(role);
    if (role == listener_role::recorder) api_->disable(cupti::overhead);
    if (listener_in(role == listener_role::recorder ? listener_role::progress : listener_role::recorder) !=
        nullptr) {
      // A forced flush would cost the other one its sight of the work that has not finished.
      api_->flush(0);
    } else {
      for (const int kind : work_kinds) api_->disable(kind);
      api_->flush(cupti::forced_flush);
      api_->unsubscribe(subscriber_);
    }
    own_seat.listener = nullptr;
    while (own_seat.visitors > 0) std::this_thread::yield();
  }

  /// These two need a `connect` that has succeeded.
  [[nodiscard]] const cupti_api& api() const { return *api_; }
  [[nodiscard]] void* subscriber() const { return subscriber_; }

  [[nodiscard]] cupti_listener* listener_in(listener_role role) { return seat_of(role).listener; }

  /// Calls `use` with that listener, if there is one. It cannot leave meanwhile.
  template <class Use>
  void visit(listener_role role, Use use) noexcept {
    seat& taken = seat_of(role);
    if (taken.listener.load(std::memory_order_relaxed) == nullptr) return;
    ++taken.visitors;
    if (cupti_listener* listener = taken.listener) run_or_tell([&] { use(*listener); }, [](const char*) {});
    --taken.visitors;
  }

 private:
  struct seat {
    std::atomic<cupti_listener*> listener{nullptr};
    std::atomic<int> visitors{0};
  };

  static constexpr std::array<int, 4> work_kinds{cupti::kernel, cupti::copy, cupti::peer_copy, cupti::fill};
  static constexpr std::array<listener_role, 2> roles{listener_role::recorder, listener_role::progress};
  static constexpr std::size_t large_buffer = 1 << 20;
  /// CUPTI hands a buffer back only once all its work has finished, so progress shows in steps of about 18
  /// kernels.
  static constexpr std::size_t small_buffer = 4096;

  seat& seat_of(listener_role role) { return seats_[static_cast<std::size_t>(role)]; }
  bool has_listener() { return listener_in(roles[0]) != nullptr || listener_in(roles[1]) != nullptr; }

  /// Our own calls go through the patched functions too, and must displace nobody.
  template <class Call>
  int as_own_call(const cupti_api& api, Call call) {
    is_calling_ = true;
    const int status = call();
    is_calling_ = false;
    other_profilers::own().watch(api.library);
    return status;
  }

  [[nodiscard]] int start_tracing() const {
    int status = api_->set_buffer_callbacks(give_buffer, take_buffer);
    if (status == cupti::success) status = api_->enable(cupti::kernel);
    if (status != cupti::success) return status;
    for (const int kind : work_kinds) api_->enable(kind);
    return status;
  }

  static std::string failure_text(const cupti_api& api, int status) {
    if (status == cupti::already_subscribed) {
      return "another profiler has CUPTI, which serves only one; torch.profiler keeps it until the process "
             "ends, so record before it starts, or give its trace to `gpuguard explain`";
    }
    if (status == cupti::confidential_computing) return "confidential computing allows no profiling";
    const char* name = "an unknown error";
    api.result_text(status, &name);
    return cat(
        api.library.path(), " answered ", name,
        status == cupti::driver_too_old ? ": there is no GPU driver, or it is older than this CUPTI" : "");
  }

  static void pass_on_callback(void*, int domain, std::uint32_t id, const void* data) {
    cupti_link& link = own();
    for (const listener_role role : roles)
      link.visit(role, [&](cupti_listener& listener) { listener.on_callback(domain, id, data); });
  }

  // It is never refused one: that can crash CUPTI before 12.9.
  static void give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
    const std::size_t bytes =
        own().listener_in(listener_role::progress) != nullptr ? small_buffer : large_buffer;
    *buffer = static_cast<std::uint8_t*>(std::malloc(bytes));
    *size = *buffer != nullptr ? bytes : 0;
    *most_records = 0;
  }

  static void take_buffer(CUctx_st* context, std::uint32_t stream, std::uint8_t* buffer, std::size_t size,
                          std::size_t used) {
    cupti_link& link = own();
    std::size_t lost = 0;
    if (link.has_listener()) link.api_->dropped_records(context, stream, &lost);
    for (const listener_role role : roles) {
      link.visit(role, [&](cupti_listener& listener) {
        for (void* record = nullptr; link.api_->next_record(buffer, used, &record) == cupti::success;)
          listener.on_record(record);
        if (lost > 0) listener.on_lost_records(lost);
      });
    }
    // Any other was an earlier profiler's to free.
    if (size == large_buffer || size == small_buffer) std::free(buffer);
  }

  std::optional<cupti_api> api_;
  void* subscriber_ = nullptr;
  std::array<seat, 2> seats_;
  bool is_calling_ = false;
  std::atomic<bool> was_wanted_{false};
};

GPUGUARD_DETAIL_END_INTERNAL
