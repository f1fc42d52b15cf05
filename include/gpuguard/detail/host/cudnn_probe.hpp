#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/host/cudnn_install.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

// Null unless the module links cuDNN, which is how a static cuDNN shows. A weak reference asks nothing of the
// linker.
static int linked_cudnn_create(void**) __attribute__((weakref("cudnnCreate")));

/// Whether, and which, cuDNN the application has loaded. It makes no cuDNN call.
__attribute__((cold)) inline cudnn_snapshot probe_cudnn(const std::vector<loaded_module>& loaded,
                                                        std::optional<int> compiled_version) {
  cudnn_snapshot cudnn;
  const loaded_module* front = nullptr;
  bool linked_otherwise = &linked_cudnn_create != nullptr;
  for (const loaded_module& module : loaded) {
    const std::string_view stem = library_stem(module.path);
    if (stem == "libcudnn" && front == nullptr) front = &module;
    if (stem == "libcudnn_graph" || stem == "libcudnn_ops_infer") linked_otherwise = true;
    if (stem == "libtorch_cuda") {
      cudnn.framework = "libtorch";
      linked_otherwise =
          linked_otherwise ||
          shared_library::if_loaded(module.path.c_str()).find<void()>("cudnnCreate") != nullptr;
    }
  }

  cudnn.loaded_by_app = front != nullptr || linked_otherwise;
  cudnn.compiled_version = compiled_version;
  if (front != nullptr) {
    library_search search(front->path.c_str());
    cudnn_install_reader(search, loaded).read(absolute_path(*front), cudnn);
  } else if (!linked_otherwise) {
    library_search search;
    cudnn.path = find_installed_cudnn(search);
    cudnn.installed = !cudnn.path.empty();
    cudnn.searched = search.places();
  }
  return cudnn;
}

GPUGUARD_DETAIL_END_INTERNAL
