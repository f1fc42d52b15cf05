// NVIDIA's NVTX headers, in the version that the program already has.

#pragma once

#include <cuda_runtime_api.h>

#include <gpuguard/detail/timing/engines.hpp>

#if GPUGUARD_DETAIL_NVTX
// NVTX 2 has the same functions, and refuses to be followed by NVTX 3.
#if defined(NVTX_VERSION) && NVTX_VERSION < 3
#include <nvToolsExtCudaRt.h>
#else
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCudaRt.h>
#endif
#endif
