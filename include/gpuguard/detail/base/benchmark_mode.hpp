// The switches that turn benchmark mode on: the program's, the tuners' and libtorch's.

#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class declared_algorithm_choice {
 public:
  static constexpr const char* shared_name = "declared algorithm choice";

  void set(std::function<algorithm_choice()> source) {
    const std::lock_guard lock(mutex_);
    source_.swap(source);
  }

  [[nodiscard]] std::function<algorithm_choice()> get() {
    const std::lock_guard lock(mutex_);
    return source_;
  }

 private:
  std::mutex mutex_;
  std::function<algorithm_choice()> source_;
};

/// What all tuners obey, and how many there are.
struct tuner_switch {
  static constexpr const char* shared_name = "tuner switch";

  std::atomic<bool> enabled{true};
  std::atomic<int> alive{0};
  std::atomic<int> deterministic{0};
};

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

  /// It is found by its stem, because Debian's is named libtorch_cpu.so.1.13.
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
