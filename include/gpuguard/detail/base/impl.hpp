// The definitions for <gpuguard/core.hpp>.

#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/base/benchmark_mode.hpp>
#include <gpuguard/detail/base/card_memory.hpp>
#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

#ifdef __cpp_exceptions
GPUGUARD_DETAIL_INLINE void compile_that_file_with_exceptions(const char*) {}
#endif

GPUGUARD_DETAIL_INLINE void raise_driver_status(int code, const char* call, call_site where) {
  raise_failed_call(
      error_source::cuda_driver, code, call,
      cat(driver_error_text(code), fault_remark(code), code == cu::out_of_memory ? memory_remark(call) : ""),
      where);
}

GPUGUARD_DETAIL_INLINE void raise_status(error_source from, int code, const char* name, const char* meaning,
                                         const char* call, call_site where) {
  // cuDNN's number for it differs from release to release.
  const bool lacks_memory =
      from == error_source::cuda
          ? code == cu::out_of_memory
          : from == error_source::cudnn && contains(name, "ALLOC") && !contains(name, "HOST");
  raise_failed_call(
      from, code, call,
      cat(name, " (", code, ")", meaning != nullptr ? ": " : "", meaning,
          from == error_source::cuda ? fault_remark(code) : "", lacks_memory ? memory_remark(call) : ""),
      where);
}

GPUGUARD_DETAIL_INLINE void save_text(const std::string& path, std::string_view content, call_site where) {
  if (const int code = replace_file(path, content)) {
    throw_or_exit(error(write_failure_text(path, code), error_source::host, code), where);
  }
}

}  // namespace detail

GPUGUARD_DETAIL_INLINE void declare_benchmark_mode(std::function<algorithm_choice()> source) {
  detail::shared<detail::declared_algorithm_choice>().set(std::move(source));
}

GPUGUARD_DETAIL_INLINE void declare_benchmark_mode(algorithm_choice choice) {
  declare_benchmark_mode([choice] { return choice; });
}

GPUGUARD_DETAIL_INLINE bool set_benchmark_mode(bool enabled) {
  auto& tuners = detail::shared<detail::tuner_switch>();
  tuners.enabled = enabled;
  return detail::libtorch_switches().set_benchmark(enabled) || tuners.alive > 0;
}

GPUGUARD_DETAIL_END_INTERFACE
