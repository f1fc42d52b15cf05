#pragma once

#include <sys/types.h>

#include <chrono>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/preflight.hpp>

#include "cli/run_command.hpp"
#include "hangs/saved_state.hpp"

namespace command {

/// This file is made in the run's directory when --kill ends the job.
inline constexpr const char* killed_mark = "/killed";

/// Tells when one of the command's processes stalls, recovers or dies. It throws nothing.
class hang_reporter {
 public:
  hang_reporter(std::string directory, pid_t command, const run_options& options)
      : directory_(std::move(directory)), command_(command), options_(options) {}

  void report_news() noexcept;
  /// `wait_status` is the command's, if it is known.
  void report_end(std::optional<int> wait_status) noexcept;

 private:
  using clock = std::chrono::steady_clock;
  using states = std::vector<hangs::observed_state>;
  enum class told { nothing, unwatched, warning, stall, death };

  static told to_tell(const hangs::observed_state& state, const gpuguard::finding& result,
                      bool has_command_failed, told before);
  void report(const states& own, bool has_command_failed);
  static void print(states own, states all, const std::vector<std::size_t>& news);
  /// The command's own processes come first.
  [[nodiscard]] states with_other_ranks(const states& own);
  [[nodiscard]] static std::vector<gpuguard::finding> judge_first(std::size_t count, const states& all);
  /// One that uses CUDA, and has made way for another profiler or never loaded our library.
  [[nodiscard]] std::optional<int> unwatched_process(const states& own, const states& all) const;
  [[nodiscard]] std::vector<int> processes_of_job(const states& own) const;
  void look_for_unwatched(const states& own, const states& all);
  void kill_job(const states& own);

  std::string directory_;
  pid_t command_;
  const run_options& options_;
  clock::time_point looked_;
  /// The key is the process's id and start.
  std::map<std::pair<int, std::uint64_t>, told> told_;
  std::optional<clock::time_point> hung_since_;
  std::optional<clock::time_point> last_unwatched_;
  bool has_unwatched_ = false;
  bool has_killed_ = false;
  /// The shared folder, as last read.
  states shared_;
  std::future<states> reading_;
};

}  // namespace command
