#pragma once

#include <utility>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Runs `action` once: at `now`, or else when an exception or a return leaves the scope.
template <class Action>
class at_scope_end {
 public:
  explicit at_scope_end(Action action) : action_(action) {}
  at_scope_end(const at_scope_end&) = delete;
  at_scope_end& operator=(const at_scope_end&) = delete;
  ~at_scope_end() { now(); }

  void now() {
    if (!std::exchange(is_done_, true)) action_();
  }

 private:
  Action action_;
  bool is_done_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
