// Whether code is the user's own, or a library's.

#pragma once

#include <string>
#include <string_view>

#include <gpuguard/detail/explain/kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Installed packages, Python's standard library, generated code, and the C++ templates and stubs that end up
/// in the user's own program.
inline bool is_library_file(std::string_view path) {
  if (starts_with(path, "<"))
    return !is_any_of(path, {"<string>", "<stdin>"}) && !starts_with(path, "<ipython") &&
           !starts_with(path, "<python-input");
  // PyTorch Geometric writes a file for each kind of layer into the temporary directory.
  return starts_with(file_name(path), "torch_geometric.") ||
         contains_any(path,
                      {"-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_", "/.triton/",
                       "/transformers_modules/", "/include/c++/", "/include/cuda", "/include/crt/",
                       "/include/cccl/", "/include/thrust/", "/include/cub/", "/include/gpuguard/",
                       "/gpuguard.hpp", "/torch/include/", "/tmpxft_", "/libsanitizer/", "/compiler-rt/"});
}

/// A library's file as it is imported: "torch/optim/adam.py". The standard library's begin with "python/".
inline std::string imported_path(std::string_view path) {
  constexpr std::string_view packages = "-packages/";
  if (const std::size_t at = path.rfind(packages); at != std::string_view::npos)
    return std::string(path.substr(at + packages.size()));
  const std::size_t version = path.rfind("/python3");
  const std::size_t within = version == std::string_view::npos ? version : path.find('/', version + 1);
  if (within != std::string_view::npos) return cat("python", path.substr(within));
  return contains(path, "/torchinductor_") ? cat("torchinductor/", file_name(path))
                                           : std::string(file_name(path));
}

/// PyTorch's profiler cuts the directories of `sys.path` off its files, so only the first name is left to go
/// by.
inline bool is_well_known_import(std::string_view path) {
  const std::string_view first = path.substr(0, path.find_first_of("/."));
  if (starts_with(first, "torch") && contains(path, "/")) return true;
  return is_any_of(first, {"transformers",
                           "accelerate",
                           "peft",
                           "trl",
                           "diffusers",
                           "datasets",
                           "tokenizers",
                           "timm",
                           "lightning",
                           "pytorch_lightning",
                           "lightning_fabric",
                           "lightning_utilities",
                           "deepspeed",
                           "megatron",
                           "transformer_engine",
                           "flash_attn",
                           "xformers",
                           "bitsandbytes",
                           "apex",
                           "triton",
                           "vllm",
                           "einops",
                           "numpy",
                           "scipy",
                           "pandas",
                           "sklearn",
                           "PIL",
                           "tqdm",
                           "wandb",
                           "tensorboard",
                           "hydra",
                           "ray",
                           "mmengine",
                           "mmcv",
                           "detectron2",
                           "ultralytics",
                           "fairseq",
                           "nemo",
                           "sympy",
                           "typing_extensions",
                           "IPython",
                           "ipykernel",
                           "abc",
                           "asyncio",
                           "collections",
                           "concurrent",
                           "contextlib",
                           "copy",
                           "dataclasses",
                           "enum",
                           "functools",
                           "importlib",
                           "inspect",
                           "json",
                           "linecache",
                           "logging",
                           "multiprocessing",
                           "os",
                           "pickle",
                           "queue",
                           "random",
                           "re",
                           "runpy",
                           "selectors",
                           "socket",
                           "threading",
                           "traceback",
                           "typing",
                           "warnings",
                           "weakref"});
}

/// For C++ that has no debugging information: static runtimes, nvcc's stubs and template libraries.
inline bool is_library_function(std::string_view name) {
  for (const char* prefix : {"??", "libcudart_static", "__cuda", "__device_stub", "__wrapper__device_stub",
                             "gpuguard::", "thrust::", "cub::", "cuda::", "std::", "at::", "c10::", "torch::",
                             "__interceptor_", "___interceptor_"}) {
    if (starts_with(name, prefix)) return true;
  }
  return kind_of_call(name) != call_kind::other || is_any_of(name, {"", "backtrace", "operator", "_start"});
}

GPUGUARD_DETAIL_END_INTERNAL
