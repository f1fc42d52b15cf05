#include "hangs/work_tracker.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/kernel_names.hpp>

namespace hangs {
namespace {

using namespace std::chrono_literals;
using namespace gpuguard::detail;

/// The last few kernels to finish share a buffer with a stuck one, so a stall may be younger than it seems.
constexpr std::chrono::milliseconds flush_delay = 400ms;
/// A thread that is stuck inside CUPTI may hold the flush up for ever.
constexpr std::chrono::milliseconds flush_patience = 600ms;
constexpr std::size_t most_listed = 24;

gpu_item item_named(const std::string& name, std::optional<std::uint64_t> stream) {
  gpu_item item{short_kernel_name(starts_with(name, "_Z") ? demangled(name) : name), stream};
  item.is_collective = traits_of_kernel(name).kind == kernel_kind::collective;
  // NCCL's kernels all take the same argument.
  if (item.is_collective) item.name = item.name.substr(0, item.name.find('('));
  return item;
}

/// CUPTI's ids wrap round.
bool is_before(std::uint32_t launch, std::uint32_t other) {
  return static_cast<std::int32_t>(launch - other) < 0;
}

}  // namespace

const std::string* work_tracker::kept(std::string_view name) {
  constexpr std::size_t most_bytes = 4 << 20;
  if (const auto known = names_.find(name); known != names_.end()) return known->second;
  if (name_bytes_ > most_bytes) return &*texts_.emplace("one of too many kernels").first;
  name_bytes_ += name.size() + 128;
  const std::string& text = *texts_.emplace(name).first;
  return names_[text] = &text;
}

void work_tracker::note_move(std::chrono::milliseconds at) {
  if (at <= moved_at_) return;
  moved_at_ = at;
  has_forced_ = false;
}

void work_tracker::begin_launch(std::uint32_t launch, std::uint32_t context, std::string_view name) {
  constexpr std::size_t most_unfinished = 1 << 17;
  const std::lock_guard lock(mutex_);
  // Only launches whose records were lost can pile up so.
  if (launched_.size() >= most_unfinished) launched_.clear();
  if (!fault_) launched_[launch] = {kept(name), ++launches_, context};
}

void work_tracker::end_launch(std::uint32_t launch, bool is_over) {
  const std::lock_guard lock(mutex_);
  if (is_over) return static_cast<void>(launched_.erase(launch));
  has_launched_ = true;
  // A pause, and a long kernel after it, are two waits and not one.
  const bool was_idle = launched_.size() <= 1 && abandoned_.empty();
  // A CUPTI that is older than the GPU records nothing.
  if (was_idle || !has_seen_record_) note_move(clock_.now());
}

std::uint64_t work_tracker::launches() {
  const std::lock_guard lock(mutex_);
  return launches_;
}

void work_tracker::end_wait(std::uint64_t launches_before, std::optional<std::uint32_t> context,
                            bool is_last) {
  const std::lock_guard lock(mutex_);
  if (fault_) return;
  if (context) waited_for_[*context] = launches_before;
  const bool ends_abandoned = !abandoned_.empty() && is_last;
  if (launches_before <= launches_before_wait_ && !ends_abandoned) return;
  launches_before_wait_ = std::max(launches_before_wait_, launches_before);
  if (ends_abandoned) abandoned_.clear();
  if (ends_abandoned) grace_ = 0ms;
  note_move(clock_.now());
}

void work_tracker::add(const work_record& record) {
  const std::lock_guard lock(mutex_);
  // After a fault, even work that had finished comes without times.
  if (!record.end && (fault_ || !forced_at_)) return;
  has_seen_record_ = true;
  launched_.erase(record.launch);
  has_launched_ = true;
  if (!record.end) {
    abandoned& oldest =
        abandoned_.try_emplace(record.stream, abandoned{kept(record.name), record.launch, 0, 0})
            .first->second;
    if (is_before(record.launch, oldest.launch)) oldest = {kept(record.name), record.launch, oldest.count, 0};
    if (record.launch == oldest.launch) ++oldest.of_its_launch;
    ++oldest.count;
    return;
  }
  if (*record.end >= last_end_) {
    last_end_ = *record.end;
    last_name_ = kept(record.name);
    last_stream_ = record.stream;
    last_launch_ = record.launch;
  }
  // A stream runs in order.
  const auto earlier = abandoned_.find(record.stream);
  if (earlier != abandoned_.end() && is_before(earlier->second.launch, record.launch))
    abandoned_.erase(earlier);
  if (abandoned_.empty()) grace_ = 0ms;
  if (forced_at_) longest_forced_out_ = std::max(longest_forced_out_, record.length);
  const auto age = forced_at_ ? std::max(*forced_at_ - *record.end, 0ns) : 0ns;
  note_move(clock_.now() - std::chrono::duration_cast<std::chrono::milliseconds>(age));
}

void work_tracker::note_fault(int code) {
  const std::lock_guard lock(mutex_);
  if (!fault_) fault_ = code;
}

void work_tracker::advance(std::chrono::milliseconds longest_call) {
  const std::lock_guard lock(mutex_);
  clock_.advance();
  if (!has_launched_) note_move(clock_.now() - longest_call);
}

bool work_tracker::begin_forced_flush(std::chrono::nanoseconds cupti_now) {
  const std::lock_guard lock(mutex_);
  if (has_forced_ || fault_ || quiet() < hang_after_ + flush_delay) return false;
  forced_at_ = cupti_now;
  longest_forced_out_ = 0ns;
  return true;
}

void work_tracker::end_forced_flush() {
  const std::lock_guard lock(mutex_);
  forced_at_.reset();
  has_forced_ = true;
  launched_.clear();
  if (grace_ > 0ms || quiet() >= hang_after_ - hang_after_ / 10) return;
  // The GPU was still moving, and the rest of its queue can no longer be followed. Each is given the time of
  // the longest before it.
  std::uint64_t unseen = 0;
  for (const auto& [stream, oldest] : abandoned_) unseen += oldest.count;
  if (unseen > 1)
    grace_ = std::chrono::ceil<std::chrono::milliseconds>(longest_forced_out_ *
                                                          static_cast<std::int64_t>(unseen - 1));
  // Work that is launched from now on has yet to be flushed.
  has_forced_ = false;
}

void work_tracker::list_abandoned(progress_state& state) const {
  std::vector<std::pair<std::uint32_t, abandoned>> streams(abandoned_.begin(), abandoned_.end());
  stdx::stable_sort(streams,
                    [](const auto& a, const auto& b) { return is_before(a.second.launch, b.second.launch); });
  for (const auto& [stream, oldest] : streams) {
    if (state.unfinished.size() < most_listed) state.unfinished.push_back(item_named(*oldest.name, stream));
    state.unfinished_count += oldest.count;
  }
  // A graph's kernels share a launch, and CUPTI may keep all their times back until the last has ended.
  const bool is_in_graph = !streams.empty() && streams.front().second.of_its_launch > 1 &&
                           streams.front().second.launch != last_launch_;
  state.is_approximate = grace_ > 0ms || is_in_graph;
}

/// Each name once. Those come first that were launched since the last wait, as earlier ones have most likely
/// finished.
void work_tracker::list_launched(progress_state& state) const {
  std::unordered_map<const std::string*, std::pair<bool, std::uint64_t>> first_of;
  std::uint64_t count = 0;
  for (const auto& [launch, each] : launched_) {
    if (const auto waited = waited_for_.find(each.context);
        waited != waited_for_.end() && each.number <= waited->second)
      continue;
    ++count;
    const std::pair order(each.number <= launches_before_wait_, each.number);
    auto& known = first_of.try_emplace(each.name, order).first->second;
    known = std::min(known, order);
  }
  std::map<std::pair<bool, std::uint64_t>, const std::string*> in_order;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): this puts them in order
  for (const auto& [name, order] : first_of) in_order[order] = name;
  if (state.unfinished.empty()) state.is_approximate = count > 1;
  for (auto each = in_order.begin(); each != in_order.end() && state.unfinished.size() < most_listed; ++each)
    state.unfinished.push_back(item_named(*each->second, std::nullopt));
  state.unfinished_count += count;
}

progress_state work_tracker::state() {
  const std::lock_guard lock(mutex_);
  progress_state state;
  state.has_launched = has_launched_;
  state.quiet = quiet();
  state.limit = hang_after_ + grace_;
  state.is_examined =
      quiet() >= state.limit && (has_forced_ || quiet() >= state.limit + flush_delay + flush_patience);
  state.fault = fault_;
  if (last_name_ != nullptr) state.last_finished = item_named(*last_name_, last_stream_);
  list_abandoned(state);
  list_launched(state);
  if (fault_) state.is_approximate = state.unfinished_count > 1;
  return state;
}

}  // namespace hangs
