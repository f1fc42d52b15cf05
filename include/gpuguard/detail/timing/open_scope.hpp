#pragma once

#include <mutex>
#include <utility>

#include <gpuguard/detail/timing/scope_settings.hpp>
#include <gpuguard/detail/timing/thread_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A timer's place in its thread's tree, from its start to its end.
class open_scope {
 public:
  /// The site to go on with; null if the tree has no room, and the scope has been counted as dropped.
  scope_site* find_site(thread_log& own, std::string_view name, timer_kind kind) {
    log_ = &own;
    generation_ = process().generation.load(std::memory_order_relaxed);
    node_ = nullptr;
    scope_site* site = log_->inside_dropped() ? nullptr : log_->site_for(name, kind);
    if (site == nullptr) {
      log_->enter_dropped();
    } else {
      ++site->calls;
    }
    return site;
  }

  void enter(scope_node& node) { log_->enter(*(node_ = &node)); }
  void enter(scope_site& site, int device) { enter(log_->node_for(site, device)); }

  /// False in a child that was forked inside the scope: the log is its parent's, and may be locked for ever.
  [[nodiscard]] bool is_open() const {
    return log_ != nullptr && generation_ == process().generation.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool has_node() const { return node_ != nullptr; }
  [[nodiscard]] thread_log& log() const { return *log_; }
  [[nodiscard]] scope_node& node() const { return *node_; }

  template <class Outcome>
  void count(const Outcome& outcome) const {
    const std::lock_guard lock(log_->mutex);
    node_->statistics.add(outcome);
  }

  void leave() {
    if (node_ != nullptr) {
      log_->leave(*node_);
    } else if (log_ != nullptr) {
      log_->leave_dropped();
    }
    log_ = nullptr;
  }

 private:
  thread_log* log_ = nullptr;
  scope_node* node_ = nullptr;
  unsigned generation_ = 0;
};

inline measurement work_of(const scope_settings& settings) {
  measurement work;
  work.bytes = settings.bytes;
  work.items = settings.items;
  return work;
}

GPUGUARD_DETAIL_END_INTERNAL
