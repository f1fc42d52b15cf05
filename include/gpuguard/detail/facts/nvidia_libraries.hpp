#pragma once

#include <string_view>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// "libcudnn" from "/lib/libcudnn.so.9", and from the renamed copies in wheels: "libcudnn-1a2b3c4d.so.9".
inline std::string_view library_stem(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::string_view stem = name.substr(0, name.find('.'));
  const std::size_t dash = stem.rfind('-');
  const bool hashed = dash != std::string_view::npos && stem.size() - dash > 8 &&
                      parse_integer<std::uint64_t>(stem.substr(dash + 1), 16);
  return hashed ? stem.substr(0, dash) : stem;
}

inline bool is_pytorch(std::string_view path) { return starts_with(file_name(path), "libtorch"); }

/// These come with the driver, whatever the application brings.
inline bool is_part_of_driver(std::string_view stem) {
  return stem == "libcuda" || starts_with(stem, "libnvidia-") || stem == "libcudadebugger" ||
         stem == "libnvoptix" || stem == "libnvcuvid";
}

/// Some packages ship a build for each CUDA version, such as libx_cuda118.so and libx_cuda128.so, and load
/// one.
/// This is what their paths share; empty for any other file.
inline std::string_view family_of_builds(std::string_view path) {
  const std::size_t tag = path.rfind("_cuda1");
  return tag == std::string_view::npos || contains(path.substr(tag), "/") ? "" : path.substr(0, tag + 5);
}

inline bool are_alternative_builds(std::string_view path, std::string_view other) {
  const std::string_view family = family_of_builds(path);
  return !family.empty() && other != path && starts_with(other, family);
}

/// NVIDIA's libraries pick their kernels at run time, so their fat binaries say nothing of what will run.
__attribute__((cold)) inline bool is_nvidia_library(std::string_view path) {
  std::string_view stem = library_stem(path);
  if (!contains(file_name(path), ".so") && !contains(file_name(path), ".a")) return false;
  stem = stem.substr(0, stem.find("_static"));
  for (const std::string_view family :
       {"libnvidia-", "libnvrtc-", "libcudnn_ops", "libcudnn_cnn", "libcudnn_adv", "libcudnn_engines_",
        "libnvinfer_", "libnvshmem_", "nvshmem_", "libnvperf_", "libcufile_", "libcudss_"}) {
    if (starts_with(stem, family)) return true;
  }
  constexpr std::string_view names =
      " libcuda libcudart libcudadevrt libcudadebugger libnvoptix libnvcuvid libcupti "
      "libcheckpoint libpcsamplingutil"
      " libcublas libcublasLt libcublasmp libnvblas libcudnn libcudnn_graph libcudnn_heuristic libcudnn_ext"
      " libcufft libcufftw libcufftMp libcurand libcusolver libcusolverMg libcusolverMp libcusparse "
      "libcusparseLt"
      " libcudss libcutensor libcutensorMg libcustatevec libcutensornet libcufile libnccl libnvshmem "
      "libnvcomp libnvinfer"
      " libnvjpeg libnvjpeg2k libnvrtc libnvJitLink libnvfatbin libnvvm libnppc libnppial libnppicc "
      "libnppidei libnppif"
      " libnppig libnppim libnppist libnppisu libnppitc libnpps libToolsInjection64 libcuda_injection ";
  return contains(names, cat(" ", stem, " "));
}

GPUGUARD_DETAIL_END_INTERNAL
