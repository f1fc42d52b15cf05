// The start-up checks, and their reports.

#ifndef GPUGUARD_DETAIL_PREFLIGHT_HPP
#define GPUGUARD_DETAIL_PREFLIGHT_HPP

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/core.hpp>
#include <gpuguard/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Worst first.
enum class status { fail, warn, unknown, pass, skipped };

struct finding {
  std::string check = {};
  gpuguard::status status = gpuguard::status::unknown;
  /// The device or file that it is about.
  std::string subject = {};
  std::string summary = {};
  std::string evidence = {};
  std::string fix = {};
  /// In a report on a whole job, the ranks that it holds for.
  std::vector<int> ranks = {};
};

[[nodiscard]] constexpr const char* to_string(status value) noexcept {
  switch (value) {
    case status::fail:
      return "fail";
    case status::warn:
      return "warn";
    case status::unknown:
      return "unknown";
    case status::pass:
      return "pass";
    case status::skipped:
      break;
  }
  return "skipped";
}

struct reported_gpu {
  std::string name;
  std::string uuid;
};

struct job_size {
  int ranks = 0;
  int hosts = 0;
};

struct report {
  std::string host;
  std::optional<int> rank;
  std::vector<reported_gpu> gpus;
  /// Worst first.
  std::vector<finding> findings;
  /// Only in a report on a whole job. That has no host or rank of its own, and lists a few GPUs that failed.
  std::optional<job_size> job = {};

  /// True if nothing failed.
  [[nodiscard]] bool ok() const noexcept {
    for (const finding& each : findings) {
      if (each.status == status::fail) return false;
    }
    return true;
  }

  /// The worst finding of one check; null if the report has none.
  [[nodiscard]] const finding* find(std::string_view check) const noexcept {
    const finding* worst = nullptr;
    for (const finding& each : findings) {
      if (each.check == check && (worst == nullptr || each.status < worst->status)) worst = &each;
    }
    return worst;
  }

  /// The worst status of one check; `skipped` if the report has none.
  [[nodiscard]] status status_of(std::string_view check) const noexcept {
    const finding* worst = find(check);
    return worst != nullptr ? worst->status : status::skipped;
  }
};

struct text_style {
  bool colour = false;
  /// Spell out passed and skipped checks too, in place of one line for each kind.
  bool verbose = false;
};

/// The report for a terminal or a log: failures first, a healthy host in a few lines.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const report& result, const text_style& style = {});

/// Prints in one write, so that ranks sharing a log do not interleave. Colour is used only on a terminal.
GPUGUARD_DETAIL_API void print_report(const report& result, std::FILE* stream = stderr, bool verbose = false);

/// The form that `gpuguard-doctor --json` prints.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const report& result);

/// A check failed. `what()` is the whole report: what is wrong, the evidence and the fix.
class __attribute__((visibility("default"))) preflight_error : public error {
 public:
  /// A `message` takes the report's place in `what()`.
  explicit preflight_error(gpuguard::report result, const std::string& message = {})
      : error(message.empty() ? without_last_newline(to_text(result)) : message, error_source::preflight),
        report_(std::make_shared<const gpuguard::report>(std::move(result))) {}

  [[nodiscard]] const gpuguard::report& report() const noexcept { return *report_; }

 private:
  static std::string without_last_newline(std::string text) {
    text.pop_back();
    return text;
  }

  std::shared_ptr<const gpuguard::report> report_;
};

/// Keeps the judged GPUs busy during preflight, since heat and a bad link show only under load.
struct load_test {
  /// Zero: no load. At most an hour. It ends early once a card is found to overheat.
  std::chrono::milliseconds duration{0};
  /// A step of the application's own work, which is called again and again on the calling thread, and should
  /// wait for the GPU. In a collective preflight, all ranks take the same number of steps. Empty: arithmetic
  /// over 128 MiB of each GPU's memory.
  std::function<void()> workload = {};
  /// Called on the calling thread about once a second, with the time so far.
  std::function<void(std::chrono::milliseconds)> progress = {};
};

enum class usage {
  automatic,  ///< judge it if the process turns out to use it
  required,
  unused,
};

/// An application's own check. Its findings join the report under `id`, and obey the operator's switches.
/// If `judge` throws, the check fails with the exception's text.
struct custom_check {
  std::string id;
  std::function<finding(const snapshot&)> judge;
};

struct requirements {
  static constexpr usage automatic = usage::automatic;
  static constexpr usage required = usage::required;
  static constexpr usage unused = usage::unused;

  usage cudnn = usage::automatic;
  usage benchmark_mode = usage::automatic;
  /// Whether tensor shapes stay the same from step to step, which is when benchmark mode pays.
  bool fixed_shapes = true;
  /// Accept a long JIT compile with a warning.
  bool allow_jit = false;
  /// Warnings and unknowns fail too.
  bool strict = false;
  /// Files to leave out of `arch` and `build`: a part of the path, or a pattern with `*` for the file name.
  std::vector<std::string> ignore_modules = {};
  /// CUDA ordinals to judge. Empty: the current device.
  std::vector<int> devices = {};
  bool all_devices = false;
  int min_gpus = 0;
  /// On each judged device.
  std::uint64_t min_free_memory_bytes = 0;
  /// False leaves CUDA unstarted, for a program that forks its workers afterwards.
  bool start_cuda = true;
  std::vector<custom_check> custom_checks = {};
  load_test load = {};
  /// Set by `with_libtorch`, in <gpuguard/torch.hpp>.
  libtorch_state (*read_libtorch)() = nullptr;
  /// How long one call into the driver or NVML may take before `driver` fails. Zero: for ever.
  /// GPUGUARD_TIMEOUT outranks it.
  std::chrono::milliseconds probe_timeout = std::chrono::seconds(55);

  /// Requires cuDNN and benchmark mode.
  [[nodiscard]] static requirements cudnn_training() {
    requirements both;
    both.cudnn = usage::required;
    both.benchmark_mode = usage::required;
    return both;
  }
};

namespace detail {

// Known only where cudnn.h came first: a header that merely lies on the include path may not be the one in
// use.
#ifdef CUDNN_MAJOR
#define GPUGUARD_DETAIL_CUDNN_VERSION CUDNN_VERSION
#else
#define GPUGUARD_DETAIL_CUDNN_VERSION 0
#endif

// A default argument, so that it describes the calling file wherever the function is compiled.
#define GPUGUARD_DETAIL_THIS_FILE                                                  \
  ::gpuguard::detail::calling_file {                                               \
    CUDART_VERSION, GPUGUARD_DETAIL_CUDNN_VERSION, ::gpuguard::detail::call_site() \
  }

struct calling_file {
  int cuda_runtime;
  /// 0 if not known.
  int cudnn;
  call_site site;
};

struct kernel_load {
  cudaError_t outcome;
  int binary_version;
};

/// Only the runtime of the kernel's own module knows it, and each module may have a runtime to itself.
GPUGUARD_DETAIL_PER_MODULE inline kernel_load load_kernel(const void* kernel) {
  cudaFuncAttributes attributes{};
  const bool error_was_pending = cudaPeekAtLastError() != cudaSuccess;
  const cudaError_t outcome = cudaFuncGetAttributes(&attributes, kernel);
  if (outcome != cudaSuccess && !error_was_pending) static_cast<void>(cudaGetLastError());
  return {outcome, attributes.binaryVersion};
}

GPUGUARD_DETAIL_API void check_kernel(const void* kernel, kernel_load (*load)(const void*),
                                      source_location where, calling_file caller);

}  // namespace detail

/// Judges a snapshot, of this machine or another. Besides its arguments it reads only the GPUGUARD_ switches.
[[nodiscard]] GPUGUARD_DETAIL_API report judge(const snapshot& host, const requirements& needs = {});

/// Reads this machine and process. Without `needs.load`, it creates no CUDA context and loads no kernel.
[[nodiscard]] GPUGUARD_DETAIL_API snapshot
take_snapshot(const requirements& needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Runs every check, prints nothing, and leaves the decision to the caller.
[[nodiscard]] GPUGUARD_DETAIL_API report
run_preflight(const requirements& needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Runs every check. Throws `preflight_error` on a failure, prints warnings, and is silent on a healthy host.
GPUGUARD_DETAIL_API report assert_ready(const requirements& needs = {},
                                        detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Like `assert_ready`, but prints a failure and exits with status 1.
GPUGUARD_DETAIL_API report ready_or_exit(const requirements& needs = {},
                                         detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` unless CUDA starts and the loaded code runs on the GPU without a long JIT.
GPUGUARD_DETAIL_API void assert_arch_compatible(const requirements& needs = {},
                                                detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` unless the application has loaded a whole cuDNN that suits it and the GPU.
GPUGUARD_DETAIL_API void assert_cudnn_loaded(requirements needs = {},
                                             detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` if benchmark mode is off or has no source.
GPUGUARD_DETAIL_API void assert_benchmark_mode(requirements needs = {},
                                               detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` if CUDA cannot start, or heat or a power brake is holding the GPU back.
GPUGUARD_DETAIL_API void assert_not_throttled(const requirements& needs = {},
                                              detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Asks the driver to load one kernel on the current device, and throws `preflight_error` if it cannot.
/// Unlike the other assertions it creates the context, and performs the JIT compile if one is needed.
template <class Kernel>
GPUGUARD_DETAIL_THROWS GPUGUARD_DETAIL_PER_MODULE void assert_kernel(
    Kernel* kernel, source_location where = source_location::current(),
    detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE) {
  detail::check_kernel(reinterpret_cast<const void*>(kernel), detail::load_kernel, where, caller);
}

/// The form that `gpuguard-doctor --replay` reads.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const snapshot& host);

/// Throws `error` if the file cannot be written; an existing file is then left as it was.
GPUGUARD_DETAIL_THROWS inline void save_snapshot(const snapshot& host, const std::string& path) {
  detail::save_text(path, to_json(host), detail::call_site());
}

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/base/impl.hpp>
#include <gpuguard/detail/checks/impl.hpp>
#elif GPUGUARD_DETAIL_DEVICE_PASS
#include <gpuguard/detail/base/device_pass.hpp>
#endif

#endif  // GPUGUARD_DETAIL_PREFLIGHT_HPP

#include <gpuguard/detail/base/implementation.hpp>
