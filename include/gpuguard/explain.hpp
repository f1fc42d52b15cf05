// Why a step is slow: record what the program does, and judge the recording.

#include <gpuguard/preflight.hpp>

#ifndef GPUGUARD_DETAIL_EXPLAIN_HPP
#define GPUGUARD_DETAIL_EXPLAIN_HPP

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/recording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// `path`, unless a recording would replace another kind of file there.
GPUGUARD_DETAIL_API std::string name_for_recording(const std::string& path);

}  // namespace detail

/// Records the process's GPU work, CUDA calls and scopes, on all threads, until `stop` or its own end. Its
/// memory is bounded: a long recording keeps the latest work.
///
/// It never throws. Where it cannot record, as without CUPTI or under another profiler, it says so on
/// standard error and in `recording::problem`, and the program goes on. It ends early if another
/// profiler starts.
class recorder {
 public:
  GPUGUARD_DETAIL_API recorder();
  recorder(const recorder&) = delete;
  recorder& operator=(const recorder&) = delete;
  ~recorder() = default;

  /// Waits for the current GPU, unless a graph is being captured. A second call returns an empty recording.
  [[nodiscard]] GPUGUARD_DETAIL_API recording stop();

 private:
  struct impl;
  std::shared_ptr<impl> impl_;
};

/// The form that `gpuguard explain` reads.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const recording& run);

/// If `path` holds anything but a recording, it stays, and standard error says which name was taken instead.
/// Throws `error` if the file cannot be written; an existing file is then left as it was.
GPUGUARD_DETAIL_THROWS inline void save_recording(const recording& run, const std::string& path) {
  detail::save_text(detail::name_for_recording(path), to_json(run), detail::call_site());
}

/// A mean step. Each instant counts once: as compute, else communication, else copy, else idle.
struct step_budget {
  std::chrono::nanoseconds compute{0};
  std::chrono::nanoseconds communication{0};
  std::chrono::nanoseconds copy{0};
  std::chrono::nanoseconds idle{0};

  [[nodiscard]] constexpr std::chrono::nanoseconds total() const noexcept {
    return compute + communication + copy + idle;
  }
};

/// One change to the program.
struct step_edit {
  /// Such as "sdpa".
  std::string id;
  std::string text;
  bool changes_numerics = false;
};

/// It warns from a tenth of the step, unless a more basic fix gains the same time.
struct step_finding : finding {
  /// What this fix alone would gain in each step, by a replay of the recording.
  std::chrono::nanoseconds saving{0};
  /// The line that costs most, such as "train.py:12"; empty if it is not known.
  std::string source = {};
  /// The same line with its function, and the library and the module within it.
  std::string place = {};
  /// The one or two that `fix` puts into words.
  std::vector<step_edit> edits = {};
  /// It costs a tenth of the step but does not warn, as its fix gives up precision or changes the batch.
  bool is_trade_off = false;
};

enum class step_kind {
  /// From one update of the weights to the next.
  update,
  /// The program has marked it with a range.
  marked,
  /// The GPU's work repeats at this length.
  repetition,
  /// It may be a part of the program's step, or several. The notes say why.
  uncertain,
};

/// A mean step. Each instant belongs to the GPU's work, or if there is none, to what the host is doing.
struct step_phases {
  std::chrono::nanoseconds data{0};
  std::chrono::nanoseconds forward{0};
  std::chrono::nanoseconds backward{0};
  std::chrono::nanoseconds optimizer{0};
  std::chrono::nanoseconds other{0};
};

/// A line of the program's own code, in a mean step.
struct line_total {
  /// The file's name, and its path as it was recorded.
  std::string file;
  std::string path;
  /// 0 if the program has no debugging information.
  std::uint32_t line = 0;
  std::string function;
  /// The library's line and the module within it. A line that runs most of the step is listed once for each.
  std::string through;
  std::string module;
  /// Of the work that it launches, with that work's backward pass.
  std::chrono::nanoseconds gpu_time{0};
  std::chrono::nanoseconds backward_time{0};
  /// How long the GPU stands idle while the host is there.
  std::chrono::nanoseconds idle{0};
  /// The line itself. Only `--source` fills it in.
  std::string text = {};
};

/// A module with all inside it, an operator or a kind of kernel, in a mean step.
struct named_total {
  std::string name;
  std::chrono::nanoseconds gpu_time{0};
  std::chrono::nanoseconds backward_time{0};
  /// The rest is for an operator whose inputs are known. It is listed once for each set of them.
  std::string shapes = {};
  /// A product, convolution or attention has FLOPs, and elementwise work has bytes.
  std::optional<double> flops = {};
  std::optional<double> bytes = {};
  /// Of the GPU's peak rate for those.
  std::optional<double> share_of_peak = {};
};

/// How near a mean step comes to the GPU's limits. An empty value is not known.
struct gpu_utilisation {
  /// Of the products, convolutions and attention whose shapes are known, and the type that most are in.
  std::optional<double> flops;
  arithmetic flops_in = arithmetic::half;
  /// The model FLOPs utilisation: those FLOPs over the whole step, as a share of the peak for that type.
  std::optional<double> mfu;
  /// The share of the GPU's time whose FLOPs are counted, or that is known to multiply no matrices.
  double counted_share = 0;
  std::optional<double> peak_flops_per_second;
  std::optional<double> peak_bytes_per_second;
  /// The share of the time in which the SMs, the tensor cores and the memory were active, by NVML.
  std::optional<double> sm_active;
  std::optional<double> tensor_active;
  std::optional<double> dram_active;
};

/// Over all the steps that were judged.
struct kernel_total {
  std::string name;
  std::uint64_t calls = 0;
  std::chrono::nanoseconds time{0};
};

/// Over all the steps that were judged, with the scopes inside it.
struct scope_total {
  std::string name;
  /// How many scopes lie around it.
  int depth = 0;
  std::uint64_t calls = 0;
  /// Of the kernels that were launched in it.
  std::chrono::nanoseconds kernel_time{0};
  /// Of its kernels, copies and fills together.
  std::chrono::nanoseconds gpu_time{0};
  /// How long the GPU stood idle before its work.
  std::chrono::nanoseconds idle{0};
  /// What it has allocated from the driver or a stream-ordered pool, freed or not.
  std::uint64_t allocated_bytes = 0;
};

/// A part of what is taken on a GPU.
struct memory_holder {
  /// The program's own are "parameters", "gradients", "optimizer", "activations", "other" and "unattributed".
  /// The rest of its process is "library", "context" and "cache". Then come "other process" and "driver".
  std::string kind;
  std::uint64_t bytes = 0;
  /// Such as a line with its function, "PyTorch's idle cache" or "process 4711 (python)".
  std::string name = {};
  /// Such as "train.py:12"; empty if it has no line.
  std::string source = {};
  /// 0 if they were not counted.
  std::uint64_t blocks = 0;
};

/// An empty value is not known.
struct memory_use {
  std::optional<std::uint64_t> capacity_bytes;
  /// A pool's own limit, where that is lower.
  std::optional<std::uint64_t> limit_bytes;
  /// The most that the process had in use, with its context and without the pools' idle caches.
  std::optional<std::uint64_t> peak_bytes;
  /// What the process held then, with those caches. It is NVML's figure.
  std::optional<std::uint64_t> held_bytes;
  /// In each step; 0 if memory does not grow steadily.
  std::optional<double> growth_bytes;
  /// At the peak, or at the failure that ended the job. The largest comes first.
  std::vector<memory_holder> holders;
};

struct start_up_cost {
  /// "context", "compiling", "module loading", "tuning", "allocation", "GPU work" or "host".
  std::string what;
  std::chrono::nanoseconds time{0};
};

struct explanation {
  std::string host;
  std::optional<int> rank;
  /// Empty if no GPU work was recorded. The finding `recording` then says why.
  std::optional<int> gpu;
  std::string gpu_name;
  /// 0 if nothing repeats: the whole span then counts as one step.
  std::uint64_t steps = 0;
  /// The median.
  std::chrono::nanoseconds step{0};
  step_budget budget;
  /// Warnings come first, and then the largest saving.
  std::vector<step_finding> findings;
  /// Longest first.
  std::vector<kernel_total> kernels;
  /// Each is followed by those inside it.
  std::vector<scope_total> scopes;
  /// What came before the steady steps.
  std::vector<start_up_cost> start_up;
  /// An estimate of what recording added to each step. No finding is blamed for it.
  std::chrono::nanoseconds own_cost{0};
  std::uint64_t lost_records = 0;
  /// The checks that the recording holds no readings for.
  std::vector<std::string> not_measured;
  /// How the steps were found, and what was left out.
  std::vector<std::string> notes;
  /// The other GPUs and ranks.
  std::vector<explanation> others;
  gpuguard::step_kind step_kind = gpuguard::step_kind::uncertain;
  step_phases phases = {};
  /// These three have the largest first.
  std::vector<line_total> lines = {};
  std::vector<named_total> modules = {};
  std::vector<named_total> operators = {};
  /// A mean step with the edits of every warning made, and without the recorder.
  std::chrono::nanoseconds after_fixes{0};
  /// How far a replay with nothing changed is from the recorded step, as a share of that.
  double replay_error = 0;
  /// The GPU's time by the kind of its work, the largest first.
  std::vector<named_total> kinds = {};
  gpu_utilisation utilisation = {};
  /// The model's kernels, or their launch shapes, differ from step to step.
  bool shapes_vary = false;
  memory_use memory = {};
  /// Only a recording from `gpuguard run` has one.
  recorded_run run = {};

  /// The share of the step that is not idle.
  [[nodiscard]] double gpu_busy() const noexcept {
    const auto whole = static_cast<double>(budget.total().count());
    return whole > 0 ? 1 - static_cast<double>(budget.idle.count()) / whole : 0;
  }

  /// Null if that check found nothing.
  [[nodiscard]] const step_finding* find(std::string_view check) const noexcept {
    for (const step_finding& each : findings) {
      if (each.check == check) return &each;
    }
    return nullptr;
  }

  /// True if nothing failed, here or in `others`. Only `out_of_memory` fails without strictness.
  [[nodiscard]] bool ok() const noexcept {
    bool none_failed = true;
    for (const step_finding& each : findings) none_failed = none_failed && each.status != status::fail;
    for (const explanation& other : others) none_failed = none_failed && other.ok();
    return none_failed;
  }
};

/// Finds the steps, and what they lose time to. It needs no GPU, and reads nothing but its argument.
[[nodiscard]] GPUGUARD_DETAIL_API explanation explain(const recording& run);

/// The same for the ranks of one job. The result describes the lowest, and has the rest in `others`.
[[nodiscard]] GPUGUARD_DETAIL_API explanation explain(const std::vector<recording>& ranks);

/// Throws `preflight_error` on a warning of any GPU or rank, unless its check is in `allowed`. So it does if
/// nothing was recorded, or fewer than two steps; that check is `steps`.
GPUGUARD_DETAIL_API void assert_efficient(const explanation& why,
                                          const std::vector<std::string>& allowed = {},
                                          detail::call_site where = detail::call_site());

/// For a terminal or a log. The verbose style spells out small findings and the other ranks too.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const explanation& why, const text_style& style = {});

/// The form that `gpuguard explain --json` prints.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const explanation& why);

/// Prints in one write, so that ranks sharing a log do not interleave. Colour is used only on a terminal.
GPUGUARD_DETAIL_API void print_explanation(const explanation& why, std::FILE* stream = stderr,
                                           bool verbose = false);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/explain/impl.hpp>
#include <gpuguard/detail/record/impl.hpp>
#elif GPUGUARD_DETAIL_DEVICE_PASS
#include <cxxabi.h>
#include <dirent.h>
#include <glob.h>
#include <sys/uio.h>
#include <unwind.h>
#include <iterator>
#include <numeric>
#include <typeinfo>
#endif

#endif  // GPUGUARD_DETAIL_EXPLAIN_HPP
