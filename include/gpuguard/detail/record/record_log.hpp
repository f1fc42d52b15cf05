// The records of a recording that is under way.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/explain/spans.hpp>
#include <gpuguard/detail/record/tables.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A range that has not ended, and the serial of the recording in which it began.
struct started_range {
  host_range range;
  std::uint64_t recording = 0;
};

/// A recording that any thread adds to. When it is full, the oldest eighth goes.
class record_log {
 public:
  /// The limit is for each kind. It has to hold a few of the longest steps, in under 96 MiB.
  static constexpr std::size_t most_records = 512'000;

  /// Growing would stall the program; pages that are never used cost nothing.
  explicit record_log(std::size_t expected_records = most_records) {
    data_.work.reserve(expected_records);
    data_.calls.reserve(expected_records);
  }

  text_id add_text(std::string_view text, std::size_t most_bytes = recording_tables::most_text_bytes) {
    const std::lock_guard lock(mutex_);
    return tables_.add(text, most_bytes);
  }

  stack_id add_frame(stack_id caller, const named_frame& frame,
                     std::size_t most = recording_tables::most_frames) {
    const std::lock_guard lock(mutex_);
    return tables_.add(caller, frame, most);
  }

  [[nodiscard]] std::string text(text_id id) {
    const std::lock_guard lock(mutex_);
    return data_.text(id);
  }

  void add_work(gpu_work work, std::string_view name) {
    const std::lock_guard lock(mutex_);
    work.name = tables_.add(name);
    add(data_.work, work);
    if (!holds(gpus_, work.gpu)) gpus_.push_back(work.gpu);
  }

  void add_call(const host_call& call, call_kind kind) {
    const std::lock_guard lock(mutex_);
    add(call, kind);
  }

  void add_range(const host_range& range) {
    const std::lock_guard lock(mutex_);
    add(data_.ranges, range);
  }

  void add_sample(const stack_sample& sample) {
    const std::lock_guard lock(mutex_);
    add(data_.samples, sample);
  }

  /// It changes whatever is in none of the tables.
  template <class Change>
  void edit(Change change) {
    const std::lock_guard lock(mutex_);
    change(data_);
  }

  [[nodiscard]] bool has_launches() {
    const std::lock_guard lock(mutex_);
    return has_launches_;
  }

  [[nodiscard]] std::vector<std::uint32_t> launching_threads() {
    const std::lock_guard lock(mutex_);
    return launchers_;
  }

  /// Those that have had work, in the order of their first.
  [[nodiscard]] std::vector<std::uint32_t> gpus() {
    const std::lock_guard lock(mutex_);
    return gpus_;
  }

  [[nodiscard]] bool has_new_work() {
    const std::lock_guard lock(mutex_);
    return !data_.work.empty();
  }

  /// Takes out what has been added since the last part, for `append` in another process. Its texts and frames
  /// are the new ones alone.
  [[nodiscard]] recording take_part() {
    const std::lock_guard lock(mutex_);
    recording part;
    copy_keys(data_, part);
    part.dropped_records = std::exchange(data_.dropped_records, 0);
    const auto hand_over = [](const auto& all, std::size_t& sent, auto& to) {
      to.assign(all.begin() + static_cast<std::ptrdiff_t>(std::exchange(sent, all.size())), all.end());
    };
    hand_over(data_.texts, texts_sent_, part.texts);
    hand_over(data_.frames, frames_sent_, part.frames);
    const auto move_rows = [](auto& from, auto& to) {
      to.insert(to.end(), from.begin(), from.end());
      from.clear();
    };
    move_rows(data_.work, part.work);
    move_rows(data_.calls, part.calls);
    move_rows(set_up_, part.calls);
    move_rows(data_.ranges, part.ranges);
    move_rows(data_.samples, part.samples);
    return part;
  }

  /// A log that is given parts is given nothing else.
  void append(const recording& part) {
    const std::lock_guard lock(mutex_);
    copy_keys(part, data_);
    data_.dropped_records += part.dropped_records;
    data_.texts.insert(data_.texts.end(), part.texts.begin(), part.texts.end());
    data_.frames.insert(data_.frames.end(), part.frames.begin(), part.frames.end());
    for (const gpu_work& each : part.work) add(data_.work, each);
    text_memo<call_kind> kinds(data_.texts, kind_of_call);
    for (const host_call& each : part.calls) add(each, kinds(each.name));
    for (const host_range& each : part.ranges) add(data_.ranges, each);
    for (const stack_sample& each : part.samples) add(data_.samples, each);
  }

  [[nodiscard]] recording copy() {
    const std::lock_guard lock(mutex_);
    return completed(data_);
  }

  /// Nothing may be added afterwards.
  [[nodiscard]] recording take() {
    const std::lock_guard lock(mutex_);
    return completed(std::move(data_));
  }

 private:
  static void copy_keys(const recording& from, recording& to) {
    to.host = from.host;
    to.rank = from.rank;
    to.framework = from.framework;
    to.gpus = from.gpus;
    to.cpu = from.cpu;
    to.cost_per_launch = from.cost_per_launch;
    to.lost_records = from.lost_records;
    to.problem = from.problem;
    to.software = from.software;
    to.program = from.program;
    to.memory.origin = from.memory.origin;
  }

  void add(const host_call& call, call_kind kind) {
    // These outlast the rest, for the report on start-up.
    if (is_set_up(kind) && set_up_.size() < most_records / 40) return set_up_.push_back(call);
    has_launches_ = has_launches_ || kind == call_kind::launch || kind == call_kind::copy;
    constexpr std::size_t most_launchers = 16;
    if (kind == call_kind::launch && launchers_.size() < most_launchers && !holds(launchers_, call.thread))
      launchers_.push_back(call.thread);
    add(data_.calls, call);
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
  [[nodiscard]] recording completed(recording all) const {
    const auto drop_early = [&](auto& records) {
      all.dropped_records += records.size();
      stdx::erase_if(records, [this](const auto& each) { return each.time.end <= whole_from_; });
      all.dropped_records -= records.size();
    };
    drop_early(all.work);
    drop_early(all.ranges);
    drop_early(all.samples);
    all.calls.insert(all.calls.end(), set_up_.begin(), set_up_.end());
    return all;
  }

  std::mutex mutex_;
  recording data_;
  recording_tables tables_{data_};
  std::vector<host_call> set_up_;
  std::vector<std::uint32_t> launchers_;
  std::vector<std::uint32_t> gpus_;
  bool has_launches_ = false;
  nanoseconds whole_from_ = nanoseconds::min();
  /// Every recording begins with the empty text.
  std::size_t texts_sent_ = 1;
  std::size_t frames_sent_ = 0;
};

GPUGUARD_DETAIL_END_INTERNAL
