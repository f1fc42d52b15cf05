#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/host/compute_capability.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Null if it is not known.
inline const char* first_toolkit_for(compute_capability gpu) {
  struct first_toolkit {
    int capability;
    const char* toolkit;
  };
  constexpr first_toolkit first_toolkits[] = {{70, "9.0"},   {75, "10.0"},  {80, "11.0"},  {86, "11.1"},
                                              {87, "11.4"},  {88, "13.0"},  {89, "11.8"},  {90, "11.8"},
                                              {100, "12.8"}, {101, "12.8"}, {103, "12.9"}, {107, "13.4"},
                                              {110, "13.0"}, {120, "12.8"}, {121, "12.9"}};
  for (const auto& [capability, toolkit] : first_toolkits) {
    if (capability == gpu.number()) return toolkit;
  }
  return nullptr;
}

/// What a user has to tell the compiler to get native code for `gpu`.
inline std::string rebuild_advice(compute_capability gpu) {
  const int number = gpu.number();
  std::string advice =
      cat("rebuild with nvcc -gencode arch=compute_", number, ",code=sm_", number, " (alone: -arch=sm_",
          number, "), or with CMake -DCMAKE_CUDA_ARCHITECTURES=", number);
  if (const char* toolkit = first_toolkit_for(gpu)) advice += cat("; that needs CUDA ", toolkit, " or newer");
  if (number < 75) advice += number < 50 ? "; CUDA 12 dropped this GPU" : "; CUDA 13 dropped this GPU";
  return advice;
}

/// `is_old` says that the package has dropped the GPU, rather than not yet heard of it.
inline std::string other_build_advice(compute_capability gpu, std::string_view package, bool is_old,
                                      int cuda_major) {
  const int number = gpu.number();
  const std::string from_source = cat("or build it with TORCH_CUDA_ARCH_LIST=", to_string(gpu));
  if (package == "torch" || package == "torchvision" || package == "torchaudio") {
    // PyPI's 2.7 is the last with code for Maxwell and Pascal.
    std::string command = !is_old ? "pip install --upgrade torch" : "pip install 'torch<2.8'";
    // pip would leave these behind, and their twins for another CUDA have the same files.
    std::string twins;
    for (const char* wheel : {"cudnn", "nccl", "cusparselt", "nvshmem"})
      twins += cat(" nvidia-", wheel, "-cu", cuda_major);
    if (cuda_major >= 11) command = cat("pip uninstall -y", twins, " && ", command);
    return cat("install a PyTorch build that lists sm_", number, " in torch.cuda.get_arch_list()",
               number >= 50 ? cat(": ", command, package == "torch" ? "" : cat(" ", package)) : "", "; ",
               from_source);
  }
  const char* toolkit = first_toolkit_for(gpu);
  const std::string which =
      is_old ? cat("an older release (`pip index versions ", package, "` lists them)")
             : cat("pip install --upgrade ", package,
                   toolkit != nullptr ? cat(", in a build for CUDA ", toolkit, " or newer") : "");
  return cat("install a build of ", package, " that has code for sm_", number, ": ", which, "; ", from_source,
             " or CUDAARCHS=", number);
}

GPUGUARD_DETAIL_END_INTERNAL
