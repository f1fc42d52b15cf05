#include "hangs/observe.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/files.hpp>

#include "common/processes.hpp"

namespace hangs {
namespace {

using namespace gpuguard::detail;

std::string this_machine() {
  std::array<char, 64> ids{};
  const bool has_namespace = ::readlink("/proc/self/ns/pid", ids.data(), ids.size() - 1) > 0;
  return cat(host_name(), " ", read_system_value("/proc/sys/kernel/random/boot_id"), " ",
             has_namespace ? ids.data() : "");
}

}  // namespace

process_identity identify_this_process(const std::string& run) {
  return {host_name(),
          this_machine(),
          ::getpid(),
          common::look_up_process(::getpid()).value_or(common::process_entry()).start,
          common::ancestors_of(::getpid()),
          run,
          std::nullopt,
          std::nullopt};
}

observed_state observe(saved_state state, wall_time now) {
  static const std::string machine = this_machine();
  observed_state seen{std::move(state)};
  seen.age = std::max(now - seen.written, std::chrono::milliseconds(0));
  if (seen.process.machine != machine) {
    // Long enough for a shared disk's caches, and for clocks that differ a little.
    constexpr std::chrono::seconds longest_silence{60};
    if (seen.age > longest_silence) seen.life = life::unheard;
    if (seen.exit_status || seen.signal) seen.life = life::gone;
    return seen;
  }
  if (common::has_ended(seen.process.id, seen.process.start)) {
    seen.life = life::gone;
  } else if (const char letter =
                 common::look_up_process(seen.process.id).value_or(common::process_entry()).state;
             letter == 'T' || letter == 't') {
    seen.life = life::suspended;
  }
  return seen;
}

}  // namespace hangs
