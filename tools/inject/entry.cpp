#include <atomic>

#include "inject/library_loads.hpp"
#include "inject/progress_monitor.hpp"
#include "inject/windows.hpp"

/// The driver calls this from within `cuInit`. Whatever goes wrong, the command must go on.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() noexcept {
  inject::watch_for_other_profilers();
  // There is one of each service, however often this is called.
  static std::atomic<bool> has_started{false};
  if (has_started.exchange(true)) return 1;
  inject::service::start(inject::make_progress_monitor);
  inject::service::start(inject::make_window_recorder);
  return 1;
}
