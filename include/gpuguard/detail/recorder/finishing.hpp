#pragma once

// What is left to do to a recording once nothing is added to it.

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/detail/recorder/native_source.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), [](void* text) { std::free(text); });
  return plain ? plain.get() : name;
}

/// A process may have several. PyTorch is the one that is most often imported only for its data loader.
inline framework framework_of(const std::vector<loaded_module>& loaded) {
  const auto has = [&loaded](const char* part) {
    return std::any_of(loaded.begin(), loaded.end(),
                       [part](const loaded_module& module) { return contains(module.path, part); });
  };
  if (has("xla_cuda_plugin")) return framework::jax;
  if (has("/libtorch_cuda")) return framework::pytorch;
  return has("/cupy/") ? framework::cupy : framework::cuda;
}

inline recording finished(recording run) {
  run.host = host_name();
  run.rank = job_rank();
  run.framework = framework_of(list_loaded_modules());
  for (std::string& text : run.texts) {
    if (starts_with(text, "_Z")) text = demangled(text);
    if (starts_with(text, addresses_mark)) text = as_offsets(text);
  }
  return run;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
