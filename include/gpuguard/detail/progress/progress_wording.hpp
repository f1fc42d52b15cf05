#pragma once

#include <chrono>
#include <string>

#include <gpuguard/detail/facts/driver_codes.hpp>
#include <gpuguard/detail/progress/progress_state.hpp>
#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string long_time_text(std::chrono::milliseconds time) {
  const double seconds = std::chrono::duration<double>(time).count();
  if (seconds < 120) return fixed(seconds, seconds < 10 ? 1 : 0) + " s";
  return seconds < 7200 ? fixed(seconds / 60, 0) + " min" : fixed(seconds / 3600, 1) + " h";
}

/// It needs no driver, as a state may be read on any host.
inline std::string fault_text(int code) {
  const char* name = "a fault in a kernel";
  if (code == cu::illegal_address) name = "an illegal address";
  if (code == cu::failed_assert) name = "a failed assert in a kernel";
  if (code == cu::launch_timeout) name = "a kernel that ran into the display's time limit";
  if (cu::is_hardware_fault(code)) name = "an uncorrectable hardware error";
  return cat(name, " (CUDA error ", code, ")");
}

inline std::string item_text(const gpu_item& item) {
  const std::string stream = item.stream ? cat(" on stream ", *item.stream) : "";
  if (!item.is_scope) return item.name + stream;
  return cat("scope '", item.name, "'",
             item.call != 0 ? cat(", call ", item.call, ",") : " of a graph's replay", stream);
}

/// "in scope 'forward', call 7, on stream 13".
inline std::string position_text(const gpu_item& item) {
  return cat(item.is_ahead ? "in work outside any scope, before " : "in ", item_text(item));
}

inline std::string unfinished_text(const gpu_item& item) {
  return cat(item.is_ahead ? "work before " : "", item_text(item));
}

inline std::string threads_text(const progress_state& state) {
  std::string text;
  for (const thread_place& thread : state.threads) {
    const std::string doing =
        thread.call.empty() ? (thread.is_running ? "is running" : "is asleep") : "is in " + thread.call;
    append_item(text,
                cat("thread ", thread.id, " ", doing, thread.source.empty() ? "" : ", at ", thread.source),
                "; ");
  }
  return text;
}

/// What had finished and what had not, and where the host's threads are.
inline std::string progress_evidence(const progress_state& state) {
  std::string text = threads_text(state);
  if (state.last_finished)
    append_item(text, "the last to finish was " + item_text(*state.last_finished), "; ");
  std::string unfinished;
  for (const gpu_item& item : state.unfinished) append_item(unfinished, unfinished_text(item), " | ");
  if (state.unfinished_count > state.unfinished.size())
    unfinished += cat(" (", state.unfinished_count, " in all)");
  if (!unfinished.empty()) append_item(text, "not seen to finish: " + unfinished, "; ");
  return text;
}

/// Where a fault struck. The GPU tells of one only later, so unless one thing alone was unfinished, there are
/// only suspects.
inline std::string fault_position_text(const progress_state& state) {
  if (state.unfinished.empty())
    return state.last_finished ? "after " + item_text(*state.last_finished) : "in work that was not seen";
  if (state.unfinished.size() == 1 && !state.is_approximate) return position_text(state.unfinished.front());
  constexpr std::size_t most_named = 4;
  std::string suspects;
  for (std::size_t i = 0; i < std::min(most_named, state.unfinished.size()); ++i)
    append_item(suspects, unfinished_text(state.unfinished[i]), " | ");
  if (state.unfinished.size() > most_named)
    suspects += cat(" | and ", state.unfinished.size() - most_named, " more");
  return "in work that cannot be told for sure; the suspects are " + suspects;
}

GPUGUARD_DETAIL_END_INTERNAL
