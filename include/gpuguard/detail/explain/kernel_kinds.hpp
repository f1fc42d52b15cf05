#pragma once

// What a kernel's name tells. Names come and go, so whatever is not recognised is `other`, and never blamed.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class kernel_kind : std::uint8_t {
  other,
  /// A matrix product or convolution that is not known to do without tensor cores.
  matrix,
  matrix_without_tensor_cores,
  /// It turns a convolution into a matrix product, or back.
  unfold,
  layout_change,
  collective,
  optimizer,
};

inline bool is_matrix(kernel_kind kind) {
  return kind == kernel_kind::matrix || kind == kernel_kind::matrix_without_tensor_cores;
}

inline bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (contains(text, part)) return true;
  }
  return false;
}

inline bool is_convolution_kernel(std::string_view name) {
  // cuDNN names its attention kernels as it does its convolutions.
  if (contains_any(name, {"sdpa", "flash"})) return false;
  return contains_any(lower_case(name),
                      {"fprop", "dgrad", "wgrad", "convolve", "winograd", "scudnn", "4cudnn_", "6cudnn_"});
}

inline kernel_kind kind_of_kernel(std::string_view full_name) {
  const std::string name = lower_case(full_name);
  if (contains_any(name, {"nccl", "rccl"})) return kernel_kind::collective;
  if (contains_any(name, {"nchwtonhwc", "nhwctonchw", "tensortransformgeneric"}))
    return kernel_kind::layout_change;
  if (contains_any(name,
                   {"im2col_kernel", "col2im_kernel", "col2im_batched", "vol2col_kernel", "vol2im_kernel"})) {
    return kernel_kind::unfold;
  }
  if (contains_any(name, {"multi_tensor_apply", "adam", "sgd", "optimizer"}) &&
      !contains_any(name, {"hadamard", "copy"}))
    return kernel_kind::optimizer;
  // A matrix times a vector waits for memory, and a switch of precision does nothing for doubles.
  if (contains(name, "gemv")) return kernel_kind::other;
  if (contains_any(name, {"f64", "double", "dgemm", "zgemm"})) {
    return contains(name, "gemm") ? kernel_kind::matrix : kernel_kind::other;
  }
  const bool multiplies = contains_any(name, {"gemm", "nvjet", "xmma"}) || is_convolution_kernel(name);
  if (!multiplies) return kernel_kind::other;
  return contains_any(name, {"ffma", "simt", "sgemm", "scudnn", "dgrad_engine", "wgrad_alg"})
             ? kernel_kind::matrix_without_tensor_cores
             : kernel_kind::matrix;
}

GPUGUARD_DETAIL_END_INTERNAL
