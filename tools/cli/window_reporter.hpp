#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>
#include <gpuguard/recording.hpp>

#include "cli/open_window.hpp"
#include "cli/process_memory.hpp"
#include "cli/pulse_reporter.hpp"
#include "cli/result_files.hpp"
#include "cli/run_command.hpp"

namespace command {

/// Explains the recordings that the command's processes leave in a directory. It throws nothing.
class window_reporter {
 public:
  window_reporter(std::string directory, const run_options& options, result_files& files)
      : directory_(std::move(directory)),
        options_(options),
        files_(files),
        pulses_(directory_, options, files) {}

  void report_news() noexcept;
  /// Reports the windows that are still open too, as far as they have come.
  void report_everything() noexcept;
  /// The same, and why there has been nothing to report, if so.
  void report_end() noexcept;

  [[nodiscard]] bool has_seen_cuda() const { return !processes_.empty(); }

  /// It judges a Python program that never reached CUDA, perhaps because of a failed import or a CPU-only
  /// build. Before the start that would cost every run a second, and blame packages that the program never
  /// imports.
  void judge_environment(const std::string& interpreter) noexcept;

 private:
  using clock = std::chrono::steady_clock;

  struct process {
    clock::time_point began = clock::now();
    clock::time_point last_seen = began;
    bool has_ended = false;
    bool is_rank = false;
    bool has_convolutions = false;
    bool shapes_vary = false;
    /// Null between windows.
    std::unique_ptr<open_window> window;
    /// It was opened for the pulse or for `gpuguard status`, and its verdict is not printed.
    bool is_asked = false;
    clock::time_point opened;
    int first_part = 0;
    int next_part = 0;
    clock::time_point part_came;
    bool is_partial_in_files = false;
    /// The open window has been reported as far as it had come.
    bool has_reported_partial = false;
    bool has_enough = false;
    bool was_seen_alive = false;
    std::optional<gpuguard::snapshot> snapshot;

    /// Null until some has come, and once the process has ended and been judged.
    std::unique_ptr<process_memory> memory;
    int next_memory = 0;
    clock::time_point next_look_at_steps;
    /// The checks on memory that it has been warned of.
    std::set<std::string> warned_of;
  };

  void collect();
  void note_lifetimes();
  void collect_file(const std::filesystem::path& path);
  void collect_parts(int process_id);
  void collect_memory(int process_id);
  void end_full_windows();
  void take_recording(int process_id, gpuguard::recording run, bool is_reported);
  void take_partial(int process_id, bool is_last);
  void write_partials();
  [[nodiscard]] bool awaits_other_ranks() const;
  void report_window();
  void judge_whole_runs(bool is_last_chance);
  void judge_memory(int process_id);
  void print_memory_news(process& own, const gpuguard::explanation& why);
  void judge_snapshots();
  void print_news(gpuguard::report result, const std::set<std::string>& checks);
  void release_processes();
  [[nodiscard]] std::string why_nothing() const;

  std::string directory_;
  const run_options& options_;
  result_files& files_;
  pulse_reporter pulses_;
  std::map<int, process> processes_;
  /// The recordings of one window, by process, and when the first came.
  std::map<int, gpuguard::recording> window_;
  clock::time_point first_arrival_;
  clock::time_point next_partial_write_;
  /// A process that exits waits until its files have gone.
  std::vector<std::string> dealt_with_;
  std::set<std::string> findings_told_;
  bool have_files_news_ = false;
  bool has_reported_ = false;
  bool has_command_ended_ = false;
  bool has_seen_empty_window_ = false;
};

}  // namespace command
