// How a recorder hears of ranges.

#pragma once

#include <atomic>
#include <string_view>

#include <gpuguard/detail/base/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Each module keeps a flag that says "nobody listens", so that an idle range
/// reads nothing else; a recorder lowers them all.
struct range_listener {
  static constexpr const char* shared_name = "range listener";

  struct calls {
    void (*push)(std::string_view name) noexcept;
    void (*pop)() noexcept;
  };

  struct module_flag {
    std::atomic<bool>* known_absent;
    module_flag* next;
  };

  std::atomic<const calls*> listening{nullptr};
  std::atomic<module_flag*> flags{nullptr};

  bool add_module(module_flag& flag) {
    flag.next = flags.load();
    while (!flags.compare_exchange_weak(flag.next, &flag)) {
    }
    return true;
  }

  void listen(const calls& recorder) {
    listening = &recorder;
    for (const module_flag* flag = flags; flag != nullptr; flag = flag->next) *flag->known_absent = false;
  }
};

GPUGUARD_DETAIL_END_INTERNAL
