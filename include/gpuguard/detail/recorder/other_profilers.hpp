#pragma once

// CUPTI serves the first profiler that asks, and tells it nothing of a second, which then fails or records no
// kernels. Two things let the second one in:
// - The functions with which a profiler begins are patched, so that gpuguard lets go before they run.
// - The driver serves only the first copy of CUPTI that is used, even after `cuptiFinalize`. So the functions
//   of any other copy, such as the one that Triton ships, are made to jump to ours.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/detail/elf/elf_linkage.hpp>
#include <gpuguard/detail/elf/function_patch.hpp>
#include <gpuguard/detail/elf/shared_library.hpp>
#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/detail/process/settings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr const char* wanted_by_another = "another profiler, such as torch.profiler, wants CUPTI";

/// Names the tool of NVIDIA's that has started this process, and cannot share it; null if there is none.
inline const char* outer_tool() {
  if (!setting("NSYS_PROFILING_SESSION_ID").empty()) return "Nsight Systems";
  if (!setting("NV_NSIGHT_INJECTION_PORT_BASE").empty()) return "Nsight Compute";
  return setting("NV_SANITIZER_INJECTION_PORT_BASE").empty() ? nullptr : "Compute Sanitizer";
}

/// It is used while the loader's lock is held, so nothing here waits for the loader with a lock of its own.
class other_profilers {
 public:
  /// A forked child inherits the patches, and so this.
  static constexpr const char* shared_name = "other profilers";

  static other_profilers& own() { return shared<other_profilers>(); }

  /// Called before a profiler's first call goes through, on its thread.
  std::atomic<void (*)()> make_way{nullptr};

  /// Watches `cupti` in place of any other copy. Returns false if it cannot be patched.
  bool watch(const shared_library& cupti) {
    const auto hooks = hooks_for(std::make_index_sequence<first_calls.size()>());
    std::array<function_patch, first_calls.size()> fresh;
    for (std::size_t i = 0; i < fresh.size(); ++i)
      fresh[i] = {cupti.address_of(first_calls[i]), reinterpret_cast<void*>(hooks[i])};
    const std::lock_guard lock(patching());
    for (const function_patch& each : patches_) each.undo();
    patches_ = fresh;
    watched_ = cupti.handle();
    for (function_patch& each : patches_) each.apply();
    return patches_.front().apply();
  }

  /// Until the next `watch`, calls go straight through.
  void stop_watching() {
    const std::lock_guard lock(patching());
    for (const function_patch& each : patches_) each.undo();
  }

  /// Call it once the driver has accepted `cupti`. It may be used from then on in the place of any other
  /// copy.
  void serve_from(const shared_library& cupti) {
    if (serving_ == nullptr) serving_ = new shared_library(cupti);
  }

  /// Looks for copies of CUPTI among the loaded libraries, or only in the one that holds `address`.
  void notice_loaded_libraries(std::uintptr_t address = 0) {
    std::vector<std::string> paths;
    visit_mapped_modules([&](const mapped_module& module) {
      if ((address == 0 || holds_address(module, address)) && library_stem(soname_of(module)) == "libcupti")
        paths.emplace_back(module.dlpi_name);
      return true;
    });
    for (const std::string& path : paths) {
      const shared_library copy = shared_library::if_loaded(path.c_str());
      const shared_library* ours = serving_;
      if (copy && ours != nullptr && ours->handle() != copy.handle()) pass_calls_on(copy, *ours);
      if (copy && watched_ == nullptr) watch(copy);
    }
  }

 private:
  static constexpr std::array<const char*, 5> first_calls{
      "cuptiSubscribe", "cuptiSubscribe_v2", "cuptiActivityRegisterCallbacks",
      "cuptiActivityRegisterTimestampCallback", "cuptiActivityEnable"};

  /// None of them has more arguments, or any that is not passed as a pointer is.
  using cupti_function = int (*)(void*, void*, void*, void*);

  template <std::size_t Place>
  static int make_way_and_call(void* first, void* second, void* third, void* fourth) {
    if (const auto step_aside = own().make_way.load()) step_aside();
    own().stop_watching();
    return reinterpret_cast<cupti_function>(own().patches_[Place].function())(first, second, third, fourth);
  }

  template <std::size_t... Places>
  static constexpr std::array<cupti_function, sizeof...(Places)> hooks_for(std::index_sequence<Places...>) {
    return {make_way_and_call<Places>...};
  }

  static void pass_calls_on(const shared_library& copy, const shared_library& ours) {
    const file_descriptor file = open_for_reading(copy.path());
    for_each_dynamic_symbol(elf_file(file), [&](std::string_view name, const elf_symbol& symbol) {
      if (symbol.is_import() || !(starts_with(name, "cupti") || starts_with(name, "InitializeInjection")))
        return;
      const std::string function(name);
      void* const target = ours.address_of(function.c_str());
      if (target == nullptr) return;
      function_patch patch(copy.address_of(function.c_str()), target);
      const std::lock_guard lock(patching());
      patch.apply();
    });
  }

  struct patch_lock {
    static constexpr const char* shared_name = "lock on patches";
    std::mutex mutex;
  };
  static std::mutex& patching() { return shared_until_fork<patch_lock>().mutex; }

  std::array<function_patch, first_calls.size()> patches_;
  std::atomic<void*> watched_{nullptr};
  std::atomic<const shared_library*> serving_{nullptr};
};

GPUGUARD_DETAIL_END_INTERNAL
