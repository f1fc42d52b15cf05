#pragma once

#include <cuda_runtime_api.h>

#include <gpuguard/detail/errors/call_site.hpp>

// Known only where cudnn.h came first: a header that merely lies on the include path may not be the one in
// use.
#ifdef CUDNN_MAJOR
#define GPUGUARD_DETAIL_CUDNN_VERSION CUDNN_VERSION
#else
#define GPUGUARD_DETAIL_CUDNN_VERSION 0
#endif

// A default argument, so that it describes the calling file wherever the function is compiled.
#define GPUGUARD_DETAIL_THIS_FILE                                                  \
  ::gpuguard::detail::calling_file {                                               \
    CUDART_VERSION, GPUGUARD_DETAIL_CUDNN_VERSION, ::gpuguard::detail::call_site() \
  }

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

struct calling_file {
  int cuda_runtime;
  /// 0 if not known.
  int cudnn;
  call_site site;
};

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
