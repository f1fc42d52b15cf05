#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/detail/recorder/cupti_api.hpp>
#include <gpuguard/detail/recorder/record_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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

GPUGUARD_DETAIL_END_INTERNAL
