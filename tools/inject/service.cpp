#include "inject/service.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/threads.hpp>
#include <gpuguard/detail/record/other_profilers.hpp>

namespace inject {
namespace {

using namespace gpuguard::detail;

std::atomic<service*> latest_service{nullptr};
std::atomic<pid_t> serving_process{0};

}  // namespace

void service::start(std::unique_ptr<service> (*make)()) noexcept {
  service* made = nullptr;
  run_or_tell([&] { made = make().release(); },
              [](const char* reason) {
                warn_once(reason, cat("a part of the work in this process could not start: ", reason));
              });
  if (made == nullptr) return;
  made->earlier_ = latest_service;
  latest_service = made;
  made->contained([made] { made->begin(); });
}

bool service::contained(const std::function<void()>& work) noexcept {
  return run_or_tell(work, [this](const char* reason) { on_failure(reason); });
}

void service::start_thread(const char* name, std::function<void()> work) {
  pthread_detach(start_named_thread(
      name, [this, work = std::move(work)] { contained(work); }, call_site()));
}

void service::end_at_exit() {
  if (serving_process.exchange(::getpid()) == 0) {
    function_patch(shared_library::if_loaded("libc.so.6").address_of("_exit"),
                   reinterpret_cast<void*>(end_all_and_exit))
        .apply();
  }
  constexpr int most_registrations = 16;
  if (++registrations_ > most_registrations) return;
  ::on_exit([](int status, void* own) { static_cast<service*>(own)->end_once(status, false); }, this);
}

void service::end_once(int exit_status, bool is_abrupt) {
  // The search for hangs must end first, or it would take the wait for the last report for one.
  if (earlier_ != nullptr) earlier_->end_once(exit_status, is_abrupt);
  // A child has none of our threads.
  if (::getpid() == serving_process && registrations_ > 0 && !has_ended_.exchange(true))
    end(exit_status & 0xFF, is_abrupt);
}

/// Python's `os._exit` and its forked workers end here, and run no exit handler.
void service::end_all_and_exit(int status) {
  latest_service.load()->end_once(status, true);
  while (true) ::syscall(SYS_exit_group, status);
}

}  // namespace inject
