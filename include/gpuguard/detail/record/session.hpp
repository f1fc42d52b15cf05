// One recording, from its start to its end.

#pragma once

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/threads.hpp>
#include <gpuguard/detail/checks/cudnn_probe.hpp>
#include <gpuguard/detail/checks/gpu_probe.hpp>
#include <gpuguard/detail/checks/host_probe.hpp>
#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/record/activity_records.hpp>
#include <gpuguard/detail/record/callbacks.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>
#include <gpuguard/detail/record/host_sampler.hpp>
#include <gpuguard/detail/record/native_source.hpp>
#include <gpuguard/detail/timing/range_listener.hpp>

// What is left to do to a recording once nothing is added to it.

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A process may have several. PyTorch is the one that is most often imported only for its data loader.
inline framework framework_of(const std::vector<loaded_module>& loaded) {
  const auto has = [&loaded](const char* part) {
    return stdx::any_of(loaded, [part](const loaded_module& module) { return contains(module.path, part); });
  };
  if (has("xla_cuda_plugin")) return framework::jax;
  if (has("/libtorch_cuda")) return framework::pytorch;
  return has("/cupy/") ? framework::cupy : framework::cuda;
}

inline recorded_software probe_software(const std::vector<loaded_module>& loaded) {
  const driver_snapshot driver = probe_driver(nullptr, false);
  const cudnn_snapshot cudnn = probe_cudnn(loaded, std::nullopt);
  return {driver.kernel_module_version, driver.cuda_version,
          cudnn.loaded_by_app == false ? 0 : cudnn.loaded_version, probe_benchmark_mode().enabled};
}

/// Turns what means something only in this process into what another can read.
inline void make_portable(recording& run, const std::vector<loaded_module>& loaded) {
  run.host = host_name();
  run.framework = framework_of(loaded);
  for (std::string& text : run.texts) {
    if (starts_with(text, "_Z")) text = demangled(text);
    if (starts_with(text, addresses_mark)) text = as_offsets(text);
  }
}

inline recording finished(recording run) {
  const std::vector<loaded_module> loaded = list_loaded_modules();
  make_portable(run, loaded);
  // The application's own source of its benchmark mode may throw.
  if (!run.work.empty()) run_or_tell([&] { run.software = probe_software(loaded); }, [](const char*) {});
  return run;
}

/// Whether a recording makes way for one that the program starts itself.
enum class started_by { program, command };

/// One use of CUPTI, from its start until `end`.
class session final : public cupti_listener {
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
    cupti_link::own().visit(listener_role::recorder,
                            [&](cupti_listener& active) { use(static_cast<session&>(active)); });
  }

  [[nodiscard]] bool is_recording() const {
    return cupti_link::own().listener_in(listener_role::recorder) == this;
  }
  [[nodiscard]] started_by owner() const { return owner_; }

  /// It only grows, so it tells whether `so_far` would have anything new.
  [[nodiscard]] std::uint64_t work_seen() { return log_.work_seen(); }

  /// Waiting for the device would break a capture on any thread, and is needless if nothing was launched.
  [[nodiscard]] bool may_wait_for_device() {
    return is_recording() && log_.has_launches() && captures_->is_surely_over();
  }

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
    cupti_link& link = cupti_link::own();
    const std::lock_guard lock(link.changing);
    if (!is_recording()) return;
    if (owner_ == started_by::program) shared<range_listener>().listening = nullptr;
    ending_.raise();
    if (sampler_) pthread_join(*sampler_, nullptr);
    link.leave(listener_role::recorder);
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

  void push_range(std::string_view name) { ranges_->push(name, calls_->now()); }
  void pop_range() { ranges_->pop(calls_->now()); }

 private:
  /// What bench/ measures on an H200's host.
  static constexpr nanoseconds cost_per_launch{3000};

  /// Returns why it cannot record, if so.
  std::string begin() {
    cupti_link& link = cupti_link::own();
    const std::lock_guard lock(link.changing);
    if (auto* other = static_cast<session*>(link.listener_in(listener_role::recorder))) {
      if (other->owner_ == started_by::program) return "another gpuguard::recorder is running";
      other->end("the program started a recorder of its own");
    }
    if (owner_ == started_by::command && link.was_wanted()) return wanted_by_another;
    if (std::string problem = link.connect(); !problem.empty()) return problem;

    api_ = &link.api();
    api_->timestamp(&origin_);
    calls_.emplace(*api_, log_, origin_);
    ranges_.emplace(*api_, log_, origin_);
    captures_.emplace(*api_);
    if (std::string problem = link.join(listener_role::recorder, *this); !problem.empty()) return problem;
    calls_->watch_through(link.subscriber());
    ranges_->watch_through(link.subscriber());
    captures_->watch_through(link.subscriber());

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

  void on_callback(int domain, std::uint32_t id, const void* data) override {
    captures_->on_callback(domain, id, data);
    if (domain == cupti::resource_domain)
      return ranges_->on_graph_event(id, *static_cast<const cupti::resource_data*>(data));
    calls_->on_call(domain, id, *static_cast<const cupti::callback_data*>(data));
  }

  void on_record(const void* record) override { activity_decoder(log_, *ranges_, origin_).decode(record); }

  void on_lost_records(std::size_t count) override {
    log_.edit([count](recording& run) { run.lost_records += count; });
  }

  void on_displaced() override { end(wanted_by_another); }

  void sample_until_ended() {
    // A process that is killed loses what CUPTI has not handed over.
    constexpr std::chrono::milliseconds flush_interval{100};
    sensors_.emplace(log_);
    for (unsigned flushes = 1; !ending_.wait_for(flush_interval) && may_call_cuda(); ++flushes) {
      api_->flush(0);
      if (flushes % 2 == 0) sensors_->sample(calls_->now());
    }
  }

  started_by owner_;
  unsigned generation_ = process().generation;
  record_log log_;
  const cupti_api* api_ = nullptr;
  std::uint64_t origin_ = 0;
  std::optional<call_watcher> calls_;
  std::optional<range_watcher> ranges_;
  std::optional<capture_watcher> captures_;
  std::optional<host_sampler> sensors_;
  std::optional<pthread_t> sampler_;
  waitable_flag ending_;
  bool taken_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
