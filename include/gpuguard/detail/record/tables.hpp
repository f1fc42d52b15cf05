// A recording's texts and frames, each of which it holds once.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/explain/kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A frame, before its texts have ids.
struct named_frame {
  frame_kind kind = frame_kind::own;
  std::string name = {};
  std::string file = {};
  std::uint32_t line = 0;
};

/// Adds to the lists of a recording, up to their bounds.
class recording_tables {
 public:
  static constexpr std::size_t most_frames = 200'000;
  static constexpr std::size_t most_text_bytes = 8 << 20;
  /// Operators whose shapes vary must leave room for the names.
  static constexpr std::size_t most_bytes_for_shapes = most_text_bytes / 2;

  explicit recording_tables(recording& run) : texts_(run.texts), frames_(run.frames) {
    for (std::size_t i = 1; i < texts_.size(); ++i)
      text_ids_.emplace(hash_of_text(texts_[i]), static_cast<text_id>(i));
  }

  /// `none` for a new text, once the list has reached its bound.
  text_id add(std::string_view text, std::size_t most_bytes = most_text_bytes) {
    constexpr std::size_t longest = 4096;
    text = text.substr(0, longest);
    if (text.empty()) return text_id::none;
    const std::size_t hash = hash_of_text(text);
    for (auto [known, end] = text_ids_.equal_range(hash); known != end; ++known) {
      if (texts_[static_cast<std::size_t>(known->second)] == text) return known->second;
    }
    if (bytes_ > most_bytes) return text_id::none;
    bytes_ += text.size() + 2 * sizeof(std::string);
    texts_.emplace_back(text);
    return text_ids_.emplace(hash, static_cast<text_id>(texts_.size() - 1))->second;
  }

  /// Once there are `most` frames, a new one is left out, and its stack ends at its caller.
  stack_id add(const stack_frame& frame, std::size_t most = most_frames) {
    std::uint64_t hash = mixed(static_cast<std::uint64_t>(frame.kind), std::uint64_t{frame.line} << 8U);
    hash =
        mixed(hash, static_cast<std::uint64_t>(frame.name) << 32U | static_cast<std::uint64_t>(frame.file));
    hash = mixed(hash, static_cast<std::uint64_t>(frame.caller));
    if (const auto known = frame_ids_.find(hash); known != frame_ids_.end()) return known->second;
    if (frames_.size() >= most) return frame.caller;
    frames_.push_back(frame);
    return frame_ids_[hash] = static_cast<stack_id>(frames_.size());
  }

  stack_id add(stack_id caller, const named_frame& frame, std::size_t most = most_frames) {
    return add({caller, frame.kind, add(frame.name), add(frame.file), frame.line}, most);
  }

 private:
  static std::size_t hash_of_text(std::string_view text) { return std::hash<std::string_view>()(text); }

  std::vector<std::string>& texts_;
  std::vector<stack_frame>& frames_;
  std::unordered_multimap<std::size_t, text_id> text_ids_;
  std::unordered_map<std::uint64_t, stack_id> frame_ids_;
  std::size_t bytes_ = 0;
};

/// Calls `on_stack` and `on_text` with each id in a `recorded_memory`.
template <class Memory, class OnStack, class OnText>
void visit_memory_ids(Memory& memory, OnStack on_stack, OnText on_text) {
  for (auto& gpu : memory.gpus) {
    if (gpu.failure) on_stack(gpu.failure->stack);
    for (auto* census : {&gpu.peak, &gpu.latest, gpu.failure ? &gpu.failure->census : nullptr}) {
      for (std::size_t i = 0; census != nullptr && i < census->sites.size(); ++i) {
        on_stack(census->sites[i].stack);
        on_text(census->sites[i].library);
      }
    }
  }
}

/// Copies stacks from one recording into another, with only the frames and texts that they need.
class stack_copier {
 public:
  stack_copier(const recording& from, recording& to) : from_(from), tables_(to) {}

  text_id copy(text_id id) { return tables_.add(from_.text(id)); }

  stack_id copy(stack_id id) {
    std::vector<stack_id> missing;
    for (stack_id each = id; copied_.count(each) == 0; each = frame_of(each).caller) missing.push_back(each);
    for (; !missing.empty(); missing.pop_back()) {
      const stack_frame& frame = frame_of(missing.back());
      copied_[missing.back()] =
          tables_.add({copied_[frame.caller], frame.kind, copy(frame.name), copy(frame.file), frame.line},
                      2 * recording_tables::most_frames);
    }
    return copied_[id];
  }

 private:
  [[nodiscard]] const stack_frame& frame_of(stack_id id) const {
    return from_.frames.at(static_cast<std::size_t>(id) - 1);
  }

  const recording& from_;
  recording_tables tables_;
  std::unordered_map<stack_id, stack_id> copied_{{stack_id::none, stack_id::none}};
};

/// Gives `run` that memory, whose ids are those of `from`. The origin stays `run`'s own.
inline void set_memory(recording& run, recorded_memory memory, const recording& from) {
  stack_copier copier(from, run);
  const auto copy = [&copier](auto& id) { id = copier.copy(id); };
  visit_memory_ids(memory, copy, copy);
  memory.origin = run.memory.origin;
  run.memory = std::move(memory);
}

GPUGUARD_DETAIL_END_INTERNAL
