// Writing the report where GPUGUARD_REPORT asks for it, while the program runs and at its exit.

#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/timing.hpp>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/threads.hpp>
#include <gpuguard/detail/timing/chrome_trace.hpp>
#include <gpuguard/detail/timing/merged_tree.hpp>
#include <gpuguard/detail/timing/report_format.hpp>
#include <gpuguard/detail/timing/switches.hpp>
#include <gpuguard/detail/timing/thread_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline std::string render(const timing_report& report, timing_format format) {
  if (format == timing_format::table) return to_text(report);
  if (format == timing_format::json) return to_json(report);
  if (format == timing_format::csv) return to_csv(report);
  const scopes_in_use in_use;
  trace recorded = shared_until_fork<trace_log>().read();
  if (recorded.spans.empty() && !report.scopes.empty()) {
    warn_once("trace",
              shared<timing_switches>().has_traced
                  ? "the trace is empty: no scope was measured while tracing was on, or a reset lost them"
                  : "the trace is empty: call gpuguard::set_tracing(true) before the work");
  }
  timer_trace writer(recorded.dropped);
  return writer.write(std::move(recorded), shared_until_fork<sensor_history>().readings());
}

inline std::uint64_t calls_in(const timing_report& report) {
  std::uint64_t calls = report.gaps.too_many_scopes;
  for_each_scope(report, [&calls](const scope_timing& scope, const auto&) { calls += scope.calls; });
  return calls;
}

/// Writes what GPUGUARD_REPORT asks for, and remembers what it last wrote.
class report_writer {
 public:
  static constexpr const char* shared_name = "report writer";

  /// Their placeholders are filled in, and a later `chdir` does not move their paths.
  [[nodiscard]] std::vector<report_request> requests() const {
    std::vector<report_request> requests = requested_reports();
    for (report_request& request : requests) {
      request.path = expand_placeholders(request.path);
      if (!request.path.empty() && request.path.front() != '/')
        request.path = cat(directory_, "/", request.path);
    }
    return requests;
  }

  [[nodiscard]] bool is_news(const timing_report& report) {
    const std::lock_guard lock(mutex_);
    return calls_in(report) != 0 && state_of(report) != delivered_;
  }

  /// Writes the files, and returns the text of the requests that name none.
  [[nodiscard]] __attribute__((cold)) std::string deliver(const timing_report& report,
                                                          const std::vector<report_request>& requests) {
    const std::lock_guard lock(mutex_);
    std::string for_stream;
    for (const report_request& request : requests) {
      const std::string text = render(report, request.format);
      if (request.path.empty()) {
        for_stream += text;
      } else if (const int code = replace_file(request.path, text)) {
        // The run's figures must not be lost to a mistyped path.
        std::fprintf(stderr, "gpuguard: GPUGUARD_REPORT: %s\n%s",
                     printable(write_failure_text(request.path, code)).c_str(), to_text(report).c_str());
      }
    }
    delivered_ = state_of(report);
    return for_stream;
  }

 private:
  using state = std::array<std::uint64_t, 3>;

  static state state_of(const timing_report& report) {
    return {registry().resets, calls_in(report), report.gaps.pending};
  }

  const std::string directory_ = real_path(".");
  interruptible_mutex mutex_;
  state delivered_{};
};

inline report_writer& shared_report_writer() { return shared_until_fork<report_writer>(); }

inline void write_and_flush(const std::string& text, std::FILE* stream) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

/// With GPUGUARD_REPORT set, reports at exit what the program has not, and at each GPUGUARD_REPORT_EVERY. It
/// has a thread for both: `exit` may come from a signal handler that has interrupted `malloc`.
class report_scheduler {
 public:
  static constexpr const char* shared_name = "report keeper";

  void arm() {
    if (!are_reports_requested() || armed_.exchange(true)) return;
    shared_report_writer().requests().swap(at_intervals_);
    interval_ = duration_setting("GPUGUARD_REPORT_EVERY").value_or(interval_);
    stopped_ = &shared<exiting_thread>();
    sem_init(&exiting_, 0, 0);
    sem_init(&finished_, 0, 0);
    const auto keep = [](void* own) -> void* {
      pthread_setname_np(pthread_self(), "gpuguard-report");
      static_cast<report_scheduler*>(own)->keep();
      return nullptr;
    };
    pthread_t thread{};
    has_thread_ = start_quiet_thread(thread, keep, this) == 0;
    if (has_thread_) pthread_detach(thread);
    std::atexit([] { shared<report_scheduler>().at_exit(); });
  }

 private:
  /// Returns whether it was posted in time. Without `patience` it waits for ever.
  static bool wait_for(sem_t& signal, std::chrono::milliseconds patience) {
    const std::chrono::nanoseconds until = std::chrono::system_clock::now().time_since_epoch() + patience;
    const timespec limit{until / std::chrono::seconds(1), (until % std::chrono::seconds(1)).count()};
    while ((patience.count() == 0 ? sem_wait(&signal) : sem_timedwait(&signal, &limit)) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }

  static std::string report_news(const std::vector<report_request>& requests) {
    std::string for_stream;
    const auto report = [&] {
      const timing_report latest = timings_read_so_far();
      if (shared_report_writer().is_news(latest))
        for_stream = shared_report_writer().deliver(latest, requests);
    };
    run_or_tell(report,
                [](const char* reason) { std::fprintf(stderr, "gpuguard: GPUGUARD_REPORT: %s\n", reason); });
    return for_stream;
  }

  void report_last() {
    if (are_reports_requested()) last_text_ = report_news(shared_report_writer().requests());
  }

  void keep() {
    // Past the buffer of stdout, whose lock an interrupted thread may hold.
    while (!wait_for(exiting_, interval_)) ::dprintf(STDOUT_FILENO, "%s", report_news(at_intervals_).c_str());
    report_last();
    sem_post(&finished_);
  }

  void at_exit() {
    process().exiting = true;
    // A forked child must not overwrite its parent's files.
    if (generation_ != process().generation) return;
    if (has_thread_) {
      stopped_->id = pthread_self();
      sem_post(&exiting_);
      const bool finished = wait_for(finished_, std::chrono::seconds(30));
      stopped_->id = pthread_t{};
      if (!finished)
        return static_cast<void>(std::fputs("gpuguard: the last report was given up after 30 s\n", stderr));
    } else {
      report_last();
    }
    write_and_flush(last_text_, stdout);
  }

  std::atomic<bool> armed_{false};
  const unsigned generation_ = process().generation;
  std::vector<report_request> at_intervals_;
  std::chrono::milliseconds interval_{0};
  exiting_thread* stopped_ = nullptr;
  bool has_thread_ = false;
  sem_t exiting_{};
  sem_t finished_{};
  std::string last_text_;
};

// The one place where recording meets printing: the first timer arranges the report at exit.

__attribute__((noinline, cold)) inline thread_log& begin_recording() {
  shared<report_scheduler>().arm();
  return registry().adopt_log();
}

inline thread_log& own_log() {
  thread_log* log = registry().own_log();
  return log != nullptr ? *log : begin_recording();
}

GPUGUARD_DETAIL_END_INTERNAL
