#include "hangs/state_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>
#include <thread>
#include <type_traits>

#include <gpuguard/detail/base/files.hpp>

namespace hangs {
namespace {

using namespace gpuguard::detail;
using json = nlohmann::ordered_json;

template <class State>
constexpr const char* format_key =
    std::is_same_v<State, saved_state> ? "gpuguard_progress" : "gpuguard_pulse";
constexpr int format = 1;
constexpr std::size_t most_bytes = 1 << 20;

// Each key is named once, for both writing and reading.

template <class Visit>
void for_each_key(gpu_item& item, Visit visit) {
  visit("name", item.name);
  visit("stream", item.stream);
  visit("collective", item.is_collective);
}

template <class Visit>
void for_each_key(thread_place& thread, Visit visit) {
  visit("id", thread.id);
  visit("call", thread.call);
  visit("source", thread.source);
  visit("compiling", thread.is_compiling);
  visit("library", thread.library);
  visit("running", thread.is_running);
  visit("waits_for_gpu", thread.waits_for_gpu);
}

template <class State, class Visit>
void for_each_shared_key(State& state, Visit visit) {
  visit("host", state.process.host);
  visit("machine", state.process.machine);
  visit("process", state.process.id);
  visit("start", state.process.start);
  visit("job", state.process.job);
  visit("rank", state.process.rank);
  visit("ranks", state.process.ranks);
  visit("began_ms", state.began);
  visit("written_ms", state.written);
}

template <class Visit>
void for_each_key(pulse::gpu_reading& gpu, Visit visit) {
  visit("gpu", gpu.ordinal);
  visit("utilization_percent", gpu.utilization_percent);
  visit("sm_clock_mhz", gpu.sm_clock_mhz);
  visit("temperature_c", gpu.temperature_c);
  visit("held_bytes", gpu.held_bytes);
  visit("capacity_bytes", gpu.capacity_bytes);
}

template <class Visit>
void for_each_key(pulse::saved_step& step, Visit visit) {
  visit("gpu_ns", step.gpu);
  visit("idle_ns", step.idle);
  visit("communication_ns", step.communication);
  visit("sm_clock_mhz", step.sm_clock_mhz);
  visit("warning", step.warning);
}

template <class Visit>
void for_each_key(pulse::saved_warning& warning, Visit visit) {
  visit("check", warning.check);
  visit("summary", warning.summary);
  visit("fix", warning.fix);
}

template <class Visit>
void for_each_key(pulse::saved_pulse& state, Visit visit) {
  for_each_shared_key(state, visit);
  visit("ended", state.has_ended);
  visit("steps", state.steps);
  visit("step_ns", state.step);
  visit("since_step_ns", state.since_step);
  visit("activity", state.activity);
  visit("place", state.place);
  visit("account_ns", state.account);
  visit("gpus", state.gpus);
  visit("window", state.window);
  visit("warnings", state.warnings);
}

template <class Visit>
void for_each_key(saved_state& state, Visit visit) {
  for_each_shared_key(state, visit);
  visit("ancestors", state.process.ancestors);
  visit("not_watched", state.not_watched);
  visit("exit_status", state.exit_status);
  visit("signal", state.signal);
  visit("launched", state.progress.has_launched);
  visit("quiet_ms", state.progress.quiet);
  visit("limit_ms", state.progress.limit);
  visit("examined", state.progress.is_examined);
  visit("last_finished", state.progress.last_finished);
  visit("unfinished", state.progress.unfinished);
  visit("unfinished_count", state.progress.unfinished_count);
  visit("approximate", state.progress.is_approximate);
  visit("threads", state.progress.threads);
  visit("fault", state.progress.fault);
}

template <class Value>
constexpr bool is_plain = std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>;

struct writer {
  static json of(std::chrono::milliseconds time) { return time.count(); }
  static json of(std::chrono::nanoseconds time) { return time.count(); }
  static json of(wall_time time) { return of(time.time_since_epoch()); }

  template <class Value>
  static json of(const std::optional<Value>& maybe) {
    return maybe ? of(*maybe) : json();
  }

  template <class Value>
  static json of(const std::vector<Value>& values) {
    json list = json::array();
    for (const Value& value : values) list.push_back(of(value));
    return list;
  }

  template <class Value>
  static json of(Value value) {
    if constexpr (is_plain<Value>) {
      return value;
    } else {
      json object;
      for_each_key(value, [&object](const char* key, const auto& member) { object[key] = of(member); });
      return object;
    }
  }
};

struct reader {
  template <class Unit>
  static void fill(const json& from, std::chrono::duration<std::int64_t, Unit>& time) {
    // Below this limit no sum or difference of them overflows.
    constexpr std::uint64_t most = std::uint64_t{1} << (std::is_same_v<Unit, std::nano> ? 56U : 43U);
    if (!from.is_number_unsigned() || from.get<std::uint64_t>() > most)
      throw unreadable_state("it is damaged: a time is out of range");
    time = std::chrono::duration<std::int64_t, Unit>(from.get<std::int64_t>());
  }

  static void fill(const json& from, wall_time& time) {
    std::chrono::milliseconds since{0};
    fill(from, since);
    time = wall_time(since);
  }

  template <class Value>
  static void fill(const json& from, std::optional<Value>& maybe) {
    if (!from.is_null()) fill(from, maybe.emplace());
  }

  template <class Value>
  static void fill(const json& from, std::vector<Value>& values) {
    for (const json& each : from.get_ref<const json::array_t&>()) fill(each, values.emplace_back());
  }

  template <class Value>
  static void fill(const json& from, Value& value) {
    if constexpr (is_plain<Value>) {
      if (from.is_number_float()) throw unreadable_state("it is damaged: a number is not whole");
      from.get_to(value);
    } else {
      for_each_key(value, [&from](const char* key, auto& member) { fill(from.at(key), member); });
    }
  }
};

struct torn_state : unreadable_state {
  torn_state()
      : unreadable_state(
            "it is torn or cut off, as by a full disk or a host that went down while writing it") {}
};

template <class State>
State parse(const std::string& text) {
  const bool is_ours = contains(std::string_view(text).substr(0, 64), format_key<State>);
  if (text.find_first_not_of(std::string_view(" \0", 2)) == std::string::npos) throw torn_state();
  if (!is_ours) throw unreadable_state("it is not one of gpuguard's state files");
  const auto not_too_deep = [](int depth, json::parse_event_t, json&) {
    if (depth > 8) throw unreadable_state("it is damaged: it nests too deeply");
    return true;
  };
  const json whole = json::parse(trim(text), not_too_deep, false);
  if (whole.is_discarded()) throw torn_state();
  try {
    if (whole.at(format_key<State>) != format)
      throw unreadable_state("it is in a newer format; upgrade gpuguard to read it");
    if (whole.at("write") != whole.at("end_of_write")) throw torn_state();
    State state;
    reader::fill(whole, state);
    return state;
  } catch (const json::exception& failure) {
    throw unreadable_state(cat("it is damaged: ", failure.what()));
  }
}

template <class State>
State read_file(const std::string& path) {
  for (int tries_left = 3;; --tries_left) {
    std::string text;
    const int failure = read_whole(path, most_bytes, text);
    if (failure == EFBIG) throw unreadable_state("it is over 1 MiB, so not one of gpuguard's state files");
    if (failure != 0) throw unreadable_state(cat("it cannot be read: ", std::strerror(failure)));
    try {
      return parse<State>(text);
    } catch (const torn_state&) {
      if (tries_left == 0) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

/// The count stands at both ends, so that a reader can tell when it has got halves of two writes.
template <class State>
std::string text_of(const State& state, std::uint64_t writes) {
  json whole{{format_key<State>, format}, {"write", writes}};
  whole.update(writer::of(state));
  whole["end_of_write"] = writes;
  return whole.dump(1, ' ', false, json::error_handler_t::replace);
}

}  // namespace

saved_state parse_state(const std::string& text) { return parse<saved_state>(text); }
saved_state read_state(const std::string& path) { return read_file<saved_state>(path); }
pulse::saved_pulse read_pulse(const std::string& path) { return read_file<pulse::saved_pulse>(path); }

state_file::state_file(const std::string& directory, const process_identity& process, const char* suffix)
    : path_(cat(directory, "/", process.id, "-", process.start, "-", replace_all(process.host, "/", "_"),
                suffix)) {}

/// Room for a report of a hang is taken at once, before the disk can fill.
int state_file::write(const saved_state& state) { return write_text(text_of(state, ++writes_), 16 << 10); }
int state_file::write(const pulse::saved_pulse& state) {
  return write_text(text_of(state, ++writes_), 4 << 10);
}

int state_file::write_text(std::string text, std::size_t usual_room) const {
  const file_descriptor file(
      ::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  struct stat facts {};
  if (!file || ::fstat(file.get(), &facts) != 0) return errno;
  if (!S_ISREG(facts.st_mode) || static_cast<std::size_t>(facts.st_size) > most_bytes) return EEXIST;
  text.resize(std::max({text.size(), usual_room, static_cast<std::size_t>(facts.st_size)}), ' ');
  const ssize_t written = ::write(file.get(), text.data(), text.size());
  return written == static_cast<ssize_t>(text.size()) ? 0 : (written < 0 ? errno : ENOSPC);
}

}  // namespace hangs
