#include "hangs/work_tracker.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/kernel_kinds.hpp>
#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>

namespace hangs {
namespace {

using namespace std::chrono_literals;
using namespace gpuguard::detail;

/// The GPU may have moved since the last poll.
constexpr std::chrono::milliseconds poll_delay = awake_clock::tick + 100ms;
constexpr std::size_t most_listed = 24;

gpu_item item_of_kernel(const std::string& name) {
  gpu_item item{short_kernel_name(starts_with(name, "_Z") ? demangled(name) : name)};
  item.is_collective = traits_of_kernel(name).kind == kernel_kind::collective;
  // NCCL's kernels all take the same argument.
  if (item.is_collective) item.name = item.name.substr(0, item.name.find('('));
  return item;
}

/// A graph's name has a line for each of its kernels that could be stuck. A collective is the likeliest.
gpu_item item_of(const pulse::known_kernel& kernel, std::uint32_t stream = 0) {
  const std::vector<std::string> lines = split(kernel.name, "\n");
  gpu_item item = item_of_kernel(kernel.name.substr(0, kernel.name.find('\n')));
  std::string within;
  for (std::size_t i = 1; i < lines.size() && !item.is_collective; ++i) {
    const gpu_item each = item_of_kernel(lines[i]);
    item.is_collective = each.is_collective;
    each.is_collective ? void(within = each.name) : append_item(within, each.name, " or ");
  }
  if (!within.empty()) item.name = cat(within, " in ", item.name);
  if (stream != 0) item.stream = stream;
  return item;
}

}  // namespace

/// A group must finish within the limit, so each of its kernels is left a second or more. A large group's are
/// left longer, as long kernels may follow those that the GPU has kept up with.
work_tracker::work_tracker(std::chrono::milliseconds hang_after, stream_numbering number_of)
    : hang_after_(hang_after),
      number_of_(number_of),
      small_group_(static_cast<unsigned>(std::clamp<std::int64_t>(hang_after / 1s, 1, 16))),
      large_group_(
          static_cast<unsigned>(std::clamp<std::int64_t>(hang_after / 4s, small_group_, largest_group))) {}

std::unique_lock<std::mutex> work_tracker::lock_and_catch_up() {
  std::unique_lock lock(mutex_);
  catch_up();
  return lock;
}

void work_tracker::catch_up() {
  const std::uint64_t noted = group_.noted.load(std::memory_order_acquire);
  // A thread that was held up has put the count back.
  if (noted < group_.taken) group_.end = 0;
  if (noted <= group_.taken) return;
  lane& own = lane_of({group_.context, group_.handle});
  for (; group_.taken < noted; ++group_.taken, ++own.since_event)
    enqueue(own, *group_.kernels[group_.taken % largest_group], nullptr);
}

void work_tracker::open_group_in(const lane& own) {
  catch_up();
  constexpr std::memory_order relaxed = std::memory_order_relaxed;
  group_.context.store(own.stream.context, relaxed);
  group_.handle.store(own.stream.handle, relaxed);
  group_.noted.store(group_.taken, relaxed);
  group_.end.store(own.stream.thread == 0 && !fault_ ? group_.taken + room_in_group(own) : 0, relaxed);
}

/// An event costs more than a launch. Where the GPU is behind, the host can afford more of them, and the
/// kernels may be long.
unsigned work_tracker::room_in_group(const lane& own) const {
  const unsigned most = own.has_kept_up ? large_group_ : small_group_;
  return most - std::min(most, own.since_event + 1);
}

work_tracker::lane& work_tracker::lane_of(const stream_key& stream) {
  const auto known =
      std::find_if(lanes_.begin(), lanes_.end(), [&](const lane& each) { return each.stream == stream; });
  if (known == lanes_.end()) {
    // A program may make a stream for each step.
    constexpr std::size_t most_lanes = 256;
    if (lanes_.size() >= most_lanes && lanes_.back().events == 0) lanes_.pop_back();
    return lanes_.emplace_front(lane{stream});
  }
  lanes_.splice(lanes_.begin(), lanes_, known);
  return *known;
}

/// A pause, and a long kernel after it, are two waits and not one.
void work_tracker::note_work() {
  has_launched_ = true;
  if (events_ahead_ == 0) moved_at_ = clock_.now();
}

void work_tracker::enqueue(lane& own, const pulse::known_kernel& kernel, cudaEvent_t event) {
  // Only launches whose events could not be recorded pile up so.
  constexpr std::size_t most_unfinished = 1 << 16;
  if (own.queue.size() >= most_unfinished && own.events == 0) own.queue.clear();
  note_work();
  own.queue.push_back({&kernel, ++launches_, event});
  if (event == nullptr) return;
  ++own.events;
  ++events_ahead_;
}

void work_tracker::add_launch(const stream_key& stream, const pulse::known_kernel& kernel, bool blocks) {
  constexpr std::memory_order relaxed = std::memory_order_relaxed;
  const std::uint64_t place = group_.noted.load(relaxed);
  const bool has_room = group_.end.load(relaxed) - place - 1 < largest_group;
  if (GPUGUARD_DETAIL_RARELY(blocks || !kernel.always_ends || !has_room ||
                             stream.handle != group_.handle.load(relaxed) ||
                             stream.context != group_.context.load(relaxed)))
    return add_under_lock(stream, kernel, blocks);
  group_.kernels[place % largest_group].store(&kernel, std::memory_order_release);
  group_.noted.store(place + 1, std::memory_order_release);
}

__attribute__((noinline)) void work_tracker::add_under_lock(const stream_key& stream,
                                                            const pulse::known_kernel& kernel, bool blocks) {
  std::unique_lock lock = lock_and_catch_up();
  if (fault_) return;
  lane* own = &lane_of(stream);
  // CUPTI would follow the handle of a stream that the driver has yet to accept.
  const bool is_sound =
      !blocks || own->has_finished || stream.handle == cudaStreamLegacy || stream.thread != 0;
  if (own->number == 0 && is_sound) {
    lock.unlock();
    const std::uint32_t number = number_of_(stream);
    lock.lock();
    (own = &lane_of(stream))->number = number;
  }
  if (blocks) return enqueue(*own, kernel, nullptr);
  if (kernel.always_ends && room_in_group(*own) > 0) {
    ++own->since_event;
    enqueue(*own, kernel, nullptr);
  } else {
    own->since_event = 0;
    add_with_event(stream, kernel, lock);
  }
  open_group_in(lane_of(stream));
}

/// It lets go of the lock meanwhile.
void work_tracker::add_with_event(const stream_key& stream, const pulse::known_kernel& kernel,
                                  std::unique_lock<std::mutex>& lock) {
  std::vector<cudaEvent_t>& spare = spare_events_[stream.context];
  cudaEvent_t event = spare.empty() ? nullptr : spare.back();
  if (event != nullptr) spare.pop_back();
  lock.unlock();

  const cupti_link::own_calls unseen;
  if (event == nullptr) driver().event_create(&event, cudaEventDisableTiming);
  const bool is_recorded = event != nullptr && driver().event_record(event, stream.handle) == cu::success;
  lock.lock();
  lane* own = &lane_of(stream);
  enqueue(*own, kernel, is_recorded ? event : nullptr);
  if (!is_recorded && event != nullptr) spare_events_[stream.context].push_back(event);

  // Events that are used again soon are still in the CPU's cache, and a fault then has fewer suspects.
  constexpr std::size_t events_between_looks = 16;
  constexpr std::uint64_t launches_between_looks = 256;
  const bool is_due =
      ++own->since_look >= events_between_looks || launches_ - own->looked_at >= launches_between_looks;
  if (!is_due || own->events < 2) return;
  own->looked_at = launches_;
  std::size_t to_pass = std::min(std::exchange(own->since_look, 0U), own->events - 1);
  const launch probe = *std::find_if(own->queue.begin(), own->queue.end(), [&to_pass](const launch& each) {
    return each.event != nullptr && --to_pass == 0;
  });
  lock.unlock();
  finish_ready(stream, {probe}, contexts_ended_);
  lock.lock();
  own = &lane_of(stream);
  own->has_kept_up = own->events <= 1;
}

std::uint64_t work_tracker::launches() {
  const std::unique_lock lock = lock_and_catch_up();
  return launches_;
}

void work_tracker::add_copy(bool has_finished) {
  const std::unique_lock lock = lock_and_catch_up();
  note_work();
  has_new_copies_ = !has_finished;
  if (has_finished) moved_at_ = clock_.now();
}

void work_tracker::finish_through(lane& own, std::uint64_t number) {
  std::vector<cudaEvent_t>& spare = spare_events_[own.stream.context];
  for (; !own.queue.empty() && own.queue.front().number <= number; own.queue.pop_front()) {
    const launch& done = own.queue.front();
    last_ = {done.kernel, done.number, own.number};
    own.has_finished = true;
    moved_at_ = clock_.now();
    if (done.event == nullptr) continue;
    spare.push_back(done.event);
    --own.events;
    --events_ahead_;
  }
}

/// A stream runs in order. An event may have been used again meanwhile, but only once its launch had
/// finished.
void work_tracker::finish_ready(const stream_key& stream, const std::vector<launch>& with_events,
                                unsigned contexts_ended) {
  const capture_safe_scope capture_safe;
  const auto first_unready =
      std::partition_point(with_events.begin(), with_events.end(), [&](const launch& each) {
        return contexts_ended == contexts_ended_ && driver().event_query(each.event) == cu::success;
      });
  if (first_unready == with_events.begin()) return;
  const std::unique_lock lock = lock_and_catch_up();
  finish_through(lane_of(stream), (first_unready - 1)->number);
}

void work_tracker::poll() {
  const std::lock_guard no_context_ends(polling_);
  std::vector<std::pair<stream_key, std::vector<launch>>> asked;
  std::unique_lock lock = lock_and_catch_up();
  for (const lane& each : lanes_) {
    if (each.events == 0 || fault_) continue;
    std::vector<launch>& with_events = asked.emplace_back(each.stream, 0).second;
    std::copy_if(each.queue.begin(), each.queue.end(), std::back_inserter(with_events),
                 [](const launch& one) { return one.event != nullptr; });
  }
  const unsigned contexts_ended = contexts_ended_;
  lock.unlock();
  const cupti_link::own_calls unseen;
  for (const auto& [stream, with_events] : asked) finish_ready(stream, with_events, contexts_ended);
}

void work_tracker::end_wait(std::uint64_t launches_before, const stream_key& waited_for) {
  const std::unique_lock lock = lock_and_catch_up();
  if (fault_) return;
  for (lane& each : lanes_) {
    if (waited_for.handle != nullptr ? each.stream == waited_for : each.stream.context == waited_for.context)
      finish_through(each, launches_before);
  }
  if (std::exchange(has_new_copies_, false)) moved_at_ = clock_.now();
  if (launches_before <= launches_before_wait_) return;
  launches_before_wait_ = launches_before;
  moved_at_ = clock_.now();
}

void work_tracker::note_fault(int code) {
  const std::unique_lock lock = lock_and_catch_up();
  if (!fault_) fault_ = code;
  group_.end = 0;
}

__attribute__((noinline, cold)) void work_tracker::forget(CUctx_st* context) {
  // The poll may be waiting for a lock of the driver's that this thread holds.
  const std::unique_lock no_poll(polling_, std::chrono::system_clock::now() + 1s);
  const std::unique_lock lock = lock_and_catch_up();
  ++contexts_ended_;
  group_.end = 0;
  lanes_.remove_if([&](const lane& each) {
    if (each.stream.context != context) return false;
    events_ahead_ -= each.events;
    return !fault_ || each.queue.empty();
  });
  // After a fault the launches stay, as its suspects.
  for (lane& each : lanes_) {
    if (each.stream.context == context) each = {{}, each.number, std::move(each.queue)};
  }
  spare_events_.erase(context);
}

void work_tracker::advance(std::chrono::milliseconds longest_call) {
  const std::unique_lock lock = lock_and_catch_up();
  clock_.advance();
  if (!has_launched_) moved_at_ = std::max(moved_at_, clock_.now() - longest_call);
}

/// Each name once. Those come first that were launched since the last wait, as earlier ones have most likely
/// finished.
void work_tracker::list_suspects(progress_state& state) const {
  std::vector<launch> all;
  for (const lane& each : lanes_) all.insert(all.end(), each.queue.begin(), each.queue.end());
  const auto order = [this](const launch& each) {
    return std::pair(each.number <= launches_before_wait_, each.number);
  };
  std::sort(all.begin(), all.end(), [&](const launch& a, const launch& b) { return order(a) < order(b); });
  std::vector<const pulse::known_kernel*> named;
  for (const launch& each : all) {
    if (named.size() == most_listed || holds(named, each.kernel)) continue;
    named.push_back(each.kernel);
    state.unfinished.push_back(item_of(*each.kernel));
  }
  state.unfinished_count = all.size();
  state.is_approximate = all.size() > 1;
}

/// What holds each stream up. Kernels that could spin come first, as the others may have finished unseen.
/// Among equals, the earliest does.
void work_tracker::list_heads(progress_state& state, bool is_host_waiting) const {
  finished last = last_;
  std::map<std::pair<bool, std::uint64_t>, std::pair<gpu_item, bool>> heads;
  for (const lane& each : lanes_) {
    if (each.queue.empty()) continue;
    // Launches behind the last event always end, so only a host that waits puts them in doubt.
    const bool has_ended = each.events == 0 && !is_host_waiting;
    const auto spinner = std::find_if(each.queue.begin(), each.queue.end(), [](const launch& one) {
      return !one.kernel->always_ends || one.event != nullptr;
    });
    const bool can_spin = spinner != each.queue.end() && !spinner->kernel->always_ends;
    const auto head = has_ended ? each.queue.end() : (can_spin ? spinner : each.queue.begin());
    if (head != each.queue.begin() && (head - 1)->number > last.launch)
      last = {(head - 1)->kernel, (head - 1)->number, each.number};
    if (has_ended) continue;
    heads[{!can_spin, head->number}] = {item_of(*head->kernel, each.number), !can_spin && head != spinner};
    state.unfinished_count += static_cast<std::uint64_t>(each.queue.end() - head);
  }
  for (auto each = heads.begin(); each != heads.end() && state.unfinished.size() < most_listed; ++each)
    state.unfinished.push_back(each->second.first);
  state.is_approximate = !heads.empty() && heads.begin()->second.second;
  if (last.kernel != nullptr) state.last_finished = item_of(*last.kernel, last.stream);
}

progress_state work_tracker::state(bool is_host_waiting) {
  const std::unique_lock lock = lock_and_catch_up();
  progress_state state;
  state.has_launched = has_launched_;
  state.quiet = clock_.now() - moved_at_;
  state.limit = hang_after_;
  state.is_examined = state.quiet >= state.limit + poll_delay;
  state.fault = fault_;
  if (fault_ && last_.kernel != nullptr) state.last_finished = item_of(*last_.kernel, last_.stream);
  fault_ ? list_suspects(state) : list_heads(state, is_host_waiting);
  return state;
}

}  // namespace hangs
