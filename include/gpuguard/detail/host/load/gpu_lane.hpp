#pragma once

#include <optional>

#include <gpuguard/detail/driver/context.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A stream of our own in a GPU's primary context. The context ends with it, unless the application uses it
/// too.
class gpu_lane {
 public:
  explicit gpu_lane(int ordinal) : status_{driver().device_get(&device_, ordinal), "cuDeviceGet"} {
    const driver_api& api = driver();
    if (!status_.failed())
      status_ = {api.primary_context_retain(&owner_.handle, device_), "cuDevicePrimaryCtxRetain"};
    if (status_.failed()) return;
    retained_ = true;
    api.context_id(owner_.handle, &owner_.id);
    const context_scope current(owner_);
    status_ = {api.stream_create(&stream_, cu::stream_non_blocking), "cuStreamCreate"};
  }
  gpu_lane(const gpu_lane&) = delete;
  gpu_lane& operator=(const gpu_lane&) = delete;
  ~gpu_lane() {
    if (stream_ != nullptr && owner_.alive()) driver().stream_destroy(stream_);
    if (retained_) driver().primary_context_release(device_);
  }

  [[nodiscard]] call_status status() const { return status_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const context& owner() const { return owner_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

 private:
  int device_ = 0;
  context owner_;
  cudaStream_t stream_ = nullptr;
  bool retained_ = false;
  call_status status_;
};

GPUGUARD_DETAIL_END_INTERNAL
