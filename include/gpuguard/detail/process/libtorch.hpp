#pragma once

#include <optional>
#include <string>

#include <gpuguard/detail/elf/shared_library.hpp>
#include <gpuguard/detail/facts/nvidia_libraries.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// libtorch's global switches, reached without its headers. The symbol names are not a promised ABI, so each
/// may be absent.
class libtorch_switches {
 public:
  [[nodiscard]] bool loaded() const { return static_cast<bool>(library_); }
  [[nodiscard]] std::optional<bool> benchmark() const { return read("_ZNK2at7Context14benchmarkCuDNNEv"); }

  [[nodiscard]] bool deterministic() const {
    return read("_ZNK2at7Context18deterministicCuDNNEv").value_or(false) ||
           read("_ZNK2at7Context23deterministicAlgorithmsEv").value_or(false);
  }

  [[nodiscard]] bool set_benchmark(bool enabled) const {
    auto* setter = library_.find<void(void*, bool)>("_ZN2at7Context17setBenchmarkCuDNNEb");
    if (setter == nullptr || global_context_ == nullptr) return false;
    setter(global_context_(), enabled);
    return true;
  }

 private:
  [[nodiscard]] std::optional<bool> read(const char* symbol) const {
    auto* getter = library_.find<bool(const void*)>(symbol);
    if (getter == nullptr || global_context_ == nullptr) return std::nullopt;
    return getter(global_context_());
  }

  /// By its stem: Debian's is named libtorch_cpu.so.1.13.
  static shared_library find_library() {
    std::string path = "libtorch_cpu.so";
    visit_mapped_modules([&path](const mapped_module& module) {
      const bool is_it = library_stem(module.dlpi_name) == "libtorch_cpu";
      if (is_it) path = module.dlpi_name;
      return !is_it;
    });
    return shared_library::if_loaded(path.c_str());
  }

  shared_library library_ = find_library();
  void* (*global_context_)() = library_.find<void*()>("_ZN2at13globalContextEv");
};

GPUGUARD_DETAIL_END_INTERNAL
