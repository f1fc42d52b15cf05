#include "cli/window_reporter.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include <gpuguard/explain.hpp>
#include <gpuguard/files.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/files/python_packages.hpp>
#include <gpuguard/detail/record/native_source.hpp>

#include "common/messages.hpp"
#include "common/processes.hpp"
#include "io/python_inputs.hpp"
#include "io/recording_reader.hpp"
#include "io/snapshot_reader.hpp"

namespace command {
namespace {

using namespace gpuguard::detail;

bool is_gone(int process) {
  return common::look_up_process(process).value_or(common::process_entry{'Z'}).state == 'Z';
}

std::string no_room_text(const std::string& directory, int code) {
  return cat("a recording was lost: ", write_failure_text("in " + directory_of(directory), code),
             code == EFBIG ? "; raise that limit" : "; set TMPDIR to a folder with room");
}

}  // namespace

void window_reporter::collect() {
  std::set<std::filesystem::path> paths;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(directory_, ignored))
    paths.insert(entry.path());
  // A window's last partial recording comes before its whole one, in time and in this order.
  for (const std::filesystem::path& path : paths) {
    if (!holds(dealt_with_, path.string())) common::telling_failure([&] { collect_file(path); });
  }
  if (files_.is_any_wanted()) note_lifetimes();
}

void window_reporter::note_lifetimes() {
  for (auto& [id, own] : processes_) {
    if (!own.has_ended) own.last_seen = clock::now();
    own.has_ended = own.has_ended || is_gone(id);
    files_.note_lifetime(id, own.last_seen - own.began);
  }
}

void window_reporter::collect_file(const std::filesystem::path& path) {
  const std::string suffix = path.extension();
  const std::vector<std::string> numbers = split(path.stem().string(), "-");
  const std::optional<int> id = numbers.size() == 2 ? parse_integer<int>(numbers[0]) : std::nullopt;
  if (!id || !is_any_of(suffix, {common::started_suffix, common::rank_suffix, common::failure_suffix,
                                 common::recording_suffix, common::partial_suffix, common::snapshot_suffix}))
    return;
  const int number = parse_integer<int>(numbers[1]).value_or(0);
  process& own = processes_[*id];
  if (suffix == common::partial_suffix) {
    own.partial = cat(directory_, "/", *id, ".latest");
    own.partial_came = clock::now();
    own.is_partial_in_files = false;
    // A rename over a file would have some file systems write it to the disk.
    std::remove(own.partial.c_str());
    std::rename(path.c_str(), own.partial.c_str());
    return;
  }
  dealt_with_.push_back(path);
  if (suffix == common::rank_suffix) {
    own.is_rank = true;
    files_.set_aside_earlier_results(number);
  } else if (suffix == common::failure_suffix) {
    has_reported_ = true;
    common::say_once(no_room_text(directory_, number));
  } else if (suffix == common::snapshot_suffix) {
    own.snapshot = io::load_snapshot(path);
  } else if (suffix == common::recording_suffix) {
    std::remove(std::exchange(own.partial, {}).c_str());
    own.has_reported_partial = false;
    take_recording(*id, path, true);
  }
}

void window_reporter::take_recording(int process_id, const std::string& path, bool is_reported) {
  gpuguard::recording run = io::load_recording(path);
  if (run.work.empty()) {
    if (!is_reported) return;
    // Without a problem it is a launcher, or a parent that only counted the GPUs.
    has_seen_empty_window_ = true;
    has_reported_ = has_reported_ || !run.problem.empty();
    if (!run.problem.empty()) common::say_once("not recording: " + run.problem);
    return;
  }
  name_native_sources(run);
  files_.take(process_id, run);
  note_lifetimes();
  if (!is_reported) return;
  processes_[process_id].has_convolutions =
      std::any_of(run.texts.begin(), run.texts.end(), is_convolution_kernel);
  if (window_.count(process_id) == 1) report_window();
  if (window_.empty()) first_arrival_ = clock::now();
  window_[process_id] = std::move(run);
}

void window_reporter::take_partial(int process_id, bool is_last) {
  process& own = processes_[process_id];
  own.is_partial_in_files = true;
  const bool is_reported = is_last && !std::exchange(own.has_reported_partial, true);
  common::telling_failure([&] { take_recording(process_id, own.partial, is_reported); });
  if (is_last) std::remove(std::exchange(own.partial, {}).c_str());
}

/// Whoever kills the job may kill this process with it, and then the files are all that is left.
void window_reporter::write_partials() {
  const clock::time_point began = clock::now();
  if (!files_.is_any_wanted() || began < next_partial_write_) return;
  bool has_news = false;
  for (const auto& [id, own] : processes_) {
    // The later a name is taken, the likelier it is that the job has shown that it wants it.
    if (own.partial.empty() || own.is_partial_in_files || began - own.began < std::chrono::milliseconds(1500))
      continue;
    has_news = true;
    take_partial(id, false);
  }
  if (!has_news) return;
  files_.write(false);
  next_partial_write_ =
      began + std::max<clock::duration>(std::chrono::milliseconds(500), 3 * (clock::now() - began));
}

bool window_reporter::awaits_other_ranks() const {
  constexpr std::chrono::seconds patience{10};
  return clock::now() - first_arrival_ < patience &&
         std::any_of(processes_.begin(), processes_.end(), [this](const auto& entry) {
           const auto& [id, own] = entry;
           return own.is_rank && window_.count(id) == 0 && (!own.partial.empty() || !is_gone(id));
         });
}

void window_reporter::report_window() {
  has_reported_ = true;
  std::vector<gpuguard::recording> runs;
  runs.reserve(window_.size());
  for (auto& entry : window_) runs.push_back(std::move(entry.second));
  window_.clear();
  print_explanation(gpuguard::explain(runs), stderr, options_.verbose);
  files_.write(true);
}

/// Only what shows from inside: the rest was judged before the start.
void window_reporter::judge_snapshots() {
  for (auto& entry : processes_) {
    std::optional<gpuguard::snapshot> host = std::exchange(entry.second.snapshot, std::nullopt);
    if (!host) continue;
    gpuguard::requirements needs = options_.needs;
    if (!entry.second.has_convolutions) needs.benchmark_mode = gpuguard::usage::unused;
    describe_loaded_wheels(*host);
    print_news(gpuguard::judge(*host, needs),
               {"cudnn", "benchmark_mode", "libraries", "cpu", "interconnect"});
  }
}

void window_reporter::release_processes() {
  for (const std::string& path : std::exchange(dealt_with_, {})) std::remove(path.c_str());
}

void window_reporter::print_news(gpuguard::report result, const std::set<std::string>& checks) {
  const auto is_no_news = [&](const gpuguard::finding& each) {
    return checks.count(each.check) == 0 || each.status > gpuguard::status::warn ||
           !findings_told_.insert(each.summary).second;
  };
  gpuguard::detail::stdx::erase_if(result.findings, is_no_news);
  if (!result.findings.empty()) print_report(result);
}

void window_reporter::judge_environment(const std::string& interpreter) noexcept try {
  gpuguard::requirements needs = options_.needs;
  needs.start_cuda = false;
  print_news(gpuguard::judge(io::take_snapshot_with_python({{interpreter}}, needs), needs),
             {"libraries", "cudnn"});
} catch (const std::exception&) {
  // Nobody asked for this verdict, so its absence is no news.
  return;
}

void window_reporter::report_news() noexcept {
  common::telling_failure([this] {
    collect();
    for (const auto& [id, own] : processes_) {
      // One in another namespace of process ids always seems gone, but keeps writing.
      constexpr std::chrono::milliseconds longest_pause{1500};
      if (!own.partial.empty() && clock::now() - own.partial_came > longest_pause && is_gone(id))
        take_partial(id, true);
    }
    if (!window_.empty() && !awaits_other_ranks()) {
      // A rank may have handed its recording over and ended since the look above.
      collect();
      report_window();
    }
    // The ranks that are awaited may never come.
    if (!window_.empty() && !dealt_with_.empty()) files_.write(false);
    if (window_.empty()) judge_snapshots();
  });
  release_processes();
  common::telling_failure([this] { write_partials(); });
}

void window_reporter::report_everything() noexcept {
  common::telling_failure([this] {
    collect();
    for (const auto& [id, own] : processes_) {
      if (!own.partial.empty()) take_partial(id, true);
    }
    // The job may have put a file of its own in the place of ours.
    window_.empty() ? files_.write(true) : report_window();
    judge_snapshots();
  });
  release_processes();
}

void window_reporter::report_end() noexcept {
  report_everything();
  common::telling_failure([this] {
    if (!has_reported_) common::say(why_nothing());
    files_.tell_what_is_missing();
    files_.take_results_out_of_jobs_files();
  });
}

std::string window_reporter::why_nothing() const {
  const std::string nothing = "there is nothing to explain: the command ";
  if (processes_.empty()) {
    // The disk may have had no room even to say so.
    const int failure = write_whole(directory_ + "/trial", O_CREAT, "");
    return failure != 0 ? no_room_text(directory_, failure)
                        : nothing + "never used CUDA, or ran it under another profiler";
  }
  if (has_seen_empty_window_)
    return nothing + "gave the GPU no work while it was recorded, or ran it under another profiler";
  return nothing + (options_.times.after.count() > 0
                        ? "ended before the recording began; try a smaller --after"
                        : "was ended before any GPU work had been handed over");
}

}  // namespace command
