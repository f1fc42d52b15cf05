#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <gpuguard/detail/timing/tally.hpp>
#include <gpuguard/timing/timing_report.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline constexpr int no_device = -1;

/// Written by one thread and read by any, so it needs no locked instruction.
class owned_counter {
 public:
  void increment() { value_.store(value_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed) - zero_; }
  void reset() { zero_ += get(); }

 private:
  std::atomic<std::uint64_t> value_{0};
  std::uint64_t zero_ = 0;
};

/// Picks one pass from each run of N. Its place in the run varies, so a loop of period N is not always caught
/// at the same point; it depends only on the count, so scopes that are entered together are picked together.
class pass_sampler {
 public:
  bool picks(unsigned every) {
    const std::uint64_t pass = passes_++;
    if (every <= 1) return true;
    if (every != every_) {
      every_ = every;
      next_ = pass;
    }
    if (pass < next_) return false;
    const std::uint64_t run = pass / every + 1;
    next_ = run * every + ((run * 0x9E3779B97F4A7C15U) >> 32U) * every / (std::uint64_t{1} << 32U);
    return true;
  }

 private:
  std::uint64_t passes_ = 0;
  std::uint64_t next_ = 0;
  unsigned every_ = 0;
};

struct scope_node;

/// A name under a parent. It has a node for each device that it has run on.
struct scope_site {
  std::string name;
  timer_kind kind = timer_kind::host;
  scope_node* parent = nullptr;
  pass_sampler sampler;
  std::vector<scope_node*> nodes;
  scope_node* last_used = nullptr;
  /// The site that was entered next, last time.
  scope_site* successor = nullptr;
};

struct scope_node {
  const scope_site* site = nullptr;
  scope_node* parent = nullptr;
  int device = no_device;
  int depth = 0;
  /// Among the nodes of its tree.
  std::size_t position = 0;
  /// These two are only ever compared: the stream may be long gone.
  std::uintptr_t stream_tag = 0;
  const void* context = nullptr;
  /// However rarely it is sampled, the warm-up and one pass after it are measured: the estimate needs both.
  std::atomic<int> passes_owed{2};
  /// It has run on another stream than the GPU scope round it, so it is no part of that one's time.
  std::atomic<bool> beside_parent{false};
  owned_counter sampled_out;
  tally statistics;
};

/// One thread's scopes. Only that thread enters them; `mutex` guards the list of nodes and their statistics.
class scope_tree {
 public:
  static constexpr std::size_t most_sites = 4096;
  static constexpr int most_levels = 64;
  static constexpr std::size_t longest_name = 256;

  std::mutex mutex;
  /// Parents come before their children.
  std::list<scope_node> nodes;
  owned_counter dropped;

  /// The site of `name` under the current scope; null if there is no room for it.
  scope_site* site_for(std::string_view name, timer_kind kind) {
    scope_node* parent = current_.load(std::memory_order_relaxed);
    name = name.substr(0, longest_name);
    // A loop enters its scopes in the same order each time, which spares the hashing.
    scope_site* site = last_site_ != nullptr ? last_site_->successor : nullptr;
    if (site == nullptr || site->parent != parent || site->kind != kind || site->name != name) {
      site = find_or_add(parent, name, kind);
      if (last_site_ != nullptr) last_site_->successor = site;
    }
    return last_site_ = site;
  }

  scope_node& node_for(scope_site& site, int device) {
    if (site.last_used != nullptr && site.last_used->device == device) return *site.last_used;
    for (scope_node* node : site.nodes) {
      if (node->device == device) return *(site.last_used = node);
    }
    const std::lock_guard lock(mutex);
    // Under the old ABI, a list counts its elements each time that it is asked for its size.
    const std::size_t position = nodes.empty() ? 0 : nodes.back().position + 1;
    scope_node& node = nodes.emplace_back();
    node.position = position;
    node.site = &site;
    node.parent = site.parent;
    node.device = device;
    node.depth = site.parent != nullptr ? site.parent->depth + 1 : 0;
    site.nodes.push_back(&node);
    return *(site.last_used = &node);
  }

  void enter(scope_node& node) { current_.store(&node, std::memory_order_relaxed); }

  /// A scope that outlived its parent leaves the position as it is.
  void leave(const scope_node& node) {
    const scope_node* open = current_.load(std::memory_order_relaxed);
    while (open != nullptr && open != &node) open = open->parent;
    if (open != nullptr) current_.store(node.parent, std::memory_order_relaxed);
  }

  /// What lies inside a dropped scope is dropped too, or it would show under the wrong parent.
  [[nodiscard]] bool inside_dropped() const { return dropped_depth_.load(std::memory_order_relaxed) > 0; }
  void enter_dropped() {
    dropped.increment();
    ++dropped_depth_;
  }
  void leave_dropped() { --dropped_depth_; }

  void leave_all() { current_.store(nullptr, std::memory_order_relaxed); }

 private:
  struct key {
    const scope_node* parent;
    timer_kind kind;
    std::string_view name;
    bool operator==(const key& other) const {
      return parent == other.parent && kind == other.kind && name == other.name;
    }
  };
  struct key_hash {
    std::size_t operator()(const key& site) const {
      return std::hash<std::string_view>()(site.name) ^ std::hash<const void*>()(site.parent);
    }
  };

  __attribute__((noinline)) scope_site* find_or_add(scope_node* parent, std::string_view name,
                                                    timer_kind kind) {
    if (const auto known = index_.find({parent, kind, name}); known != index_.end()) return known->second;
    if (index_.size() >= most_sites || (parent != nullptr && parent->depth + 1 >= most_levels)) {
      return nullptr;
    }
    scope_site& site = sites_.emplace_back();
    site.name = name;
    site.kind = kind;
    site.parent = parent;
    index_.emplace(key{parent, kind, site.name}, &site);
    return &site;
  }

  scope_site* last_site_ = nullptr;
  std::list<scope_site> sites_;
  std::unordered_map<key, scope_site*, key_hash> index_;
  std::atomic<scope_node*> current_{nullptr};
  std::atomic<int> dropped_depth_{0};
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
