// The records of a recording that is under way.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Adds texts to a recording's list, each once.
class text_table {
 public:
  explicit text_table(std::vector<std::string>& texts) : texts_(texts) {}

  /// `none` for a new text, once the list has reached its bound.
  text_id add(std::string_view text) {
    constexpr std::size_t longest = 4096;
    constexpr std::size_t most_bytes = 8 << 20;
    text = text.substr(0, longest);
    if (text.empty()) return text_id::none;
    const std::size_t hash = std::hash<std::string_view>()(text);
    for (auto [known, end] = ids_.equal_range(hash); known != end; ++known) {
      if (texts_[static_cast<std::size_t>(known->second)] == text) return known->second;
    }
    if (bytes_ > most_bytes) return text_id::none;
    bytes_ += text.size() + 2 * sizeof(std::string);
    texts_.emplace_back(text);
    return ids_.emplace(hash, static_cast<text_id>(texts_.size() - 1))->second;
  }

 private:
  std::vector<std::string>& texts_;
  std::unordered_multimap<std::size_t, text_id> ids_;
  std::size_t bytes_ = 0;
};

/// A recording that any thread adds to. When it is full, the oldest eighth goes.
class record_log {
 public:
  /// The limit is for each kind. It has to hold several steps, and with a copy to judge, stay under 64 MiB.
  static constexpr std::size_t most_records = 128'000;

  record_log() {
    // Growing would stall the program; pages that are never used cost nothing.
    data_.work.reserve(most_records);
    data_.calls.reserve(most_records);
  }

  text_id add_text(std::string_view text) {
    const std::lock_guard lock(mutex_);
    return texts_.add(text);
  }

  [[nodiscard]] std::string text(text_id id) {
    const std::lock_guard lock(mutex_);
    return data_.text(id);
  }

  void add_work(gpu_work work, std::string_view name) {
    const std::lock_guard lock(mutex_);
    work.name = texts_.add(name);
    add(data_.work, work);
    ++work_seen_;
  }

  [[nodiscard]] std::uint64_t work_seen() {
    const std::lock_guard lock(mutex_);
    return work_seen_;
  }

  [[nodiscard]] bool has_launches() {
    const std::lock_guard lock(mutex_);
    return has_launches_;
  }

  void add_call(const host_call& call, call_kind kind) {
    const std::lock_guard lock(mutex_);
    // These outlast the rest, for the report on start-up.
    if (is_set_up(kind) && set_up_.size() < most_records / 10) return set_up_.push_back(call);
    has_launches_ = has_launches_ || kind == call_kind::launch || kind == call_kind::copy;
    constexpr std::size_t most_launchers = 16;
    if (kind == call_kind::launch && launchers_.size() < most_launchers && !holds(launchers_, call.thread)) {
      launchers_.push_back(call.thread);
    }
    add(data_.calls, call);
  }

  void add_range(const host_range& range) {
    const std::lock_guard lock(mutex_);
    add(data_.ranges, range);
  }

  /// It changes whatever is neither work, a call nor a range.
  template <class Change>
  void edit(Change change) {
    const std::lock_guard lock(mutex_);
    change(data_);
  }

  [[nodiscard]] std::vector<std::uint32_t> launching_threads() {
    const std::lock_guard lock(mutex_);
    return launchers_;
  }

  [[nodiscard]] recording copy() {
    std::unique_lock lock(mutex_);
    recording all = data_;
    const std::vector<host_call> set_up = set_up_;
    const nanoseconds whole_from = whole_from_;
    lock.unlock();
    return completed(std::move(all), set_up, whole_from);
  }

  /// Nothing may be added afterwards.
  [[nodiscard]] recording take() {
    const std::lock_guard lock(mutex_);
    return completed(std::move(data_), set_up_, whole_from_);
  }

 private:
  template <class Record>
  static void drop_before(nanoseconds instant, std::vector<Record>& records, std::uint64_t& dropped) {
    const auto kept = std::remove_if(records.begin(), records.end(),
                                     [instant](const Record& each) { return each.time.end <= instant; });
    dropped += static_cast<std::uint64_t>(records.end() - kept);
    records.erase(kept, records.end());
  }

  template <class Record>
  void add(std::vector<Record>& records, const Record& record) {
    if (records.size() >= most_records) {
      // They arrive nearly in order.
      const auto kept = records.begin() + most_records / 8;
      whole_from_ = std::max(whole_from_, (kept - 1)->time.end);
      records.erase(records.begin(), kept);
      data_.dropped_records += most_records / 8;
    }
    records.push_back(record);
  }

  /// Work whose calls or ranges are gone would be misjudged.
  static recording completed(recording all, const std::vector<host_call>& set_up, nanoseconds whole_from) {
    drop_before(whole_from, all.work, all.dropped_records);
    drop_before(whole_from, all.ranges, all.dropped_records);
    all.calls.insert(all.calls.end(), set_up.begin(), set_up.end());
    return all;
  }

  std::mutex mutex_;
  recording data_;
  text_table texts_{data_.texts};
  std::vector<host_call> set_up_;
  std::vector<std::uint32_t> launchers_;
  std::uint64_t work_seen_ = 0;
  bool has_launches_ = false;
  nanoseconds whole_from_ = nanoseconds::min();
};

GPUGUARD_DETAIL_END_INTERNAL
