#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <type_traits>
#include <utility>

#include <gpuguard/core/error.hpp>
#include <gpuguard/detail/driver/driver_api.hpp>

/// Throws `gpuguard::error`, with the call and its position, unless a CUDA runtime, CUDA driver, cuDNN or
/// NVML call succeeds.
#define GPUGUARD_CHECK(...) ::gpuguard::detail::check((__VA_ARGS__), #__VA_ARGS__, {__FILE__, __LINE__})

namespace gpuguard { inline namespace v1 { namespace detail {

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
__attribute__((noinline, cold)) error status_error(Status status, const char* call, source_location where) {
  const int code = static_cast<int>(status);
  if constexpr (std::is_same_v<Status, cudaError_t>) {
    return failed_call(error_source::cuda, code, call,
                       cat(cudaGetErrorName(status), " (", code, "): ", cudaGetErrorString(status)), where);
  } else if constexpr (has_text<cudnn_text, Status>::value) {
    return failed_call(error_source::cudnn, code, call, cat(cudnnGetErrorString(status), " (", code, ")"),
                       where);
  } else if constexpr (has_text<nvml_text, Status>::value) {
    return failed_call(error_source::nvml, code, call, cat(nvmlErrorString(status), " (", code, ")"), where);
  } else {
    static_assert(has_text<driver_text, Status>::value,
                  "GPUGUARD_CHECK takes a cudaError_t, CUresult, cudnnStatus_t or nvmlReturn_t");
    return failed_call(error_source::cuda_driver, code, call, driver_error_text(code), where);
  }
}

template <class Status>
GPUGUARD_DETAIL_RAISES inline void check(Status status, const char* call, source_location where) {
  if (static_cast<int>(status) != 0) throw_or_exit(status_error(status, call, where));
}

}}}  // namespace gpuguard::v1::detail
