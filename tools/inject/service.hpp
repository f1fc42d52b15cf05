// The life cycle of the work that the injected library does inside a job.

#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace inject {

/// Work that lasts as long as the process, and so is never destroyed. No exception of its own reaches the
/// job.
class service {
 public:
  /// `make` returns null if `gpuguard run` has not asked for that service.
  static void start(std::unique_ptr<service> (*make)()) noexcept;

  service() = default;
  service(const service&) = delete;
  service& operator=(const service&) = delete;
  virtual ~service() = default;

 protected:
  /// It is called on the thread that starts CUDA.
  virtual void begin() = 0;
  /// It is called once, after `end_at_exit`, and never in a forked child. `is_abrupt` stands for
  /// `_exit`, which a signal handler may have called.
  virtual void end(int exit_status, bool is_abrupt) = 0;
  virtual void on_failure(const char* reason) = 0;

  /// Returns false if `work` has failed.
  bool contained(const std::function<void()>& work) noexcept;
  void start_thread(const char* name, std::function<void()> work);
  /// Exit handlers run in reverse order, so call this again to get ahead of those that CUDA has registered
  /// since.
  void end_at_exit();

 private:
  void end_once(int exit_status, bool is_abrupt);
  [[noreturn]] static void end_all_and_exit(int status);

  std::atomic<int> registrations_{0};
  std::atomic<bool> has_ended_{false};
  service* earlier_ = nullptr;
};

}  // namespace inject
