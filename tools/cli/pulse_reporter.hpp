#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>

#include "cli/pulse_board.hpp"
#include "cli/result_files.hpp"
#include "cli/run_command.hpp"
#include "pulse/followed_process.hpp"

namespace command {

/// Follows the pulse of each of the command's processes: it asks for windows, tells the news, and gives the
/// account at the end.
class pulse_reporter {
 public:
  pulse_reporter(std::string directory, const run_options& options, result_files& files)
      : directory_(std::move(directory)), options_(options), files_(files) {
    // The job itself writes there.
    if (!options.state.empty()) board_.emplace(options.state, options.prometheus);
  }

  /// It ends any earlier program that had this id.
  void begin(int process_id, int first_part);
  /// Adds the files that it has read to `dealt_with`.
  void collect(std::vector<std::string>& dealt_with, bool has_command_ended);

  /// Returns whether the window shows another loop than the earlier ones did. With no work in it, its problem
  /// says why.
  bool take_window(int process_id, const gpuguard::recording& window);
  /// How long a window that was asked for may last.
  [[nodiscard]] std::chrono::nanoseconds longest_window(int process_id) const;
  /// Whether `gpuguard status` has waited that long. A window of the user's own may last far longer.
  [[nodiscard]] bool is_answer_due(int process_id) const;
  void answer(int process_id, gpuguard::recording window);
  /// Whether a window was open at its last tick, and has not come since.
  [[nodiscard]] bool has_ended_in_window(int process_id) const;
  /// Gives the files that process's account so far.
  void add_to_files(int process_id);

  /// The account of a process waits while a window of it is `awaited`. Returns whether the files have news.
  bool report(const std::function<bool(int)>& is_awaited);
  /// For a job that is about to be killed, perhaps with this process.
  void report_so_far();

 private:
  using clock = std::chrono::steady_clock;

  struct process {
    std::unique_ptr<pulse::followed_process> pulse;
    int next_part = 0;
    bool has_parts = false;
    bool was_seen_alive = false;
    bool has_told_account = false;
    clock::time_point told_at;
    clock::time_point next_post;
    clock::time_point next_files = clock::now() + std::chrono::minutes(1);
    /// Since when `gpuguard status` has waited for a window.
    std::optional<clock::time_point> asked_at;
    /// The first lines of the findings that have been told.
    std::set<std::string> told;
  };

  void collect_parts(int process_id, process& own, std::vector<std::string>& dealt_with);
  void open_window(int process_id) const;
  void take_requests();
  bool tell_news(process& own);
  void tell_account(process& own);
  [[nodiscard]] bool speaks_for_its_ranks(const process& own) const;
  [[nodiscard]] std::string text_of(process& own, const gpuguard::step_finding& each);
  void post(process& own);

  std::string directory_;
  const run_options& options_;
  result_files& files_;
  std::map<int, process> processes_;
  /// It is made for the first process that starts CUDA.
  std::optional<pulse_board> board_;
  /// Ranks mostly share a fault, so only the first is spelt out.
  std::map<std::string, int> fixes_told_;
  std::map<std::string, int> lowest_ranks_;
};

}  // namespace command
