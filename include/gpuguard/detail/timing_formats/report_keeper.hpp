#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <vector>

#include <gpuguard/detail/system/threads.hpp>
#include <gpuguard/detail/timing/merged_tree.hpp>
#include <gpuguard/detail/timing_formats/delivery.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// With GPUGUARD_REPORT set, reports at exit what the program has not, and at each GPUGUARD_REPORT_EVERY. It
/// has a thread for both: `exit` may come from a signal handler that has interrupted `malloc`.
class report_keeper {
 public:
  static constexpr const char* shared_name = "report keeper";

  void arm() {
    if (!are_reports_requested() || armed_.exchange(true)) return;
    desk().requests().swap(at_intervals_);
    interval_ = duration_setting("GPUGUARD_REPORT_EVERY").value_or(interval_);
    stopped_ = &shared<exiting_thread>();
    sem_init(&exiting_, 0, 0);
    sem_init(&finished_, 0, 0);
    const auto keep = [](void* own) -> void* {
      pthread_setname_np(pthread_self(), "gpuguard-report");
      static_cast<report_keeper*>(own)->keep();
      return nullptr;
    };
    pthread_t thread{};
    has_thread_ = start_quiet_thread(thread, keep, this) == 0;
    if (has_thread_) pthread_detach(thread);
    std::atexit([] { shared<report_keeper>().at_exit(); });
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
      if (desk().is_news(latest)) for_stream = desk().deliver(latest, requests);
    };
    run_or_tell(report,
                [](const char* reason) { std::fprintf(stderr, "gpuguard: GPUGUARD_REPORT: %s\n", reason); });
    return for_stream;
  }

  void report_last() {
    if (are_reports_requested()) last_text_ = report_news(desk().requests());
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

GPUGUARD_DETAIL_END_INTERNAL
