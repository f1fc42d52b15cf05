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

template <class T>
struct exactly {
  template <class Wanted, std::enable_if_t<is_same_v<Wanted, T>, int> = 0>
  operator Wanted() const;
};

template <class Struct, class... Types>
auto starts_with_types(int) -> decltype(Struct{exactly<Types>()...}, std::true_type());
template <class Struct, class... Types>
std::false_type starts_with_types(long);

/// Gives a field's offset at compile time, which offsetof may refuse for a struct that holds a std::function.
template <class Struct>
union overlay {
  constexpr overlay() : bytes{} {}
  ~overlay() {}  // NOLINT(modernize-use-equals-default): that would delete it
  char bytes[sizeof(Struct)];
  Struct value;
};
template <class Struct>
const overlay<Struct> overlay_of;

template <class Struct, class Type>
constexpr bool comes_next(Type Struct::*member, size_t& offset) {
  const size_t start = (offset + alignof(Type) - 1) / alignof(Type) * alignof(Type);
  offset = start + sizeof(Type);  // NOLINT(bugprone-sizeof-expression): some fields are pointers
  const void* const address = &(overlay_of<Struct>.value.*member);
  return address == &overlay_of<Struct>.bytes[start];
}

template <class Type, class Struct>
constexpr auto field(Type Struct::*member) {
  return member;
}

/// An aggregate that begins with these fields, in this order. More may follow.
template <class Struct, class... Types>
constexpr bool has_fields(Types Struct::*... members) {
  size_t offset = 0;
  return std::is_aggregate_v<Struct> && copies<Struct> && std::is_default_constructible_v<Struct> &&
         decltype(starts_with_types<Struct, Types...>(0))::value && (comes_next(members, offset) && ...);
}

}  // namespace released
