#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <gpuguard/detail/recorder/activity_records.hpp>
#include <gpuguard/detail/recorder/call_watcher.hpp>
#include <gpuguard/detail/recorder/cupti_search.hpp>
#include <gpuguard/detail/recorder/finishing.hpp>
#include <gpuguard/detail/recorder/host_sampler.hpp>
#include <gpuguard/detail/recorder/session_handle.hpp>
#include <gpuguard/detail/scopes/range_listener.hpp>
#include <gpuguard/detail/system/threads.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

class session;

/// CUPTI serves one recording at a time, and its callbacks take no argument of ours.
struct recorder_state {
  static constexpr const char* shared_name = "recorder";

  /// Held to begin or end a recording.
  std::recursive_mutex changing;
  std::optional<cupti_api> api;
  std::atomic<session*> active{nullptr};
  /// Threads that are inside a callback, and may be using `active`.
  std::atomic<int> visitors{0};
};

/// Whether a recording makes way for one that the program starts itself.
enum class started_by { program, command };

/// One use of CUPTI, from its start until `end`.
class session : public session_handle {
 public:
  explicit session(started_by owner) : owner_(owner) {
    log_.edit([](recording& run) { run.cost_per_launch = cost_per_launch; });
    const std::string problem = may_call_cuda() ? begin() : "this process was forked after CUDA had started";
    log_.edit([&](recording& run) { run.problem = problem; });
  }
  session(const session&) = delete;
  session& operator=(const session&) = delete;
  ~session() { end(); }

  /// Calls `use` with the session that is recording, if there is one.
  template <class Use>
  static void visit(Use use) noexcept {
    recorder_state& state = shared_until_fork<recorder_state>();
    if (state.active.load(std::memory_order_relaxed) == nullptr) return;
    ++state.visitors;
    if (session* active = state.active) run_or_tell([&] { use(*active); }, [](const char*) {});
    --state.visitors;
  }

  [[nodiscard]] bool is_recording() const { return shared_until_fork<recorder_state>().active == this; }
  [[nodiscard]] started_by owner() const { return owner_; }

  [[nodiscard]] recording so_far() {
    if (!is_recording()) return log_.copy();
    // The program's launches wait meanwhile.
    const nanoseconds began = calls_->now();
    recording run = log_.copy();
    log_.add_call({{began, calls_->now()}, log_.add_text(overhead::instrumentation)}, call_kind::recording);
    return run;
  }

  /// CUPTI is then free for another profiler. With a `reason`, the recording says that it ended early.
  void end(const std::string& reason = {}) {
    recorder_state& state = shared_until_fork<recorder_state>();
    const std::lock_guard lock(state.changing);
    if (state.active != this) return;
    if (owner_ == started_by::program) shared<range_listener>().listening = nullptr;
    ending_.raise();
    if (sampler_) pthread_join(*sampler_, nullptr);
    for (const int kind : record_kinds) api_->disable(kind);
    api_->flush(cupti::forced_flush);
    api_->unsubscribe(subscriber_);
    state.active = nullptr;
    while (state.visitors > 0) std::this_thread::yield();
    if (sensors_ && may_call_cuda()) sensors_->add_new_gpus();
    log_.edit([&](recording& run) { run.problem = reason; });
  }

  /// Its C++ sources are still offsets, for `name_native_sources`.
  [[nodiscard]] recording finish() {
    // In a forked child, the log's lock may be held by a thread that is not there.
    if (generation_ != process().generation || std::exchange(taken_, true)) return {};
    end();
    recording run = finished(log_.take());
    if (!run.work.empty() || !run.problem.empty()) return run;
    const auto launches = std::count_if(run.calls.begin(), run.calls.end(), [&run](const host_call& call) {
      return kind_of_call(run.text(call.name)) == call_kind::launch;
    });
    if (launches > 100) {
      run.problem =
          cat(api_->library.path(),
              " saw launches but no kernels, so it may be older than the GPU; install a newer CUPTI");
    }
    return run;
  }

  void push_range(std::string_view name) {
    open_ranges& open = own_ranges();
    if (open.depth < open.ranges.size())
      open.ranges[open.depth] = {{calls_->now(), {}}, log_.add_text(name), open.thread};
    ++open.depth;
  }

  void pop_range() {
    open_ranges& open = own_ranges();
    if (open.depth == 0) return;
    if (--open.depth >= open.ranges.size()) return;
    open.ranges[open.depth].time.end = calls_->now();
    log_.add_range(open.ranges[open.depth]);
  }

 private:
  /// What bench/ measures on an H200's host.
  static constexpr nanoseconds cost_per_launch{3000};
  static constexpr std::size_t buffer_bytes = 1 << 20;
  static constexpr std::array<int, 5> record_kinds{cupti::kernel, cupti::copy, cupti::peer_copy, cupti::fill,
                                                   cupti::overhead};

  /// It needs no destructor, so an exit handler can still use it.
  struct open_ranges {
    std::uint64_t origin = 0;
    std::uint32_t thread = 0;
    std::size_t depth = 0;
    std::array<host_range, 32> ranges{};
  };

  open_ranges& own_ranges() const {
    thread_local open_ranges open;
    if (open.origin != origin_) open = {origin_, thread_id(), 0, {}};
    return open;
  }

  /// Returns why it cannot record, if so.
  std::string begin() {
    recorder_state& state = shared_until_fork<recorder_state>();
    const std::lock_guard lock(state.changing);
    if (session* other = state.active) {
      if (other->owner_ == started_by::program) return "another gpuguard::recorder is running";
      other->end("the program started a recorder of its own");
    }
    if (!setting("NSYS_PROFILING_SESSION_ID").empty()) return "Nsight Systems is profiling this process";
    if (std::string problem = subscribe(state); !problem.empty()) return problem;

    api_->timestamp(&origin_);
    calls_.emplace(*api_, log_, origin_);
    state.active = this;
    int status = api_->set_buffer_callbacks(give_buffer, take_buffer);
    if (status == cupti::success) status = api_->enable(cupti::kernel);
    if (status != cupti::success) {
      end();
      return failure_text(status);
    }
    for (const int kind : record_kinds) api_->enable(kind);
    calls_->watch_through(subscriber_);

    static constexpr range_listener::calls listener{
        [](std::string_view name) noexcept { visit([name](session& own) { own.push_range(name); }); },
        []() noexcept { visit([](session& own) { own.pop_range(); }); }};
    if (owner_ == started_by::program) shared<range_listener>().listen(listener);
    const auto sample = [](void* own) -> void* {
      pthread_setname_np(pthread_self(), "gpuguard-sample");
      run_or_tell([own] { static_cast<session*>(own)->sample_until_ended(); }, [](const char*) {});
      return nullptr;
    };
    if (pthread_t thread{}; start_quiet_thread(thread, sample, this) == 0) sampler_ = thread;
    return {};
  }

  std::string subscribe(recorder_state& state) {
    const auto on_call = [](void*, int domain, std::uint32_t id, const void* data) {
      visit([&](session& own) {
        own.calls_->on_call(domain, id, *static_cast<const cupti::callback_data*>(data));
      });
    };
    std::string problem =
        "CUPTI was not found; `pip install nvidia-cuda-cupti` (for CUDA 12, nvidia-cuda-cupti-cu12), or put "
        "libcupti.so's directory on LD_LIBRARY_PATH";
    for (const std::string& path :
         state.api ? std::vector{state.api->library.path()} : cupti_candidates(list_loaded_modules())) {
      const shared_library library = shared_library::load(path.c_str());
      if (!library) continue;
      api_.emplace(library);
      const int status = api_->subscribe(&subscriber_, on_call, nullptr);
      if (status == cupti::success) {
        if (!state.api) state.api.emplace(library);
        return {};
      }
      problem = failure_text(status);
      if (status != cupti::driver_too_old) break;
    }
    return problem;
  }

  [[nodiscard]] std::string failure_text(int status) const {
    if (status == cupti::already_subscribed)
      return "another profiler, such as torch.profiler or Nsight, is using CUPTI";
    if (status == cupti::confidential_computing) return "confidential computing allows no profiling";
    const char* name = "an unknown error";
    api_->result_text(status, &name);
    return cat(
        api_->library.path(), " answered ", name,
        status == cupti::driver_too_old ? ": there is no GPU driver, or it is older than this CUPTI" : "");
  }

  void sample_until_ended() {
    constexpr std::chrono::milliseconds interval{200};
    sensors_.emplace(log_);
    while (!ending_.wait_for(interval) && may_call_cuda()) {
      api_->flush(0);
      sensors_->sample(calls_->now());
    }
  }

  // It is never refused one: that can crash CUPTI before 12.9.
  static void give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
    *buffer = static_cast<std::uint8_t*>(std::malloc(buffer_bytes));
    *size = *buffer != nullptr ? buffer_bytes : 0;
    *most_records = 0;
  }

  static void take_buffer(CUctx_st* context, std::uint32_t stream, std::uint8_t* buffer, std::size_t size,
                          std::size_t used) {
    visit([&](session& own) {
      activity_decoder decoder(own.log_, own.origin_);
      for (void* record = nullptr; own.api_->next_record(buffer, used, &record) == cupti::success;)
        decoder.decode(record);
      std::size_t lost = 0;
      own.api_->dropped_records(context, stream, &lost);
      own.log_.edit([lost](recording& run) { run.lost_records += lost; });
    });
    // Any other was an earlier profiler's to free.
    if (size == buffer_bytes) std::free(buffer);
  }

  started_by owner_;
  unsigned generation_ = process().generation;
  record_log log_;
  std::optional<cupti_api> api_;
  void* subscriber_ = nullptr;
  std::uint64_t origin_ = 0;
  std::optional<call_watcher> calls_;
  std::optional<host_sampler> sensors_;
  std::optional<pthread_t> sampler_;
  waitable_flag ending_;
  bool taken_ = false;
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
