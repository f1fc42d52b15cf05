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

namespace stdx {

template <class Signature>
class function_ref;

/// Use it for parameters only. It borrows a function object, which std::function would copy with a dozen
/// templates.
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

/// It takes a whole range. std::any_of instantiates a dozen templates for each predicate.
template <class Range, class Predicate>
bool any_of(const Range& range, const Predicate& matches) {
  for (const auto& item : range) {
    if (matches(item)) return true;
  }
  return false;
}

/// std::erase_if needs C++20. With std::remove_if, GCC would compile `is_unwanted` eight times over.
template <class Item, class Condition>
void erase_if(std::vector<Item>& items, Condition is_unwanted) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (is_unwanted(items[i])) continue;
    if (kept != i) items[kept] = std::move(items[i]);
    ++kept;
  }
  while (items.size() > kept) items.pop_back();
}

// One std::sort serves all of <gpuguard/gpuguard.hpp>: another would add to every user's compile time.

/// Keys are compared from the left. Each kind of std::tuple would cost a hundred instantiations.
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
void stable_sort(std::vector<Item>& items, Before before) {
  const auto item_before = [&](std::size_t a, std::size_t b) { return before(items[a], items[b]); };
  std::vector<Item> sorted;
  for (const std::size_t position : sorted_positions(items.size(), item_before))
    sorted.push_back(
        std::move(items[position]));  // NOLINT(performance-inefficient-vector-operation): it compiles faster
  items.swap(sorted);
}

/// std::make_shared instantiates three times as many templates for each type.
template <class T, class... Arguments>
std::shared_ptr<T> make_shared(Arguments&&... arguments) {
  return std::shared_ptr<T>(new T(std::forward<Arguments>(arguments)...));  // NOLINT(modernize-make-shared)
}

/// Runs `action` once: at `now`, or else when an exception or a return leaves the scope.
template <class Action>
class scope_exit {
 public:
  explicit scope_exit(Action action) : action_(action) {}
  scope_exit(const scope_exit&) = delete;
  scope_exit& operator=(const scope_exit&) = delete;
  ~scope_exit() { now(); }

  void now() {
    if (!std::exchange(is_done_, true)) action_();
  }

 private:
  Action action_;
  bool is_done_ = false;
};

}  // namespace stdx

GPUGUARD_DETAIL_END_INTERNAL
