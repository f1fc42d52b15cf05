// Stand-ins for parts of the standard library. Header-only users compile every template that gpuguard uses,
// and these need far fewer.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

template <class Signature>
class function_ref;

/// For parameters only: it borrows a function object, which std::function would copy with a dozen templates.
template <class Result, class... Arguments>
class function_ref<Result(Arguments...)> {
 public:
  template <class Callable>
  function_ref(const Callable& callable) : callable_(&callable), call_(call<Callable>) {}

  Result operator()(Arguments... arguments) const { return call_(callable_, arguments...); }

 private:
  template <class Callable>
  static Result call(const void* callable, Arguments... arguments) {
    return (*static_cast<const Callable*>(callable))(arguments...);
  }

  const void* callable_;
  Result (*call_)(const void*, Arguments...);
};

/// As std::any_of over the whole range, which instantiates a dozen templates for each predicate.
template <class Range, class Predicate>
bool holds_any(const Range& range, const Predicate& matches) {
  for (const auto& item : range) {
    if (matches(item)) return true;
  }
  return false;
}

/// C++20's std::erase_if. With std::remove_if, GCC would compile `is_unwanted` eight times over.
template <class Item, class Condition>
void erase_where(std::vector<Item>& items, Condition is_unwanted) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (is_unwanted(items[i])) continue;
    if (kept != i) items[kept] = std::move(items[i]);
    ++kept;
  }
  while (items.size() > kept) items.pop_back();
}

// One std::sort serves all of <gpuguard/gpuguard.hpp>: another would add to every user's compile time.

/// Compared from the left. Each kind of std::tuple would cost a hundred instantiations.
using sort_key = std::array<std::int64_t, 4>;

/// The positions 0 to `count` - 1, in the order of `before`. Equals keep their order.
__attribute__((noinline)) inline std::vector<std::size_t> sorted_positions(
    std::size_t count, function_ref<bool(std::size_t, std::size_t)> before) {
  std::vector<std::size_t> positions(count);
  for (std::size_t i = 0; i < count; ++i) positions[i] = i;
  std::sort(positions.begin(), positions.end(),
            [&](std::size_t a, std::size_t b) { return a < b ? !before(b, a) : before(a, b); });
  return positions;
}

template <class Item, class Before>
void sort_stably(std::vector<Item>& items, Before before) {
  const auto item_before = [&](std::size_t a, std::size_t b) { return before(items[a], items[b]); };
  std::vector<Item> sorted;
  for (const std::size_t position : sorted_positions(items.size(), item_before))
    sorted.push_back(
        std::move(items[position]));  // NOLINT(performance-inefficient-vector-operation): it compiles faster
  items.swap(sorted);
}

/// As std::make_shared, which instantiates three times as many templates for each type.
template <class T, class... Arguments>
std::shared_ptr<T> new_shared(Arguments&&... arguments) {
  return std::shared_ptr<T>(new T(std::forward<Arguments>(arguments)...));  // NOLINT(modernize-make-shared)
}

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
