#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <gpuguard/timing.hpp>
#include <gpuguard/detail/timing/thread_log.hpp>

#include "python/c_interface.hpp"

namespace python {
class thread_scopes;
}  // namespace python

/// Unlike a C++ timer, it may end out of order or on another thread, so it keeps its range apart.
struct gpuguard_scope {
  gpuguard_scope_kind kind = gpuguard_range;
  bool is_timed = false;
  gpuguard::detail::scope_storage timer;
  /// Where it overlaps a scope that it does not lie in, this stands in for a nested range.
  gpuguard::nvtx_span span;
  std::shared_ptr<python::thread_scopes> thread;
  /// What the scopes inside it are entered under.
  gpuguard::detail::scope_node* node = nullptr;
  /// It lies in the scope that its thread began before it.
  bool is_nested = true;
};

namespace python {

/// The open scopes of one thread, whose tasks and generators take turns. Hold `mutex` for every function.
class thread_scopes {
 public:
  std::mutex mutex;

  static std::shared_ptr<thread_scopes> own() {
    struct holder {
      std::shared_ptr<thread_scopes> scopes;
      ~holder() {
        if (scopes != nullptr) scopes->has_ended_ = true;
      }
    };
    thread_local holder own;
    if (own.scopes == nullptr || own.scopes->is_of_parent_process())
      own.scopes = std::make_shared<thread_scopes>();
    return own.scopes;
  }

  [[nodiscard]] bool is_of_parent_process() const {
    return generation_ != gpuguard::detail::process().generation;
  }

  /// Moves to `parent`, so that the timer which starts next lies under it. That may be another thread's.
  void prepare(gpuguard_scope& scope, const gpuguard_scope* parent) {
    pop_ended_ranges();
    if (open_.empty()) outside_ = position();
    if (!gpuguard::detail::holds(open_, parent)) parent = nullptr;
    scope.is_nested = parent == (open_.empty() ? nullptr : open_.back());
    if (!scope.is_nested) move_to(parent);
  }

  void begin_range(gpuguard_scope& scope, const char* name) {
    if (!gpuguard::detail::profiler_attached()) return;
    // NVTX's ranges end in the reverse of their order, and on their own thread.
    const auto has_ended = [](const pushed_range& range) { return range.scope == nullptr; };
    if (!scope.is_nested || std::any_of(ranges_.begin(), ranges_.end(), has_ended)) {
      scope.span = gpuguard::nvtx_span(name);
    } else {
      ranges_.push_back({&scope, gpuguard::detail::range_engine<>::push(name, false, {})});
    }
  }

  void add(gpuguard_scope& scope) {
    scope.node = position();
    open_.push_back(&scope);
  }

  /// Its timer must have ended.
  void remove(const gpuguard_scope& scope) {
    const auto later = open_.erase(std::find(open_.begin(), open_.end(), &scope));
    const bool is_in_order = scope.is_nested && later == open_.end();
    std::for_each(later, open_.end(), [](gpuguard_scope* each) { each->is_nested = false; });
    if (!is_in_order) move_to(open_.empty() ? nullptr : open_.back());
    if (open_.empty()) nodes_in_use_.reset();
    for (pushed_range& range : ranges_) {
      if (range.scope == &scope) range.scope = nullptr;
    }
    if (thread_ == ::pthread_self() && !has_ended_) pop_ended_ranges();
  }

 private:
  struct pushed_range {
    /// Null once it has ended.
    const gpuguard_scope* scope;
    void* domain;
  };

  gpuguard::detail::scope_node* position() {
    log_ = gpuguard::detail::registry().own_log();
    return log_ != nullptr ? log_->position() : nullptr;
  }

  void move_to(const gpuguard_scope* scope) {
    // A scope may now point to a node that is no longer open.
    if (!nodes_in_use_) nodes_in_use_.emplace();
    if (log_ != nullptr && !has_ended_) log_->move_to(scope != nullptr ? scope->node : outside_);
  }

  void pop_ended_ranges() {
    for (; !ranges_.empty() && ranges_.back().scope == nullptr; ranges_.pop_back())
      gpuguard::detail::range_engine<>::pop(ranges_.back().domain);
  }

  const unsigned generation_ = gpuguard::detail::process().generation;
  const pthread_t thread_ = ::pthread_self();
  /// Its log then passes to another thread.
  std::atomic<bool> has_ended_{false};
  gpuguard::detail::thread_log* log_ = nullptr;
  /// They are in the order of their beginning.
  std::vector<gpuguard_scope*> open_;
  /// Where the thread stood before the first of them: an extension may have scopes of its own.
  gpuguard::detail::scope_node* outside_ = nullptr;
  std::optional<gpuguard::detail::scopes_in_use> nodes_in_use_;
  std::vector<pushed_range> ranges_;
};

}  // namespace python
