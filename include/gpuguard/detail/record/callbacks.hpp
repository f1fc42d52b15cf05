// What the recorder notes as the program calls CUDA, opens ranges and captures graphs.

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/record/cupti_api.hpp>
#include <gpuguard/detail/record/native_source.hpp>
#include <gpuguard/detail/record/python_source.hpp>
#include <gpuguard/detail/record/record_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Keeps the search for source lines to a hundredth of the time. It allows bursts, as every hundredth call
/// could be the same one of each step.
class time_budget {
 public:
  [[nodiscard]] bool allows(nanoseconds now) const { return now.count() >= paused_until_; }

  void spend(time_span time) {
    const nanoseconds::rep now = time.end.count();
    // When the time spent so far would have been earned.
    const nanoseconds::rep earned_at = std::max(earned_at_.load(), now) + parts * time.length().count();
    earned_at_ = earned_at;
    if (earned_at - now > parts * longest_burst.count())
      paused_until_ = earned_at - parts * longest_burst.count() / 2;
  }

 private:
  static constexpr nanoseconds::rep parts = 100;
  static constexpr nanoseconds longest_burst = std::chrono::milliseconds(4);

  std::atomic<nanoseconds::rep> earned_at_{0};
  std::atomic<nanoseconds::rep> paused_until_{0};
};

/// Times the CUDA calls that the rules care about, on the threads that make them.
class call_watcher {
 public:
  call_watcher(const cupti_api& api, record_log& log, std::uint64_t origin)
      : api_(api), log_(log), origin_(origin) {
    // Its first use loads a library, which must not happen inside a CUDA call.
    if (!python_.is_python()) native_stack();
    pick_functions();
  }

  void watch_through(void* subscriber) const {
    for (const int domain : {cupti::driver_domain, cupti::runtime_domain}) {
      for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
        if (functions_[slot_of(domain)][id].kind != call_kind::other)
          api_.enable_callback(1, subscriber, domain, id);
      }
    }
  }

  [[nodiscard]] nanoseconds now() const {
    std::uint64_t stamp = 0;
    api_.timestamp(&stamp);
    return nanoseconds(static_cast<std::int64_t>(stamp - origin_));
  }

  void on_call(int domain, std::uint32_t id, const cupti::callback_data& data) {
    if (id >= cupti::most_functions) return;
    thread_local std::array<open_call, 2> open;
    thread_local const std::uint32_t thread = thread_id();
    const function called = functions_[slot_of(domain)][id];
    if (called.kind == call_kind::other) return;
    // The runtime's name is the one that the user knows. But only the driver's shows that code is being
    // loaded.
    const bool is_within_runtime =
        domain == cupti::driver_domain && open[slot_of(cupti::runtime_domain)].origin == origin_;
    if (is_within_runtime && !is_set_up(called.kind)) return;

    open_call& call = open[slot_of(domain)];
    if (data.callbackSite == cupti::on_entry) {
      // Before a wait, the time that this takes is hidden behind the GPU's work.
      const text_id source = called.kind == call_kind::wait ? find_source() : text_id::none;
      call = {origin_, now(), source};
      return;
    }
    if (std::exchange(call.origin, 0) != origin_) return;
    const time_span time{call.start, now()};
    if (may_have_blocked(called.kind, time)) call.source = find_source();
    log_.add_call({time, called.name, data.correlationId, thread, call.source}, called.kind);
  }

 private:
  struct function {
    text_id name = text_id::none;
    call_kind kind = call_kind::other;
  };

  struct open_call {
    /// It is the origin of the recording in which the call began, and 0 once the call has ended.
    std::uint64_t origin = 0;
    nanoseconds start{0};
    text_id source = text_id::none;
  };

  static std::size_t slot_of(int domain) { return domain == cupti::driver_domain ? 0 : 1; }

  void pick_functions() {
    api_.for_each_function([this](int domain, std::uint32_t id, std::string_view name) {
      const call_kind kind = kind_of_call(name);
      // Launches are too many to watch twice, and each one passes through the driver.
      if (kind != call_kind::other && (kind != call_kind::launch || domain == cupti::driver_domain))
        functions_[slot_of(domain)][id] = {log_.add_text(name), kind};
    });
  }

  static bool may_have_blocked(call_kind kind, time_span time) {
    constexpr std::chrono::microseconds longest_that_only_queues{8};
    return kind == call_kind::release || ((kind == call_kind::copy || kind == call_kind::allocate) &&
                                          time.length() > longest_that_only_queues);
  }

  text_id find_source() {
    const nanoseconds began = now();
    if (!budget_.allows(began)) return text_id::none;
    const std::string source = python_.is_python() ? python_.source() : native_stack();
    const text_id id =
        log_.add_text(source.empty() && python_.is_readable() ? "a thread that runs no Python" : source);
    const time_span time{began, now()};
    budget_.spend(time);
    log_.add_call({time, own_work_}, call_kind::recording);
    return id;
  }

  const cupti_api& api_;
  record_log& log_;
  std::uint64_t origin_;
  python_frames python_;
  time_budget budget_;
  text_id own_work_ = log_.add_text(overhead::instrumentation);
  std::array<std::array<function, cupti::most_functions>, 2> functions_{};
};

/// Records each thread's ranges, and remembers those that were open round each node of a captured graph: when
/// it is launched, they are long closed.
class range_watcher {
 public:
  range_watcher(const cupti_api& api, record_log& log, std::uint64_t origin)
      : api_(api), log_(log), origin_(origin) {}

  void watch_through(void* subscriber) const {
    for (const std::uint32_t event : {cupti::graph_created, cupti::node_created, cupti::node_cloned})
      api_.enable_callback(1, subscriber, cupti::resource_domain, event);
  }

  void push(std::string_view name, nanoseconds now) {
    open_ranges& open = own_ranges();
    if (open.depth < open.ranges.size())
      open.ranges[open.depth] = {{now, {}}, log_.add_text(name), open.thread};
    ++open.depth;
  }

  void pop(nanoseconds now) {
    open_ranges& open = own_ranges();
    if (open.depth == 0) return;
    open.outside_capture = std::min(open.outside_capture, --open.depth);
    open.round_last_node = std::min(open.round_last_node, open.depth);
    if (open.depth >= open.ranges.size()) return;
    open.ranges[open.depth].time.end = now;
    log_.add_range(open.ranges[open.depth]);
  }

  void on_graph_event(std::uint32_t event, const cupti::resource_data& data) {
    const auto& graph = *static_cast<const cupti::graph_data*>(data.resourceDescriptor);
    open_ranges& open = own_ranges();
    // A graph that is made within a captured range, such as a conditional node's body, begins no capture.
    if (event == cupti::graph_created && open.round_last_node <= open.outside_capture)
      open.outside_capture = open.depth;
    if (event == cupti::node_created) {
      open.round_last_node = open.depth;
      remember(graph.node, path_in_capture(open));
    }
    // What runs is a copy, made when the graph is instantiated.
    if (event == cupti::node_cloned) remember(graph.node, captured_in(id_of(graph.originalNode)));
  }

  [[nodiscard]] text_id captured_in(std::uint64_t node_id) {
    if (node_id == 0) return text_id::none;
    const std::lock_guard lock(mutex_);
    const auto known = nodes_.find(node_id);
    return known != nodes_.end() ? known->second : text_id::none;
  }

 private:
  /// It needs no destructor, so an exit handler can still use it.
  struct open_ranges {
    std::uint64_t origin = 0;
    std::uint32_t thread = 0;
    std::size_t depth = 0;
    /// How many were already open when the latest graph was begun.
    std::size_t outside_capture = 0;
    /// How many of those round the latest node still are.
    std::size_t round_last_node = 0;
    std::array<host_range, 32> ranges{};
  };

  open_ranges& own_ranges() const {
    thread_local open_ranges open;
    if (open.origin != origin_) open = {origin_, thread_id(), 0, 0, 0, {}};
    return open;
  }

  text_id path_in_capture(const open_ranges& open) {
    std::string path;
    for (std::size_t i = open.outside_capture; i < std::min(open.depth, open.ranges.size()); ++i)
      append_item(path, replace_all(log_.text(open.ranges[i].name), "\n", " "), "\n");
    return log_.add_text(path);
  }

  [[nodiscard]] std::uint64_t id_of(CUgraphNode_st* node) const {
    std::uint64_t id = 0;
    api_.graph_node_id(node, &id);
    return id;
  }

  void remember(CUgraphNode_st* node, text_id path) {
    if (path == text_id::none) return;
    const std::uint64_t id = id_of(node);
    const std::lock_guard lock(mutex_);
    nodes_[id] = path;
    // Ids grow, so the smallest is the most likely to be out of use.
    if (nodes_.size() > record_log::most_records) nodes_.erase(nodes_.begin());
  }

  const cupti_api& api_;
  record_log& log_;
  std::uint64_t origin_;
  std::mutex mutex_;
  std::map<std::uint64_t, text_id> nodes_;
};

/// Tells whether any stream may be capturing a graph. CUDA can be asked only about a given stream.
class capture_watcher {
 public:
  explicit capture_watcher(const cupti_api& api) : api_(api) {
    api.for_each_function([this](int domain, std::uint32_t id, std::string_view name) {
      if (domain == cupti::driver_domain) effects_[id] = effect_of(name);
    });
  }

  void watch_through(void* subscriber) const {
    for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
      if (effects_[id] != effect::none) api_.enable_callback(1, subscriber, cupti::driver_domain, id);
    }
  }

  void on_callback(int domain, std::uint32_t id, const void* data) {
    if (domain == cupti::resource_domain && id == cupti::node_created) has_new_nodes_ = true;
    if (domain != cupti::driver_domain || id >= cupti::most_functions || effects_[id] == effect::none) return;
    const auto& call = *static_cast<const cupti::callback_data*>(data);
    if (call.callbackSite == cupti::on_entry) return;
    const bool has_failed =
        call.functionReturnValue != nullptr && *static_cast<const int*>(call.functionReturnValue) != 0;
    if (effects_[id] == effect::begins && !has_failed) ++open_;
    if (effects_[id] == effect::ends && open_ > 0) --open_;
    if (effects_[id] != effect::begins) has_new_nodes_ = false;
  }

  /// A capture that began before the recording shows only by the nodes that it adds.
  [[nodiscard]] bool is_surely_over() const { return open_ == 0 && !has_new_nodes_; }

 private:
  enum class effect : std::uint8_t { none, begins, ends, instantiates };

  static effect effect_of(std::string_view name) {
    if (starts_with(name, "cuStreamBeginCapture")) return effect::begins;
    if (name == "cuStreamEndCapture") return effect::ends;
    return starts_with(name, "cuGraphInstantiate") ? effect::instantiates : effect::none;
  }

  const cupti_api& api_;
  std::array<effect, cupti::most_functions> effects_{};
  std::atomic<int> open_{0};
  std::atomic<bool> has_new_nodes_{false};
};

GPUGUARD_DETAIL_END_INTERNAL
