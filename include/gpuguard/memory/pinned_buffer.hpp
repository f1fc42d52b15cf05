#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/memory/block_calls.hpp>
#include <gpuguard/memory/pinned_pool.hpp>
#include <gpuguard/memory/span.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// `size()` elements of page-locked host memory, uninitialised. It knows which of its copies are in flight:
/// it is never reused, or handed out for writing, until they have finished.
///
/// Whatever waits or copies throws `error` if CUDA fails, and in a forked child. After a copy that a fault or
/// a reset cut short, it throws every time, until a copy has filled the whole buffer again.
template <class T>
class pinned_buffer {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>,
                "pinned_buffer needs a non-const, trivially copyable type");
  static_assert(alignof(T) <= detail::block_alignment, "pinned_buffer aligns to 256 bytes");

  template <class Device>
  static constexpr bool is_device_type = std::is_same_v<std::remove_const_t<Device>, T> ||
                                         std::is_void_v<Device> || sizeof(T) == 1;

 public:
  using value_type = T;

  pinned_buffer() noexcept = default;
  /// Throws `error` if the size overflows, or the memory is not to be had.
  GPUGUARD_DETAIL_THROWS explicit pinned_buffer(std::size_t count, pinned_flags flags = pinned_flags::none)
      : block_(detail::allocate_block(count, sizeof(T), flags, detail::call_site())), size_(count) {}
  pinned_buffer(pinned_buffer&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  pinned_buffer& operator=(pinned_buffer&& other) noexcept {
    pinned_buffer taken(std::move(other));
    std::swap(block_, taken.block_);
    std::swap(size_, taken.size_);
    return *this;
  }
  /// Never waits: the pool holds the memory back until its copies have finished.
  ~pinned_buffer() { detail::release_block(block_); }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  /// Waits for every copy. The view is good until the next one begins.
  [[nodiscard]] GPUGUARD_DETAIL_THROWS span<T> writable() {
    wait();
    return {elements(), size_};
  }

  /// Waits only for copies into the buffer.
  [[nodiscard]] GPUGUARD_DETAIL_THROWS span<const T> readable(
      source_location where = source_location::current()) const {
    if (block_ != nullptr && !block_->is_surely_readable()) {
      detail::wait_for_block(*block_, false, detail::call_site(where));
    }
    return {elements(), size_};
  }

  /// These wait as `writable` does, or on a const buffer as `readable` does.
  [[nodiscard]] GPUGUARD_DETAIL_THROWS T* data() { return writable().data(); }
  [[nodiscard]] GPUGUARD_DETAIL_THROWS const T* data() const { return readable().data(); }
  [[nodiscard]] GPUGUARD_DETAIL_THROWS T* begin() { return data(); }
  [[nodiscard]] GPUGUARD_DETAIL_THROWS const T* begin() const { return data(); }
  [[nodiscard]] GPUGUARD_DETAIL_THROWS T* end() { return data() + size_; }
  [[nodiscard]] GPUGUARD_DETAIL_THROWS const T* end() const { return data() + size_; }
  GPUGUARD_DETAIL_THROWS T& operator[](std::size_t index) { return data()[index]; }
  GPUGUARD_DETAIL_THROWS const T& operator[](std::size_t index) const { return data()[index]; }

  GPUGUARD_DETAIL_THROWS void wait(source_location where = source_location::current()) const {
    if (block_ != nullptr && !block_->is_surely_writable()) {
      detail::wait_for_block(*block_, true, detail::call_site(where));
    }
  }

  /// Whether `writable` would return, or throw, at once.
  [[nodiscard]] bool ready() const noexcept { return block_ == nullptr || detail::block_is_idle(*block_); }

  template <class Device>
  GPUGUARD_DETAIL_THROWS void copy_to_device_async(Device* device, stream_ref stream = {},
                                                   source_location where = source_location::current()) const {
    copy_to_device_async(device, 0, size_, stream, where);
  }

  /// Copies `count` elements, from `offset` on, to the start of `device`.
  template <class Device>
  GPUGUARD_DETAIL_THROWS void copy_to_device_async(Device* device, std::size_t offset, std::size_t count,
                                                   stream_ref stream,
                                                   source_location where = source_location::current()) const {
    static_assert(is_device_type<Device>, "the device pointer must be a T* or a void*");
    static_assert(!std::is_const_v<Device>, "the device pointer must not point to const");
    detail::copy_part(block_, {sizeof(T), size_, offset, count}, device, gpu_access::reads, stream.get(),
                      detail::call_site(where));
  }

  template <class Device>
  GPUGUARD_DETAIL_THROWS void copy_from_device_async(const Device* device, stream_ref stream = {},
                                                     source_location where = source_location::current()) {
    copy_from_device_async(device, 0, size_, stream, where);
  }

  /// Copies the first `count` elements of `device` to `offset`.
  template <class Device>
  GPUGUARD_DETAIL_THROWS void copy_from_device_async(const Device* device, std::size_t offset,
                                                     std::size_t count, stream_ref stream,
                                                     source_location where = source_location::current()) {
    static_assert(is_device_type<Device>, "the device pointer must be a T* or a void*");
    detail::copy_part(block_, {sizeof(T), size_, offset, count}, device, gpu_access::writes, stream.get(),
                      detail::call_site(where));
  }

  /// Call after putting your own copy or kernel on `stream`: the buffer then treats that work as in flight.
  GPUGUARD_DETAIL_THROWS void record_use(stream_ref stream, gpu_access access = gpu_access::writes,
                                         source_location where = source_location::current()) {
    if (block_ != nullptr) detail::note_use(*block_, stream.get(), access, detail::call_site(where));
  }

  /// The address for kernels, on the current device, of a buffer made with `pinned_flags::mapped`. It does
  /// not wait.
  [[nodiscard]] GPUGUARD_DETAIL_THROWS T* device_pointer(
      source_location where = source_location::current()) const {
    return block_ != nullptr ? static_cast<T*>(detail::device_address(*block_, detail::call_site(where)))
                             : nullptr;
  }

 private:
  [[nodiscard]] T* elements() const noexcept {
    return block_ != nullptr ? reinterpret_cast<T*>(block_->data) : nullptr;
  }

  detail::block_handle* block_ = nullptr;
  std::size_t size_ = 0;
};

GPUGUARD_DETAIL_END_INTERFACE
