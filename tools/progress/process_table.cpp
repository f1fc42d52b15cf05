#include "process_table.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/files.hpp>

namespace progress {
namespace {

using namespace gpuguard::detail;

std::string this_machine() {
  std::array<char, 64> ids{};
  const bool has_namespace = ::readlink("/proc/self/ns/pid", ids.data(), ids.size() - 1) > 0;
  return cat(host_name(), " ", read_system_value("/proc/sys/kernel/random/boot_id"), " ",
             has_namespace ? ids.data() : "");
}

}  // namespace

std::optional<process_entry> look_up_process(int id) {
  // The program's name comes before the last bracket, and may hold anything.
  const std::string line = read_system_file(cat("/proc/", id, "/stat"));
  const std::vector<std::string> fields = split(line.substr(line.rfind(')') + 1), " ");
  constexpr std::size_t start_field = 19;
  if (fields.size() <= start_field) return std::nullopt;
  constexpr unsigned forked_without_exec = 0x40;
  // A process whose first thread alone has ended shows as ended too.
  const bool has_more_threads = parse_integer<int>(fields[17]) > 1;
  return process_entry{fields[0][0] == 'Z' && has_more_threads ? 'S' : fields[0][0],
                       parse_integer<int>(fields[1]).value_or(0),
                       parse_integer<std::uint64_t>(fields[start_field]).value_or(0),
                       (parse_integer<unsigned>(fields[6]).value_or(0) & forked_without_exec) != 0};
}

bool has_ended(int id, std::uint64_t start) {
  const std::optional<process_entry> entry = look_up_process(id);
  return !entry || entry->start != start || entry->state == 'Z' || entry->state == 'X';
}

std::vector<int> ancestors_of(int id) {
  constexpr std::size_t most = 32;
  std::vector<int> ancestors;
  for (auto entry = look_up_process(id); entry && entry->parent > 0 && ancestors.size() < most;
       entry = look_up_process(entry->parent))
    ancestors.push_back(entry->parent);
  return ancestors;
}

process_identity identify_this_process(const std::string& run) {
  return {host_name(),
          this_machine(),
          ::getpid(),
          look_up_process(::getpid()).value_or(process_entry()).start,
          ancestors_of(::getpid()),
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
  if (has_ended(seen.process.id, seen.process.start)) {
    seen.life = life::gone;
  } else if (const char letter = look_up_process(seen.process.id).value_or(process_entry()).state;
             letter == 'T' || letter == 't') {
    seen.life = life::suspended;
  }
  return seen;
}

}  // namespace progress
