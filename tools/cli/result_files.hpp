#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>

#include "cli/run_command.hpp"
#include "common/output_file.hpp"

namespace command {

/// The pattern with %r and %p filled in.
std::string name_for(const std::string& pattern, int process, int rank);

/// Keeps the files of --json, --save and --html up to date with the latest recording of each process. It
/// never replaces a file that it has not written, and leaves none of an earlier run under a name that this
/// one owes.
class result_files {
 public:
  /// Throws `input_error` if an option names a file that could not be written, or that is not ours to
  /// replace.
  explicit result_files(const run_options& options);

  [[nodiscard]] bool is_any_wanted() const;
  /// Whether an output is this open file, as with /dev/fd/3.
  [[nodiscard]] bool writes_to(int descriptor) const;

  /// Hides what an earlier run has left under that rank's names, or with no rank under every rank's, so that
  /// nobody takes it for this run's.
  void set_aside_earlier_results(std::optional<int> rank);
  /// Says which of those have not been replaced, and which processes have no file.
  void tell_what_is_missing() const;

  /// Call it once the job has ended. It may have appended to a file of ours, taking that for its own.
  void take_results_out_of_jobs_files() const;

  /// `run` must have work or a failure. It takes the place of that process's last one.
  void take(int process, gpuguard::recording run);
  /// These two bring that process's result up to date. A pipe does not get it again, as that would make a
  /// second document. A process without work gets a result only if it `has_died`.
  void take_memory(int process, const gpuguard::recording& alone, bool has_died);
  void take_account(int process, gpuguard::recorded_run account);
  /// How long the process has had CUDA, so far or in all.
  void note_lifetime(int process, std::chrono::nanoseconds time);
  /// Pipes and devices get only what `is_complete`, as nothing can be taken back from them.
  void write(bool is_complete);

 private:
  struct result {
    gpuguard::recording run;
    gpuguard::explanation why;
    int process = 0;
    std::uint64_t version = 0;
    std::chrono::nanoseconds lifetime{0};
    /// The version with which its window came.
    std::uint64_t window = 0;
  };

  /// A version, and that of its window.
  using edition = std::pair<std::uint64_t, std::uint64_t>;

  /// It changes whenever anyone writes to the file or replaces it.
  using file_stamp = std::optional<std::string>;

  struct written_file {
    std::string path;
    file_stamp stamp;
    std::uint64_t version = 0;
    bool is_current = false;
  };

  void set_aside(const common::output_file& option, const std::string& name);
  [[nodiscard]] std::vector<const result*> main_results() const;
  void write_for_each(const common::output_file& option, const std::vector<const result*>& results,
                      const std::function<std::string(const result&)>& text_of, bool is_complete);
  void write_file(const common::output_file& option, const std::string& name, edition of,
                  const std::function<std::string()>& make_text, bool is_complete);
  [[nodiscard]] bool is_taken(const common::output_file& option, const std::string& path) const;

  common::output_file json_;
  common::output_file save_;
  common::output_file html_;
  bool wants_source_;
  std::map<int, result> results_;
  std::uint64_t versions_ = 0;
  /// The key is the option and the name that it asks for.
  std::map<std::pair<std::string, std::string>, written_file> written_;
  /// The stamp that each path had when it was last known to be ours.
  std::map<std::string, file_stamp> ours_;
  /// The windows that each option has sent to a pipe or a device.
  std::set<std::pair<std::string, std::uint64_t>> piped_;
  /// The length and hash of what each path was given last.
  std::map<std::string, std::pair<std::size_t, std::size_t>> contents_;
  /// The hidden file that each name's earlier result has become.
  std::map<std::string, std::string> set_aside_;
};

}  // namespace command
