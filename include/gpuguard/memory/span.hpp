#pragma once

#include <cstddef>
#include <type_traits>

#include <gpuguard/detail/config.hpp>

#if __cplusplus >= 202002L
#include <span>
#endif

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A view of elements that it does not own. It converts to a pointer, and under C++20 to `std::span`.
template <class T>
class span {
 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;

  constexpr span() noexcept = default;
  constexpr span(T* first, std::size_t count) noexcept : data_(first), size_(count) {}
  template <class Mutable, std::enable_if_t<std::is_same_v<const Mutable, T>, int> = 0>
  constexpr span(span<Mutable> other) noexcept : span(other.data(), other.size()) {}

  [[nodiscard]] constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] constexpr std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  [[nodiscard]] constexpr bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] constexpr T* begin() const noexcept { return data_; }
  [[nodiscard]] constexpr T* end() const noexcept { return data_ + size_; }

  // A template, or the conversion below would make it ambiguous for some index types.
  template <class Index>
  constexpr T& operator[](Index index) const noexcept {
    return data_[index];
  }
  constexpr operator T*() const noexcept { return data_; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

GPUGUARD_DETAIL_END_INTERFACE

#ifdef __cpp_lib_ranges
template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<gpuguard::span<T>> = true;
#endif
