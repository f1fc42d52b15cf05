#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include <gpuguard/watch.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>
#include <gpuguard/detail/watch/scope_follower.hpp>

namespace hangs {

/// One kernel or copy, as CUPTI has recorded it.
struct work_record {
  std::uint32_t launch = 0;
  std::uint32_t stream = 0;
  std::string_view name;
  /// It is on CUPTI's clock. Work that had not finished has no times.
  std::optional<std::chrono::nanoseconds> end;
  std::chrono::nanoseconds length{0};
};

/// What has been launched, what has finished, and for how long nothing has. Any thread may call it.
///
/// Ordinary flushes bring only finished work, a buffer at a time. A forced one also names the unfinished
/// work, but CUPTI never speaks of that again. So it is made only once the limit has passed.
class work_tracker {
 public:
  explicit work_tracker(std::chrono::milliseconds hang_after) : hang_after_(hang_after) {}

  void begin_launch(std::uint32_t launch, std::uint32_t context, std::string_view name);
  /// `is_over`: it has failed, or has waited for its kernel.
  void end_launch(std::uint32_t launch, bool is_over);
  /// The number of launches so far, for `end_wait`.
  std::uint64_t launches();
  /// A wait has returned without an error. It has a `context` if it was for all the work in that. `is_last`:
  /// no thread waits now.
  void end_wait(std::uint64_t launches_before, std::optional<std::uint32_t> context, bool is_last);
  void add(const work_record& record);
  void note_fault(int code);

  /// Call it once an `awake_clock::tick`. Before its first launch, a process is late only for as long as
  /// one CUDA call has lasted.
  void advance(std::chrono::milliseconds longest_call);

  /// Whether the limit has passed, with no forced flush since. If so, one must follow, and then
  /// `end_forced_flush`.
  bool begin_forced_flush(std::chrono::nanoseconds cupti_now);
  void end_forced_flush();

  /// It has no threads. `is_examined` says that they are due to be read.
  gpuguard::detail::progress_state state();

 private:
  struct launched {
    const std::string* name;
    std::uint64_t number;
    std::uint32_t context;
  };

  /// The oldest on one stream that a forced flush found unfinished.
  struct abandoned {
    const std::string* name;
    std::uint32_t launch;
    std::uint64_t count;
    std::uint64_t of_its_launch;
  };

  const std::string* kept(std::string_view name);
  void note_move(std::chrono::milliseconds at);
  [[nodiscard]] std::chrono::milliseconds quiet() const { return clock_.now() - moved_at_; }
  void list_launched(gpuguard::detail::progress_state& state) const;
  void list_abandoned(gpuguard::detail::progress_state& state) const;

  const std::chrono::milliseconds hang_after_;
  std::mutex mutex_;
  gpuguard::detail::awake_clock clock_;
  std::chrono::milliseconds moved_at_{0};
  /// Added to the limit while there is abandoned work, which may be moving unseen.
  std::chrono::milliseconds grace_{0};

  std::set<std::string, std::less<>> texts_;
  std::unordered_map<std::string_view, const std::string*> names_;
  std::size_t name_bytes_ = 0;

  /// The key is CUPTI's id for the launch.
  std::unordered_map<std::uint32_t, launched> launched_;
  std::uint64_t launches_ = 0;
  std::uint64_t launches_before_wait_ = 0;
  /// In each context, launches up to this one have finished, though their records may not have come.
  std::map<std::uint32_t, std::uint64_t> waited_for_;
  bool has_launched_ = false;
  bool has_seen_record_ = false;
  const std::string* last_name_ = nullptr;
  std::uint32_t last_stream_ = 0;
  std::uint32_t last_launch_ = 0;
  std::chrono::nanoseconds last_end_{0};
  std::optional<int> fault_;

  /// When the forced flush that is under way began.
  std::optional<std::chrono::nanoseconds> forced_at_;
  std::chrono::nanoseconds longest_forced_out_{0};
  bool has_forced_ = false;
  /// The key is the stream.
  std::map<std::uint32_t, abandoned> abandoned_;
};

}  // namespace hangs
