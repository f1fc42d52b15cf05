#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/host/compute_capability.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// What a user has to tell the compiler to get native code for `gpu`.
inline std::string rebuild_advice(compute_capability gpu, std::string_view path) {
  const int number = gpu.number();
  if (starts_with(file_name(path), "libtorch") || contains(path, "/torchvision/") ||
      contains(path, "/torchaudio/")) {
    return cat("install a PyTorch build that lists sm_", number,
               " in torch.cuda.get_arch_list(), or build with TORCH_CUDA_ARCH_LIST=", to_string(gpu));
  }
  std::string advice =
      cat("rebuild with nvcc -gencode arch=compute_", number, ",code=sm_", number, " (alone: -arch=sm_",
          number, "), or with CMake -DCMAKE_CUDA_ARCHITECTURES=", number);
  constexpr std::pair<int, const char*> first_toolkits[] = {
      {70, "9.0"},  {75, "10.0"},  {80, "11.0"},  {86, "11.1"},  {87, "11.4"},  {88, "13.0"},  {89, "11.8"},
      {90, "11.8"}, {100, "12.8"}, {101, "12.8"}, {103, "12.9"}, {110, "13.0"}, {120, "12.8"}, {121, "12.9"}};
  for (const auto& [capability, toolkit] : first_toolkits) {
    if (capability == number) advice += cat("; that needs CUDA ", toolkit, " or newer");
  }
  if (number < 75) advice += number < 50 ? "; CUDA 12 dropped this GPU" : "; CUDA 13 dropped this GPU";
  return advice;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
