#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <gpuguard/gpuguard.hpp>

/// For calls that leave out default arguments, which a function's type does not show.
#define YIELDS(type, ...) static_assert(std::is_same_v<type, decltype(__VA_ARGS__)>)

namespace released {

using namespace gpuguard;
using std::int64_t, std::size_t, std::uint64_t;
using std::is_constructible_v, std::is_convertible_v, std::is_nothrow_constructible_v, std::is_same_v;
using std::optional, std::string, std::string_view, std::vector;
using std::chrono::milliseconds, std::chrono::nanoseconds;

/// An lvalue, for operands that are not evaluated.
template <class T>
T& a() noexcept;

/// Converts the address as a static_cast would: a function may gain `noexcept`, but change nothing else.
template <class Signature>
constexpr bool is(Signature*) {
  return true;
}

template <class Class, class Signature>
constexpr bool is(Signature Class::*) {
  return true;
}

template <class Enum>
constexpr bool counts_from_zero(std::initializer_list<Enum> enumerators) {
  int expected = 0;
  for (const Enum each : enumerators) {
    if (static_cast<int>(each) != expected++) return false;
  }
  return is_same_v<std::underlying_type_t<Enum>, int> && !is_convertible_v<Enum, int>;
}

template <class T, class... Arguments>
auto takes_braces(int) -> decltype(a<void(const T&)>()({std::declval<Arguments>()...}), std::true_type());
template <class T, class... Arguments>
std::false_type takes_braces(long);

template <class T, class... Arguments>
constexpr bool implicit_from = decltype(takes_braces<T, Arguments...>(0))::value;
template <class T, class... Arguments>
constexpr bool explicit_from = is_constructible_v<T, Arguments...> && !implicit_from<T, Arguments...>;

template <class T>
constexpr bool moves = (std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T>);
template <class T>
constexpr bool copies = (std::is_copy_constructible_v<T> && std::is_copy_assignable_v<T>);
template <class T>
constexpr bool only_moves = moves<T> && !std::is_copy_constructible_v<T> && !std::is_copy_assignable_v<T>;
template <class T>
constexpr bool stays_put =
    !std::is_move_constructible_v<T> && !std::is_move_assignable_v<T> && std::is_nothrow_destructible_v<T>;

template <class Type, class Struct>
constexpr auto field(Type Struct::*member) {
  return member;
}

/// An aggregate with these fields, and perhaps more.
template <class Struct, class... Types>
constexpr bool has_fields(Types Struct::*...) {
  return std::is_aggregate_v<Struct> && copies<Struct> && std::is_default_constructible_v<Struct>;
}

}  // namespace released
