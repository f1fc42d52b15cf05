// CUDA contexts, stream capture, and device memory for gpuguard's own use.

#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One life of a CUDA context. `cudaDeviceReset` keeps the handle and changes the id.
struct context {
  CUctx_st* handle = nullptr;
  driver_api::id id = 0;

  /// Whether its events and memory may still be touched.
  [[nodiscard]] bool alive() const { return may_call_cuda() && exists(); }

  /// Unlike `alive`, this asks even while the process exits.
  [[nodiscard]] bool exists() const {
    driver_api::id current = 0;
    const int code = driver().context_id(handle, &current);
    if (code == cu::success) return current == id;
    // Any other error says nothing of the context, whose work may still be running.
    return code != cu::context_is_destroyed && code != cu::invalid_context && code != cu::deinitialized &&
           code != cu::not_initialized;
  }
};

/// A driver call's outcome, with the call's name for the message.
struct call_status {
  int code = cu::success;
  const char* call = "";

  [[nodiscard]] bool failed() const { return code != cu::success; }

  [[nodiscard]] std::string reason() const {
    if (process().forked_after_cuda) {
      return "this process was forked after CUDA had started; fork first, or start workers with exec";
    }
    if (process().exiting) return "the process is exiting";
    return driver_error_text(code);
  }
  [[nodiscard]] std::string text() const { return cat(call, " failed: ", reason()); }
};

inline void require(call_status status, call_site where) {
  if (status.failed()) {
    raise_failed_call(error_source::cuda_driver, status.code, status.call,
                      status.reason() + fault_remark(status.code), where);
  }
}

/// While any thread captures a graph, CUDA by default forbids queries, waits and allocations on every thread,
/// and breaks the capture if one is made. This lifts that for the current thread.
class capture_safe_scope {
 public:
  capture_safe_scope() : exchanged_(driver().exchange_capture_mode(&mode_) == cu::success) {}
  capture_safe_scope(const capture_safe_scope&) = delete;
  capture_safe_scope& operator=(const capture_safe_scope&) = delete;
  ~capture_safe_scope() {
    if (exchanged_) driver().exchange_capture_mode(&mode_);
  }

 private:
  int mode_ = cu::capture_mode_relaxed;
  bool exchanged_;
};

/// Makes a context current for a scope, then puts the thread's own back.
class context_scope {
 public:
  explicit context_scope(const context& wanted)
      : pushed_(!is_current(wanted) && driver().context_push(wanted.handle) == cu::success) {}
  context_scope(const context_scope&) = delete;
  context_scope& operator=(const context_scope&) = delete;
  ~context_scope() {
    CUctx_st* popped = nullptr;
    if (pushed_) driver().context_pop(&popped);
  }

 private:
  static bool is_current(const context& wanted) {
    CUctx_st* current = nullptr;
    return driver().context_current(&current) == cu::success && current == wanted.handle;
  }

  bool pushed_;
};

inline bool has_primary_context(int device) {
  unsigned flags = 0;
  int active = 0;
  return driver().primary_context_state(device, &flags, &active) == cu::success && active != 0;
}

/// Has the runtime start its context on the current device, as the application's own next call would.
__attribute__((noinline)) inline call_status start_runtime_context() {
  // What the driver can tell us first, the runtime need not record as the application's last error.
  if (const int code = driver().init(0)) return {code, "cuInit"};
  const capture_safe_scope capture_safe;
  const bool error_was_pending = cudaPeekAtLastError() != cudaSuccess;
  const cudaError_t started = cudaFree(nullptr);
  if (started != cudaSuccess && !error_was_pending) static_cast<void>(cudaGetLastError());
  return {static_cast<int>(started), "starting a CUDA context"};
}

inline bool is_default_stream(cudaStream_t stream) {
  return stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

/// Before CUDA 13, the plain question is refused for a green context's stream.
inline int context_of_stream(cudaStream_t stream, CUctx_st*& handle) {
  const driver_api& api = driver();
  const int code = api.stream_context(stream, &handle);
  CUgreenCtx_st* green = nullptr;
  if (code != cu::not_supported || api.stream_green_context(stream, &green) != cu::success ||
      green == nullptr) {
    return code;
  }
  return api.context_from_green(&handle, green);
}

/// The context that owns `stream`; for a default stream, the thread's own, started if need be.
inline call_status find_context(cudaStream_t stream, context& found) {
  if (!may_call_cuda()) return {cu::not_initialized, "using CUDA"};
  const driver_api& api = driver();
  const bool is_default = is_default_stream(stream);
  const auto look_up = [&] {
    const int code =
        is_default ? api.context_current(&found.handle) : context_of_stream(stream, found.handle);
    if (code != cu::success) return code;
    return found.handle != nullptr ? api.context_id(found.handle, &found.id) : cu::invalid_context;
  };

  int code = look_up();
  if (code != cu::success && is_default) {
    const call_status started = start_runtime_context();
    if (started.failed()) return started;
    code = look_up();
  }
  if (code == cu::success) note_cuda_started();
  return {code, "finding the stream's context"};
}

enum class capture_state {
  none,
  capturing,
  /// Its capture has failed, or it is the legacy stream and would break another stream's capture.
  unusable,
};

inline capture_state capture_state_of(cudaStream_t stream) {
  int status = 0;
  if (driver().stream_is_capturing(stream, &status) != cu::success || status > 1) {
    return capture_state::unusable;
  }
  return status == 1 ? capture_state::capturing : capture_state::none;
}

/// Tells one capture from the next. 0 if the stream is not being captured.
inline driver_api::id capture_id_of(cudaStream_t stream) {
  int status = 0;
  driver_api::id capture = 0;
  driver().stream_capture_info(stream, &status, &capture, nullptr, nullptr, nullptr);
  return status == 1 ? capture : 0;
}

/// Device memory for the length of one measurement. One context must be current throughout its life.
class scratch_memory {
 public:
  scratch_memory() = default;
  scratch_memory(const scratch_memory&) = delete;
  scratch_memory& operator=(const scratch_memory&) = delete;
  ~scratch_memory() {
    for (void* block : blocks_) driver().device_free(block);
  }

  /// Null if the device has no room.
  [[nodiscard]] void* take(std::size_t bytes) {
    void* block = nullptr;
    if (driver().device_alloc(&block, std::max<std::size_t>(bytes, 1)) != cu::success) return nullptr;
    blocks_.push_back(block);
    return block;
  }

 private:
  std::vector<void*> blocks_;
};

GPUGUARD_DETAIL_END_INTERNAL
