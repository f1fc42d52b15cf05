#include "hangs/state_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <future>
#include <iterator>
#include <limits>
#include <map>
#include <tuple>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/explain/stacks.hpp>

#include "stacks/symbolizer.hpp"

#include "common/input.hpp"
#include "common/output_file.hpp"
#include "hangs/observe.hpp"
#include "hangs/state_file.hpp"

namespace hangs {
namespace {

namespace fs = std::filesystem;

constexpr const char* failure_suffix = ".out-of-memory";
/// Its time is that at which the latest run began.
constexpr const char* run_mark = "/.latest-run";

std::vector<fs::path> state_files_in(const std::string& folder) {
  std::vector<fs::path> paths;
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    // Hidden files are archivers'.
    if (gpuguard::detail::is_any_of(
            entry->path().extension().string(),
            {state_suffix, failure_suffix, pulse_suffix, request_suffix, answer_suffix}) &&
        entry->path().filename().string().front() != '.')
      paths.push_back(entry->path());
  }
  if (failure) throw common::input_error("cannot read the folder " + folder + ": " + failure.message());
  std::sort(paths.begin(), paths.end(),
            [](const fs::path& a, const fs::path& b) { return a.native() < b.native(); });
  return paths;
}

void remove_old_states(const std::string& folder) {
  constexpr std::chrono::hours a_week{7 * 24};
  for (const fs::path& path : state_files_in(folder)) {
    std::error_code failure;
    const auto written = fs::last_write_time(path, failure);
    if (!failure && fs::file_time_type::clock::now() - written > a_week) fs::remove(path, failure);
  }
}

/// `torch.multiprocessing.spawn` tells its processes their ranks, but not how many there are.
void count_ranks(std::vector<observed_state>& states) {
  std::map<std::string, int> highest;
  for (const observed_state& state : states)
    highest[state.process.job] = std::max(highest[state.process.job], state.process.rank.value_or(0));
  for (observed_state& state : states) {
    if (state.process.rank && !state.process.ranks &&
        highest[state.process.job] < std::numeric_limits<int>::max())
      state.process.ranks = highest[state.process.job] + 1;
  }
}

void read_into(folder_contents& contents, const fs::path& file, bool with_pulses) try {
  if (file.extension() == state_suffix) contents.states.push_back(observe(read_state(file)));
  if (file.extension() == pulse_suffix && with_pulses)
    contents.pulses.push_back(observe(read_pulse(file), file));
  if (file.extension() != failure_suffix) return;
  std::error_code ignored;
  const fs::file_time_type written = fs::last_write_time(file, ignored);
  if (!ignored)
    contents.failures.push_back(
        {file, fs::file_time_type::clock::now() - written,
         fs::last_write_time(file.parent_path().string() + run_mark, ignored) > written});
} catch (const unreadable_state& failure) {
  // A process that ends takes its file away.
  if (std::error_code ignored; fs::exists(fs::symlink_status(file, ignored)))
    contents.problems.push_back(
        {gpuguard::detail::progress_check, gpuguard::status::unknown, file, failure.what()});
}

}  // namespace

std::string default_state_folder() {
  std::error_code failure;
  const fs::path temporary = fs::temp_directory_path(failure);
  return (failure ? "/tmp" : temporary) / ("gpuguard-state-" + std::to_string(::geteuid()));
}

std::string prepare_state_folder(const std::string& path) {
  std::error_code ignored;
  const fs::path folder = fs::absolute(path.empty() ? default_state_folder() : path, ignored);
  const mode_t mask = ::umask(077);
  std::error_code failure;
  fs::create_directories(folder, failure);
  ::umask(mask);
  if (failure || ::access(folder.c_str(), W_OK | X_OK) != 0)
    throw common::input_error("cannot write to " + folder.string() + ": " +
                              (failure ? failure.message() : std::strerror(errno)) +
                              "; give --state another folder");
  if (!path.empty()) return folder;
  if (struct stat facts{};
      ::lstat(folder.c_str(), &facts) != 0 || !S_ISDIR(facts.st_mode) || facts.st_uid != ::geteuid())
    throw common::input_error(folder.string() + " is not your own folder; give --state another");
  remove_old_states(folder);
  return folder;
}

default_folder_hold::default_folder_hold() {
  // Another run may take it away just before the lock is had.
  for (int tries = 0; tries < 3 && (!folder_ || !common::is_open_as(folder_->get(), path_)); ++tries) {
    path_ = prepare_state_folder({});
    ::flock(folder_.emplace(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)).get(), LOCK_SH);
  }
}

default_folder_hold::~default_folder_hold() {
  if (folder_ && ::flock(folder_->get(), LOCK_EX | LOCK_NB) == 0) ::rmdir(path_.c_str());
}

void save_failure(const std::string& folder, const gpuguard::recording& memory, int process) {
  using gpuguard::detail::cat;
  const std::string host = gpuguard::detail::replace_all(memory.host, "/", "_");
  common::save(cat(prepare_state_folder(folder), "/", host, "-", process, failure_suffix), to_json(memory));
}

void note_new_run(const std::string& folder) noexcept {
  gpuguard::detail::run_or_tell(
      [&folder] {
        const auto is_failure = [](const fs::path& file) { return file.extension() == failure_suffix; };
        if (gpuguard::detail::stdx::any_of(state_files_in(folder.empty() ? default_state_folder() : folder),
                                           is_failure))
          common::save(prepare_state_folder(folder) + run_mark, "");
      },
      [](const char*) {});
}

folder_contents read_state_folder(const std::string& path, bool with_pulses) {
  const std::vector<fs::path> files = state_files_in(path);
  // A shared disk takes a millisecond or so for each file, and serves many at once.
  constexpr std::size_t most_threads = 16;
  const std::size_t share = std::max<std::size_t>(64, files.size() / most_threads + 1);
  std::vector<std::future<folder_contents>> shares;
  for (std::size_t first = 0; first < files.size(); first += share) {
    shares.push_back(std::async(
        first == 0 ? std::launch::deferred : std::launch::async | std::launch::deferred, [&, first] {
          folder_contents own;
          for (std::size_t i = first; i < std::min(first + share, files.size()); ++i)
            read_into(own, files[i], with_pulses);
          return own;
        }));
  }
  folder_contents contents;
  const auto append = [](auto& to, auto& from) {
    std::move(from.begin(), from.end(), std::back_inserter(to));
  };
  for (std::future<folder_contents>& each : shares) {
    folder_contents own = each.get();
    append(contents.states, own.states);
    append(contents.failures, own.failures);
    append(contents.pulses, own.pulses);
    append(contents.problems, own.problems);
  }
  count_ranks(contents.states);
  gpuguard::detail::stdx::stable_sort(contents.states, [](const auto& a, const auto& b) {
    return std::tie(a.process.rank, a.began) < std::tie(b.process.rank, b.began);
  });
  return contents;
}

void name_sources(std::vector<observed_state>& states) {
  using namespace gpuguard::detail;
  gpuguard::recording run;
  recording_tables tables(run);
  std::vector<std::string*> sources;
  for (observed_state& state : states) {
    for (auto& thread : state.progress.threads) {
      if (!starts_with(thread.source, offsets_mark)) continue;
      sources.push_back(&thread.source);
      gpuguard::stack_id& stack = run.samples.emplace_back().stack;
      const std::vector<std::string> frames = split(thread.source.substr(offsets_mark.size()), "\n");
      for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
        const std::size_t space = frame->find(' ');
        stack = tables.add(stack, {gpuguard::frame_kind::address, "", frame->substr(space + 1),
                                   parse_integer<std::uint32_t>(frame->substr(0, space), 16).value_or(0)});
      }
    }
  }
  name_addresses(run, stacks::look_up_lines);
  const stack_tree named(run);
  for (std::size_t i = 0; i < sources.size(); ++i) *sources[i] = named.place_text(run.samples[i].stack);
}

}  // namespace hangs
