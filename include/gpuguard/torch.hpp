// The start-up checks and the timers for programs built on libtorch. Link libtorch and c10_cuda.

#include <ATen/Context.h>
#include <c10/cuda/CUDAStream.h>

#include <gpuguard/gpuguard.hpp>

#ifndef GPUGUARD_DETAIL_TORCH_HPP
#define GPUGUARD_DETAIL_TORCH_HPP

/// Like `GPUGUARD_ASYNC_TIMER` and `GPUGUARD_SYNC_TIMER`, on libtorch's current stream. They take a name,
/// then optionally `scope_options`.
#define GPUGUARD_TORCH_ASYNC_TIMER(...) GPUGUARD_DETAIL_SCOPE(libtorch_async_timer, __VA_ARGS__)
#define GPUGUARD_TORCH_SYNC_TIMER(...) GPUGUARD_DETAIL_SCOPE(libtorch_sync_timer, __VA_ARGS__)

GPUGUARD_DETAIL_BEGIN_INTERFACE

[[nodiscard]] inline libtorch_state read_libtorch_state() {
  const at::Context& settings = at::globalContext();
  const auto& hooks = at::detail::getCUDAHooks();
  return {hooks.hasCUDART(), hooks.compiledWithCuDNN(), settings.userEnabledCuDNN(),
          settings.benchmarkCuDNN(), settings.deterministicCuDNN() || settings.deterministicAlgorithms()};
}

/// Has the `cudnn` check also ask libtorch whether it will use cuDNN: `assert_ready(with_libtorch())`.
[[nodiscard]] inline requirements with_libtorch(requirements needs = {}) {
  needs.read_libtorch = read_libtorch_state;
  return needs;
}

/// libtorch's current stream on its current device. Throws what libtorch throws where CUDA cannot start.
[[nodiscard]] inline stream_ref libtorch_stream() {
  // libtorch's stream 0 is the legacy one, whatever the calling file's is.
  return {c10::cuda::getCurrentCUDAStream().stream(), cudaStreamLegacy};
}

inline namespace GPUGUARD_DETAIL_SCOPES {

/// `Timer` on the stream that is libtorch's current one when it starts.
template <class Timer>
class on_libtorch_stream : public Timer {
 public:
  explicit on_libtorch_stream(scope_name name, const scope_options& options = {})
      : Timer(name, GPUGUARD_DETAIL_TIMERS && timing_enabled() ? libtorch_stream() : stream_ref(), options) {}
};

using libtorch_async_timer = on_libtorch_stream<async_timer>;
using libtorch_sync_timer = on_libtorch_stream<sync_timer>;

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE

#endif  // GPUGUARD_DETAIL_TORCH_HPP
