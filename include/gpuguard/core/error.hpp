#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Whose status an error's code is.
enum class error_source {
  cuda,         ///< a `cudaError_t`
  cuda_driver,  ///< a `CUresult`
  cudnn,        ///< a `cudnnStatus_t`
  nvml,         ///< an `nvmlReturn_t`
  host,         ///< an `errno` value
  usage,        ///< a bad argument; the code is 0
  preflight,    ///< a `preflight_error`; the code is 0
  mpi,          ///< an MPI error code
};

struct source_location {
  const char* file = "";
  int line = 0;

  /// As a default argument, this is the caller's position.
  static constexpr source_location current(const char* file = __builtin_FILE(),
                                           int line = __builtin_LINE()) noexcept {
    return {file, line};
  }
};

/// Everything that gpuguard throws is this type or derives from it.
class __attribute__((visibility("default"))) error : public std::runtime_error {
 public:
  error(const std::string& message, error_source from, int status_code = 0,
        const std::string& failed_call = {}, source_location location = {})
      : std::runtime_error(message),
        source_(from),
        code_(status_code),
        call_(failed_call),
        file_(location.file),
        line_(location.line) {}

  [[nodiscard]] error_source source() const noexcept { return source_; }
  [[nodiscard]] int code() const noexcept { return code_; }
  /// The failed call as it was written; empty if no call failed.
  [[nodiscard]] const char* call() const noexcept { return call_.what(); }
  [[nodiscard]] source_location where() const noexcept { return {file_.what(), line_}; }

 private:
  // An exception must copy without throwing, and this is the standard's one string that does.
  using shared_text = std::runtime_error;

  error_source source_;
  int code_;
  shared_text call_;
  shared_text file_;
  int line_;
};

GPUGUARD_DETAIL_END_INTERFACE
