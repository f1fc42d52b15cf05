// What a kernel's name tells. Names come and go, so whatever is not recognised is `other`, and never blamed.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/explain/kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class kernel_kind : std::uint8_t {
  other,
  product,
  /// A matrix times a vector, or the sum of a product's parts. It waits for memory.
  light_product,
  convolution,
  /// It is fused.
  attention,
  /// It turns a convolution into a matrix product, or back.
  unfold,
  layout_change,
  collective,
  optimizer,
  softmax,
  normalisation,
  pointwise,
  reduction,
  /// It adds values into places that an index picks.
  scatter,
  /// Any other indexing, pooling or resizing. Its inputs do not tell how many bytes it moves.
  gather,
  copy,
};

inline bool is_matrix(kernel_kind kind) {
  return kind == kernel_kind::product || kind == kernel_kind::convolution;
}

/// It visits each element of its inputs about once, so a compiler can merge it with its neighbours.
inline bool is_one_pass(kernel_kind kind) {
  return holds(
      std::initializer_list<kernel_kind>{kernel_kind::softmax, kernel_kind::normalisation,
                                         kernel_kind::pointwise, kernel_kind::reduction, kernel_kind::copy},
      kind);
}

struct kernel_traits {
  kernel_kind kind = kernel_kind::other;
  /// Empty if the name does not tell.
  std::optional<arithmetic> type = {};
  /// These two are for products and convolutions. Tensor cores are fed fastest from rows that begin at a
  /// multiple of 16 bytes.
  bool lacks_tensor_cores = false;
  std::uint8_t aligned_bytes = 16;
  /// A compiler has fused it already.
  bool is_generated = false;
  /// Only a word such as "relu" in the program's own name for it tells its kind.
  bool is_own = false;
};

inline std::string_view without_number(std::string_view name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  return last != std::string_view::npos && last + 1 < name.size() && name[last] == '_' ? name.substr(0, last)
                                                                                       : name;
}

/// XLA writes these kernels, which work on whole rows, with Triton. Their names say no more.
inline bool is_row_fusion(std::string_view name) {
  return is_any_of(without_number(name), {"fusion", "triton_softmax"});
}

inline bool is_of_xla(std::string_view name) {
  return is_row_fusion(name) || starts_with_any(name, {"wrapped_", "gemm_fusion"}) ||
         (starts_with_any(name, {"loop_", "input_"}) && contains(name, "_fusion"));
}

/// The following take a name in lower case.
inline kernel_kind kind_of_matrix_kernel(std::string_view name) {
  using kind = kernel_kind;
  if (contains_any(name, {"nchwtonhwc", "nhwctonchw", "tensortransformgeneric"})) return kind::layout_change;
  if (contains_any(name, {"im2col", "col2im", "vol2col", "vol2im"}) &&
      !contains_any(name, {"gemm", "xmma", "fprop", "grad"})) {
    // cuDNN has no deformable convolution, and unfolds in its own way.
    const bool is_plain = contains_any(
        name, {"im2col_kernel", "col2im_kernel", "col2im_batched", "vol2col_kernel", "vol2im_kernel"});
    return is_plain && !contains(name, "deform") ? kind::unfold : kind::convolution;
  }
  // cuDNN names its attention kernels as it does its convolutions, and Inductor its kernels after their
  // neighbours.
  const bool is_inductors = starts_with_any(name, {"triton_poi", "triton_per", "triton_red"});
  if (is_inductors) return kind::other;
  if (contains_any(name, {"sdpa", "flash", "fmha", "flex_attention", "paged_attention", "compute_dot_do_o",
                          "convert_dq_to"}))
    return kind::attention;
  if (contains_any(name, {"fprop", "dgrad", "wgrad", "convolve", "winograd", "scudnn", "4cudnn_", "6cudnn_",
                          "conv_depthwise", "conv2d_", "conv3d_"}))
    return kind::convolution;
  if (contains_any(name, {"gemv", "splitkreduce", "reducesplitk"})) return kind::light_product;
  return contains_any(name, {"gemm", "nvjet", "xmma", "triton_tem"}) ? kind::product : kind::other;
}

inline kernel_kind kind_of_library_kernel(std::string_view name) {
  using kind = kernel_kind;
  // The true in a warp's softmax makes it a logarithm, which is a loss's.
  if (contains(name, "softmax"))
    return contains_any(name, {"logsoftmax", "log_softmax", "true, false>"}) ? kind::normalisation
                                                                             : kind::softmax;
  if (contains_any(name,
                   {"layer_norm", "layernorm", "batch_norm", "batchnorm", "rms_norm", "rmsnorm", "group_norm",
                    "groupnorm", "gammabeta", "rowwisemoments", "::bn_", "computeinternalgradients"}))
    return kind::normalisation;
  if (starts_with(name, "triton_"))
    return starts_with(name, "triton_poi") ? kind::pointwise
                                           : (contains(name, "_fused") ? kind::reduction : kind::other);
  if (contains_any(name, {"indexing_backward", "scatter_add", "index_add", "reduceadd", "histogram",
                          "bincount", "scatter_fusion", "wrapped_scatter"}))
    return kind::scatter;
  if (contains_any(name, {"index_elementwise", "indexselect", "indexfunc", "gather", "scatter", "embedding",
                          "compute_grad_weight", "max_pool", "avg_pool", "pooling", "upsample", "nll_loss",
                          "cupy_take"}))
    return kind::gather;
  if (contains_any(name, {"copy_kernel", "catarraybatchedcopy", "addpadding", "cupy_copy"}) ||
      (is_of_xla(name) && contains_any(name, {"transpose", "convert", "concatenate", "copy", "slice"})))
    return kind::copy;
  if (contains_any(name, {"reduce_kernel", "reducekernel", "cupy_cub_"}) || is_row_fusion(name) ||
      (is_of_xla(name) && contains(name, "reduce")) ||
      is_any_of(name, {"cupy_sum", "cupy_max", "cupy_min", "cupy_mean"}))
    return kind::reduction;
  const bool is_ufunc = starts_with(name, "cupy_") && contains(name, "__");
  return is_ufunc || is_of_xla(name) || contains_any(name, {"elementwise", "fused_dropout"}) ? kind::pointwise
                                                                                             : kind::other;
}

inline bool is_named_as_pointwise(std::string_view name) {
  const std::string plain = replace_all(std::string(name), "(anonymous namespace)", "");
  const std::vector<std::string> words = words_of(plain.substr(0, plain.find_first_of("<(")));
  return has_any_word(words,
                      {"add", "bias", "relu", "gelu", "silu", "sigmoid", "tanh", "scale", "mul", "multiply",
                       "axpy", "saxpy", "residual", "dropout", "clamp", "clip", "cast", "activation"}) &&
         !has_any_word(words, {"mat", "matrix", "matmul", "conv", "fused", "sum", "reduce", "norm", "sparse",
                               "stencil"});
}

/// PyTorch's kernels for float32 take doubles as arguments, so only the first of a list counts.
inline std::optional<arithmetic> arithmetic_in(std::string_view name, bool is_matrix) {
  if (contains_any(name, {"f64", "float64", "dgemm", "zgemm", "d884", "<double", "lambda(double"}) ||
      (contains(name, "(double") && !contains(name, "float")))
    return arithmetic::float64;
  if (contains_any(name, {"e4m3", "e5m2", "_qq"})) return arithmetic::float8;
  if (contains(name, "tf32")) return arithmetic::tf32;
  if (contains_any(name, {"f16", "float16", "fp16", "half", "hgemm", "h884", "h1688", "nvjet"}))
    return contains(name, "_sss_") ? arithmetic::tf32 : arithmetic::half;
  // Tensor cores multiply float32 as TF32.
  if (is_matrix && contains(name, "s1688")) return arithmetic::tf32;
  return contains_any(name, {"f32", "float", "sgemm", "scudnn"}) ? std::optional(arithmetic::float32)
                                                                 : std::nullopt;
}

inline kernel_traits traits_of_kernel(std::string_view full_name) {
  const std::string name = lower_case(full_name);
  if (contains_any(name,
                   {"nccl", "rccl", "all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter",
                    "reducescatter", "all_to_all", "alltoall", "cross_device_reduce", "nvshmem", "deep_ep"}))
    return {kernel_kind::collective};
  // Inductor gives the name triton_for_fused to what it makes of operations on lists of tensors.
  if (contains_any(name, {"multi_tensor_apply", "triton_for_fused", "adam", "sgd", "optimizer"}) &&
      !contains_any(name, {"hadamard", "copy"}))
    return {kernel_kind::optimizer};
  kernel_traits traits{kind_of_matrix_kernel(name)};
  if (traits.kind == kernel_kind::other) traits.kind = kind_of_library_kernel(name);
  traits.is_own = traits.kind == kernel_kind::other && is_named_as_pointwise(full_name);
  if (traits.is_own) traits.kind = kernel_kind::pointwise;
  traits.is_generated = starts_with(name, "triton_") || is_of_xla(name);
  traits.type = arithmetic_in(name, is_matrix(traits.kind));
  if (!is_matrix(traits.kind) || traits.type == arithmetic::float64) return traits;
  traits.lacks_tensor_cores = contains_any(
      name, {"ffma", "simt", "sgemm", "scudnn", "dgrad_engine", "wgrad_alg", "convolve_common_engine"});
  // CUTLASS counts the alignment in elements.
  if (const std::size_t align = name.find("_align");
      align != std::string::npos && !traits.lacks_tensor_cores && traits.type) {
    const std::size_t digit = std::min(name.find_first_of("0123456789", align), name.size());
    const int elements =
        parse_integer<int>(name.substr(digit, name.find_first_not_of("0123456789", digit) - digit))
            .value_or(16);
    traits.aligned_bytes = static_cast<std::uint8_t>(
        std::clamp(std::min(elements, 16) * (traits.type == arithmetic::tf32 ? 4 : 2), 2, 16));
  }
  return traits;
}

GPUGUARD_DETAIL_END_INTERNAL
