// The marks that the GPU writes to host memory as it passes each scope.

#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/timing/timers.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The GPU writes the number of each marker that it passes into one of these. It is in host memory, so it can
/// still be read when every CUDA call fails.
using marker_word = std::atomic<std::uint32_t>;

struct scope_pass {
  /// Null: no scope.
  const std::string* name = nullptr;
  std::uint64_t call = 0;
};

/// The start or end of a scope on a stream.
struct marker {
  /// They ascend through the process. The lower half is never 0.
  std::uint64_t number = 0;
  scope_pass own;
  bool is_end = false;
  /// The innermost scope that the GPU is in, once it has passed this.
  scope_pass then_inside;
};

/// The markers of one thread on one stream, or the two of a scope in a graph.
struct marker_lane {
  context owner;
  pthread_t thread{};
  driver_api::id stream_id = 0;
  /// It may be used only while a scope is open.
  cudaStream_t stream = nullptr;
  /// This is the id of the graph that it was captured into, if any.
  driver_api::id capture = 0;
  graph_lifetime graph;
  /// This is the place of its word among its context's.
  std::size_t place = 0;
  marker_word* word = nullptr;
  void* word_on_gpu = nullptr;

  /// The starts of the scopes that the host has not left.
  std::vector<marker> open;
  /// Issued, and not seen to be passed. Those of a graph stay, as each replay passes them again.
  std::vector<marker> ahead;
  marker passed;
  marker last_end;
  bool is_being_asked = false;
  /// What the driver last said of its stream.
  bool is_busy = false;
  int fault = 0;

  /// Returns whether the GPU has passed a marker since the last call. It clears the word, as every replay of
  /// a graph writes the same numbers.
  bool catch_up() {
    const std::uint32_t written = word->exchange(0);
    std::size_t reached = 0;
    while (reached < ahead.size() && static_cast<std::uint32_t>(ahead[reached].number) != written) ++reached;
    if (reached == ahead.size()) return false;
    passed = ahead[reached];
    for (std::size_t i = 0; i <= reached; ++i) {
      if (ahead[i].is_end) last_end = ahead[i];
    }
    if (capture == 0)
      stdx::erase_if(ahead, [this](const marker& each) { return each.number <= passed.number; });
    return true;
  }

  marker& newest() { return ahead.empty() ? passed : ahead.back(); }

  /// Its context has ended.
  void forget_work() {
    ahead.clear();
    passed = {};
    is_busy = false;
    fault = 0;
  }

  [[nodiscard]] bool is_spare() const {
    return open.empty() && !is_being_asked && (capture != 0 ? graph.ended() : ahead.empty());
  }

  /// Whether the GPU has a marker still to come to.
  [[nodiscard]] bool is_behind() const {
    return capture == 0 ? !ahead.empty() : ahead.size() == 2 && passed.then_inside.name != nullptr;
  }

  [[nodiscard]] gpu_item item_for(const scope_pass& pass) const {
    gpu_item item{*pass.name};
    item.is_scope = true;
    if (capture == 0) {
      item.stream = stream_id;
      item.call = pass.call;
    }
    return item;
  }

  /// It must be behind, or have an open scope.
  [[nodiscard]] gpu_item position() const {
    const bool is_ahead = is_behind() && passed.then_inside.name == nullptr;
    gpu_item item =
        item_for(!is_behind() ? open.back().own : (is_ahead ? ahead.front().own : passed.then_inside));
    item.is_ahead = is_ahead;
    item.is_open = !is_behind();
    return item;
  }
};

/// Writes the markers of every GPU scope in the process, and keeps their lanes.
class marker_registry final : public marker_writer {
 public:
  static constexpr const char* shared_name = "marker registry";

  /// Guards the lanes. It is never held during a call that waits for the GPU.
  std::mutex mutex;
  std::list<marker_lane> lanes;
  /// Held while a lane's stream is being asked about, so that its scope cannot end, nor the stream with it.
  std::mutex asking;
  /// Grows whenever the GPU is seen to have passed a marker, or is given work after having had none.
  std::uint64_t moves = 0;
  int followers = 0;

  marker_lane* enter(scope_site& site, cudaStream_t stream, std::uint64_t after,
                     std::uint64_t& number) noexcept override {
    marker_lane wanted;
    if (find_context(stream, wanted.owner).failed()) return nullptr;
    const context_scope current(wanted.owner);
    const capture_state state = capture_state_of(stream);
    if (state == capture_state::capturing) {
      wanted.capture = capture_id_of(stream);
      wanted.graph = graph_lifetime(stream);
    } else if (state == capture_state::unusable ||
               driver().stream_id(stream, &wanted.stream_id) != cu::success) {
      return nullptr;
    }
    std::unique_lock lock(mutex);
    marker_lane* lane = lane_like(wanted, lock);
    if (lane == nullptr) return nullptr;
    lane->stream = stream;
    const scope_pass pass{name_of(site), site.calls};
    lane->open.push_back({number = next_number(), pass, false, pass});
    // Each marker holds the stream up, so two phases share the one between them.
    if (after != 0 && lane->newest().number == after) {
      lane->newest().then_inside = pass;
    } else {
      write(*lane, lane->open.back(), lock);
    }
    return lane;
  }

  std::uint64_t leave(marker_lane& lane, std::uint64_t number) noexcept override {
    if (!may_call_cuda()) return 0;
    const context_scope current(lane.owner);
    int status = 0;
    const int code =
        lane.owner.exists() ? driver().stream_is_capturing(lane.stream, &status) : cu::context_is_destroyed;
    // A capture may have begun or ended within the scope. After a fault the marker stays unreached, which is
    // true.
    const bool can_mark =
        cu::is_lasting(code) ||
        (code == cu::success &&
         (status == 0 ? lane.capture == 0 : status == 1 && capture_id_of(lane.stream) == lane.capture));
    std::unique_lock lock(mutex);
    marker end{next_number(), {}, true, {}};
    for (const marker& start : lane.open) (start.number == number ? end.own : end.then_inside) = start.own;
    stdx::erase_if(lane.open, [number](const marker& start) { return start.number == number; });
    if (lane.is_being_asked) {
      lock.unlock();
      const std::lock_guard answered(asking);
      lock.lock();
    }
    if (!can_mark) {
      lane.newest().then_inside = end.then_inside;
      return 0;
    }
    std::optional<side_branch> branch;
    if (lane.capture != 0) branch.emplace(lane.stream);
    write(lane, end, lock);
    return end.number;
  }

 private:
  static constexpr std::size_t most_lanes = 4096;

  /// Each context has its own, a word for each lane: a reset unpins them.
  struct words {
    driver_api::id context_id;
    marker_word* on_host;
    marker_word* on_gpu;
  };

  std::uint64_t next_number() { return static_cast<std::uint32_t>(++number_) != 0 ? number_ : ++number_; }

  /// It lets go of `lock`, as a full queue makes the call wait.
  void write(marker_lane& lane, const marker next, std::unique_lock<std::mutex>& lock) {
    constexpr std::size_t batch = 256;
    if (lane.ahead.empty() || (lane.ahead.size() % batch == 0 && lane.catch_up())) ++moves;
    lane.ahead.push_back(next);
    lock.unlock();
    const auto value = static_cast<std::uint32_t>(next.number);
    // A plain write would first flush all that the kernels wrote, and not every graph may hold one. A fill
    // needs no multiprocessor either.
    const int code = driver().fill_words_async(lane.word_on_gpu, value, 1, lane.stream);
    if (code == cu::success || cu::is_lasting(code)) return;
    warn_once("markers", "hang_after cannot mark a scope: " + driver_error_text(code));
    lock.lock();

    stdx::erase_if(lane.ahead, [&next](const marker& each) { return each.number == next.number; });
  }

  /// The calling thread's lane for that stream, or a fresh one; null if there is no room.
  marker_lane* lane_like(marker_lane& wanted, std::unique_lock<std::mutex>& lock) {
    wanted.thread = pthread_self();
    for (auto lane = lanes.begin(); lane != lanes.end() && lane->capture == 0 && wanted.capture == 0;
         ++lane) {
      if (lane->stream_id == wanted.stream_id && lane->owner.id == wanted.owner.id &&
          lane->thread == wanted.thread)
        return &*lane;
    }
    return new_lane(wanted, lock);
  }

  /// Those of streams come first, which keeps the search above short.
  __attribute__((cold)) marker_lane* new_lane(marker_lane& wanted, std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    const words memory = words_of(wanted.owner);
    lock.lock();
    if (memory.on_gpu == nullptr) return nullptr;
    for (marker_lane& before_reset : lanes) {
      if (before_reset.owner.handle == wanted.owner.handle && before_reset.owner.id != wanted.owner.id)
        before_reset.forget_work();
    }
    constexpr std::size_t kept_apart = 64;
    auto lane = lanes.size() < kept_apart ? lanes.end() : lanes.begin();
    for (; lane != lanes.end(); ++lane) {
      if (lane->catch_up()) ++moves;
      if (lane->is_spare()) break;
    }
    if (lane == lanes.end()) {
      if (lanes.size() == most_lanes) {
        warn_once("marker lanes",
                  "hang_after marks at most 4,096 busy streams and scopes in graphs; more go unmarked");
        return nullptr;
      }
      lane = lanes.emplace(lanes.end());
      lane->place = lanes.size() - 1;
    }
    wanted.place = lane->place;
    wanted.word = memory.on_host + lane->place;
    wanted.word_on_gpu = memory.on_gpu + lane->place;
    *lane = std::move(wanted);
    lanes.splice(lane->capture == 0 ? lanes.begin() : lanes.end(), lanes, lane);
    return &*lane;
  }

  /// `owner` must be current.
  words words_of(const context& owner) {
    const std::lock_guard lock(pinning_);
    for (const words& known : words_) {
      if (known.context_id == owner.id) return known;
    }
    constexpr std::size_t bytes = most_lanes * sizeof(marker_word);
    const capture_safe_scope capture_safe;
    void* on_host = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // After a fork, our next write would move the page away from under the GPU.
    ::madvise(on_host, bytes, MADV_DONTFORK);
    void* on_gpu = nullptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the C library's macro
    int code =
        on_host == MAP_FAILED ? cu::out_of_memory : driver().host_register(on_host, bytes, cu::host_mapped);
    if (code == cu::success) code = driver().host_device_pointer(&on_gpu, on_host, 0);
    if (code != cu::success)
      warn_once("marker memory", "hang_after cannot pin memory for its markers: " + driver_error_text(code));
    return words_.emplace_back(
        words{owner.id, static_cast<marker_word*>(on_host), static_cast<marker_word*>(on_gpu)});
  }

  /// Such as "step/forward". It outlives the site, which a reset of the timings may drop.
  const std::string* name_of(scope_site& site) {
    if (site.marked_name != nullptr) return site.marked_name;
    std::string path = site.name;
    for (const scope_node* outer = site.parent; outer != nullptr; outer = outer->parent)
      path = cat(outer->site->name, "/", path);
    if (names_.size() >= 4 * scope_tree::most_sites && names_.count(path) == 0) path = "(one of too many)";
    return site.marked_name = &*names_.insert(path).first;
  }

  std::uint64_t number_ = 0;
  std::set<std::string> names_;
  std::mutex pinning_;
  std::list<words> words_;
};

inline marker_registry& markers() { return shared_until_fork<marker_registry>(); }

GPUGUARD_DETAIL_END_INTERNAL
