#include "inject/library_loads.hpp"
#include "inject/progress_monitor.hpp"
#include "inject/windows.hpp"

/// The driver calls this from within `cuInit`. Whatever goes wrong, the command must go on.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() noexcept {
  inject::watch_for_other_profilers();
  inject::begin_following_progress();
  inject::begin_windows();
  return 1;
}
