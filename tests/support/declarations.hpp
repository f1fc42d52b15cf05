#pragma once

#include <cstddef>
#include <type_traits>

#include <gpuguard/detail/base/loader.hpp>

namespace support {

template <class T>
constexpr std::size_t pointee_size() {
  using pointee = std::remove_cv_t<std::remove_pointer_t<T>>;
  if constexpr (std::is_pointer_v<T> && std::is_scalar_v<pointee>)
    return sizeof(pointee);  // NOLINT(bugprone-sizeof-expression)
  return 0;
}

template <int Missing, class... Ours, class Status, class... Theirs>
constexpr bool agree(const gpuguard::detail::library_function<Missing, Ours...>*, Status (*)(Theirs...)) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the size of a pointer is what is passed
  return ((sizeof(Ours) == sizeof(Theirs) &&
           (pointee_size<Ours>() == pointee_size<Theirs>() || pointee_size<Theirs>() == 0)) &&
          ... && true);
}

}  // namespace support

/// Our declaration of a function has the number and sizes of arguments that its makers' has.
#define AGREES(ours, theirs) \
  static_assert(             \
      support::agree(static_cast<decltype(ours)*>(nullptr), static_cast<decltype(&(theirs))>(nullptr)))
