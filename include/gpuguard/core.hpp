// What every feature shares: errors, streams, GPUGUARD_CHECK and benchmark mode.

#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <gpuguard/detail/base/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Whose status an error's code is.
enum class error_source {
  cuda,         ///< a `cudaError_t`
  cuda_driver,  ///< a `CUresult`
  cudnn,        ///< a `cudnnStatus_t`
  nvml,         ///< an `nvmlReturn_t`
  host,         ///< an `errno` value
  usage,        ///< a bad argument; the code is 0
  preflight,    ///< a `preflight_error`; the code is 0
  mpi,          ///< an MPI error code
};

/// What products are computed in. Each has its own peak. `half` is float16 or bfloat16.
enum class arithmetic : unsigned char { float64, float32, tf32, half, float8 };

struct source_location {
  const char* file = "";
  int line = 0;

  /// As a default argument, this is the caller's position.
  static constexpr source_location current(const char* file = __builtin_FILE(),
                                           int line = __builtin_LINE()) noexcept {
    return {file, line};
  }
};

/// Everything that gpuguard throws is this type or derives from it.
class __attribute__((visibility("default"))) error : public std::runtime_error {
 public:
  error(const std::string& message, error_source from, int status_code = 0,
        const std::string& failed_call = {}, source_location location = {})
      : std::runtime_error(message),
        source_(from),
        code_(status_code),
        call_(failed_call),
        file_(location.file),
        line_(location.line) {}

  [[nodiscard]] error_source source() const noexcept { return source_; }
  [[nodiscard]] int code() const noexcept { return code_; }
  /// The failed call as it was written; empty if no call failed.
  [[nodiscard]] const char* call() const noexcept { return call_.what(); }
  [[nodiscard]] source_location where() const noexcept { return {file_.what(), line_}; }

 private:
  // An exception must copy without throwing, and this is the standard's one string that does.
  using shared_text = std::runtime_error;

  error_source source_;
  int code_;
  shared_text call_;
  shared_text file_;
  int line_;
};

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define GPUGUARD_DETAIL_DEFAULT_STREAM cudaStreamPerThread
#else
#define GPUGUARD_DETAIL_DEFAULT_STREAM cudaStreamLegacy
#endif

/// A stream as the calling file means it: stream 0 is that file's default stream, legacy or per-thread.
/// The choice is a default argument, made at the call, so files of both kinds can be linked together.
class stream_ref {
 public:
  stream_ref(cudaStream_t stream = nullptr,
             cudaStream_t default_stream = GPUGUARD_DETAIL_DEFAULT_STREAM) noexcept
      : stream_(stream != nullptr ? stream : default_stream) {}

  /// From a wrapper that converts to `cudaStream_t`, such as libtorch's.
  template <class Wrapper,
            std::enable_if_t<std::is_class_v<Wrapper> && std::is_convertible_v<const Wrapper&, cudaStream_t>,
                             int> = 0>
  stream_ref(const Wrapper& stream, cudaStream_t default_stream = GPUGUARD_DETAIL_DEFAULT_STREAM)
      : stream_ref(static_cast<cudaStream_t>(stream), default_stream) {}

  /// Never null.
  [[nodiscard]] cudaStream_t get() const noexcept { return stream_; }

 private:
  cudaStream_t stream_;
};

/// How convolution algorithms are picked.
enum class algorithm_choice {
  heuristic,      ///< benchmark mode is off
  timed,          ///< benchmark mode is on
  deterministic,  ///< it is off on purpose, for reproducible results
};

/// Tells the `benchmark_mode` check how the application's own code picks algorithms. `source` is asked at
/// each preflight, and outranks libtorch's flag and any tuner. Pass `nullptr` to withdraw it.
GPUGUARD_DETAIL_API void declare_benchmark_mode(std::function<algorithm_choice()> source);

GPUGUARD_DETAIL_API void declare_benchmark_mode(algorithm_choice choice);

/// Switches every tuner, now and to come, and libtorch's flag where libtorch is loaded. Returns false if
/// nothing in the process obeys it yet; the `benchmark_mode` check then still has no source.
GPUGUARD_DETAIL_API bool set_benchmark_mode(bool enabled);

namespace detail {

#ifdef __cpp_exceptions
#define GPUGUARD_DETAIL_ON_FAILURE ::gpuguard::detail::compile_that_file_with_exceptions
#else
#define GPUGUARD_DETAIL_ON_FAILURE ::gpuguard::detail::print_and_exit
#endif

/// Does nothing. An implementation that cannot throw lacks it, so a file that expects exceptions of one fails
/// to link.
GPUGUARD_DETAIL_API void compile_that_file_with_exceptions(const char* message);

[[noreturn]] inline void print_and_exit(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::exit(EXIT_FAILURE);
}

/// Where the application called, and what its file wants done about a failure. Nothing can be raised without
/// one, so one implementation serves files with and without exceptions.
struct call_site {
  explicit call_site(source_location place = {},
                     void (*handler)(const char*) = GPUGUARD_DETAIL_ON_FAILURE) noexcept
      : where(place), before_throwing(handler) {}

  source_location where;
  void (*before_throwing)(const char* message);
};

/// Runs the application's code where nothing may escape. If it throws, `tell` gets the reason, and the result
/// is false.
template <class Work, class Tell>
GPUGUARD_DETAIL_THROWS inline bool run_or_tell(Work&& work, [[maybe_unused]] const Tell& tell) {
#ifdef __cpp_exceptions
  try {
    work();
  } catch (const std::exception& thrown) {
    tell(thrown.what());
    return false;
  } catch (...) {
    tell("an exception of unknown type");
    return false;
  }
#else
  work();
#endif
  return true;
}

/// Replaces a file in one step. Throws `error` if it cannot, and leaves the old one whole.
GPUGUARD_DETAIL_API void save_text(const std::string& path, std::string_view content, call_site where);

[[noreturn]] GPUGUARD_DETAIL_API void raise_driver_status(int code, const char* call, call_site where);

/// `meaning` may be null.
[[noreturn]] GPUGUARD_DETAIL_API void raise_status(error_source from, int code, const char* name,
                                                   const char* meaning, const char* call, call_site where);

// A status is recognised by the error-text function that argument-dependent lookup finds for it, so its
// header may be included before or after this one, or not at all.
template <class Status>
using cudnn_text = decltype(cudnnGetErrorString(std::declval<Status>()));
template <class Status>
using nvml_text = decltype(nvmlErrorString(std::declval<Status>()));
template <class Status>
using driver_text = decltype(cuGetErrorName(std::declval<Status>(), nullptr));

template <template <class> class Text, class Status, class = void>
struct has_text : std::false_type {};
template <template <class> class Text, class Status>
struct has_text<Text, Status, std::void_t<Text<Status>>> : std::true_type {};

template <class Status>
GPUGUARD_DETAIL_THROWS void check(Status status, const char* call, call_site where) {
  const int code = static_cast<int>(status);
  if (code == 0) return;
  if constexpr (std::is_same_v<Status, cudaError_t>) {
    raise_status(error_source::cuda, code, cudaGetErrorName(status), cudaGetErrorString(status), call, where);
  } else if constexpr (has_text<cudnn_text, Status>::value) {
    raise_status(error_source::cudnn, code, cudnnGetErrorString(status), nullptr, call, where);
  } else if constexpr (has_text<nvml_text, Status>::value) {
    raise_status(error_source::nvml, code, nvmlErrorString(status), nullptr, call, where);
  } else {
    static_assert(has_text<driver_text, Status>::value,
                  "GPUGUARD_CHECK takes a cudaError_t, CUresult, cudnnStatus_t or nvmlReturn_t");
    raise_driver_status(code, call, where);
  }
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

/// Throws `gpuguard::error`, with the call and its position, unless a CUDA runtime, CUDA driver, cuDNN or
/// NVML call succeeds.
#define GPUGUARD_CHECK(...) \
  ::gpuguard::detail::check((__VA_ARGS__), #__VA_ARGS__, ::gpuguard::detail::call_site({__FILE__, __LINE__}))
