// For programs built on libtorch. Link libtorch and c10_cuda.

#include <gpuguard/torch/libtorch.hpp>

#include <gpuguard/gpuguard.hpp>
