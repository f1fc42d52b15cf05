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

life life_of(const process_identity& process, std::chrono::milliseconds age, bool has_said_so) {
  static const std::string machine = this_machine();
  if (process.machine != machine) {
    // Long enough for a shared disk's caches, and for clocks that differ a little.
    constexpr std::chrono::seconds longest_silence{60};
    return has_said_so ? life::gone : (age > longest_silence ? life::unheard : life::running);
  }
  if (common::has_ended(process.id, process.start)) return life::gone;
  const char letter = common::look_up_process(process.id).value_or(common::process_entry()).state;
  return letter == 'T' || letter == 't' ? life::suspended : life::running;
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
  observed_state seen{std::move(state)};
  seen.age = std::max(now - seen.written, std::chrono::milliseconds(0));
  seen.life = life_of(seen.process, seen.age, seen.exit_status || seen.signal);
  return seen;
}

pulse::observed_pulse observe(pulse::saved_pulse state, std::string path) {
  const life own =
      state.has_ended ? life::gone : life_of(state.process, wall_clock_now() - state.written, false);
  return {std::move(state), own, std::move(path)};
}

}  // namespace hangs
