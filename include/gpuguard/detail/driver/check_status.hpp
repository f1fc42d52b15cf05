#pragma once

#include <cuda_runtime_api.h>

#include <type_traits>
#include <utility>

#include <gpuguard/detail/errors/call_site.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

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
void check(Status status, const char* call, call_site where) {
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

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/driver/check_status_impl.hpp>
#endif
