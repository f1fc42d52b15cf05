#include "cli/result_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <set>
#include <tuple>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/run_rules.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>

#include "cli/process_memory.hpp"
#include "common/messages.hpp"
#include "common/output_file.hpp"
#include "report/page.hpp"
#include "report/source_text.hpp"

namespace command {
namespace {

using namespace gpuguard::detail;

/// Those that exist.
std::vector<std::string> names_of_any_rank(const std::string& pattern) {
  std::string escaped;
  for (const char c : pattern)
    escaped += contains("*?[\\", std::string_view(&c, 1)) ? std::string{'\\', c} : std::string{c};
  std::vector<std::string> names;
  constexpr int most_digits = 6;
  std::string digits;
  for (int i = 0; i < most_digits; ++i) add_matches(replace_all(escaped, "%r", digits += "[0-9]"), names);
  return names;
}

std::optional<std::string> stamp_of(const std::string& path) {
  struct stat file {};
  if (::stat(path.c_str(), &file) != 0) return std::nullopt;
  return cat(file.st_ino, " ", file.st_size, " ", file.st_mtim.tv_sec, " ", file.st_mtim.tv_nsec);
}

bool is_empty_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_empty(path, ignored);
}

/// `gpuguard explain` and `compare` pass over hidden files.
std::string hidden_name(const std::string& path) {
  return cat(directory_of(path), "/.", file_name(path), ".previous");
}

/// How much of a training loop the process has shown.
std::chrono::nanoseconds time_in_steps(const gpuguard::explanation& why) {
  return static_cast<std::int64_t>(why.steps) * why.budget.total();
}

}  // namespace

std::string name_for(const std::string& pattern, int process, int rank) {
  return replace_all(replace_all(pattern, "%r", cat(rank)), "%p", cat(process));
}

result_files::result_files(const run_options& options)
    : json_{"--json", options.json, {"\"format\":", "\"ok\":", "\"gpu_name\":", "\"step_ns\":"}},
      save_{"--save", options.save, recording_marks()},
      html_{"--html", options.html, {reporting::page_mark}},
      wants_source_(options.source) {
  common::require_usable({json_, save_, html_});
}

bool result_files::is_any_wanted() const {
  return !json_.path.empty() || !save_.path.empty() || !html_.path.empty();
}

bool result_files::writes_to(int descriptor) const {
  return stdx::any_of(std::vector{json_.path, save_.path, html_.path},
                      [descriptor](const std::string& path) { return common::is_open_as(descriptor, path); });
}

void result_files::set_aside_earlier_results(std::optional<int> rank) {
  for (const common::output_file* option : {&json_, &save_, &html_}) {
    // Files that are named by process are meant to pile up.
    if (option->path.empty() || contains(option->path, "%p")) continue;
    for (const std::string& name :
         rank ? std::vector{name_for(option->path, 0, *rank)} : names_of_any_rank(option->path))
      set_aside(*option, name);
  }
}

void result_files::set_aside(const common::output_file& option, const std::string& name) {
  const std::string path = real_path(name);
  if (!stamp_of(name) || is_written_in_place(name) || holds_other_data(name, option.marks) ||
      ours_.count(path) == 1)
    return;
  // A link leads nowhere once its file has gone.
  if (std::error_code ignored; std::filesystem::is_symlink(name, ignored))
    written_[{option.flag, name}].path = path;
  // An empty one, as from mktemp, misleads nobody.
  if (is_empty_file(path)) {
    ours_[path] = stamp_of(path);
    return;
  }
  const std::string hidden = first_free_name(
      hidden_name(path), [&option](const std::string& each) { return holds_other_data(each, option.marks); });
  if (std::rename(path.c_str(), hidden.c_str()) == 0) set_aside_[name] = hidden;
}

void result_files::tell_what_is_missing() const {
  for (const auto& [name, hidden] : set_aside_) {
    // Another host may have written it.
    if (!stamp_of(name))
      common::say(cat("this run has not written ", name, "; the earlier run's is now ", hidden));
  }
  if (const std::size_t count = results_.size() - main_results().size();
      count > 0 && !save_.path.empty() && !contains(save_.path, "%p"))
    common::say(cat("not saved: the short recording of ", count,
                    " more of the job's processes; put %p in the name for --save to keep each"));
}

void result_files::take_results_out_of_jobs_files() const {
  for (const auto& [path, written] : contents_) {
    const auto& [length, hash] = written;
    std::string whole;
    std::error_code ignored;
    if (std::filesystem::file_size(path, ignored) == length ||
        read_whole(path, length + (std::size_t{1} << 30U), whole) != 0)
      continue;
    const std::string_view all = whole;
    // The file is changed in place, as a child of the job may still have it open.
    if (all.size() > length && std::hash<std::string_view>()(all.substr(0, length)) == hash &&
        write_whole(path, 0, all.substr(length)) == 0)
      std::filesystem::resize_file(path, all.size() - length, ignored);
  }
}

void result_files::take(int process, gpuguard::recording run) {
  if (!is_any_wanted()) return;
  result& own = results_[process];
  run.whole_run = own.run.whole_run;
  gpuguard::explanation why = gpuguard::explain(run);
  if (wants_source_) reporting::add_source_text(why);
  // Under --every, the job's end may leave only a scrap of its last window.
  if (2 * time_in_steps(why) < time_in_steps(own.why) && why.steps < 10) return;
  own = {std::move(run), std::move(why), process, ++versions_, own.lifetime};
  own.window = own.version;
  // A sweep may run thousands of processes. The files of those that are forgotten stay as they are.
  constexpr std::size_t most_results = 64;
  if (results_.size() <= most_results) return;
  const auto order = [](const result& each) { return std::pair(time_in_steps(each.why), each.version); };
  const auto least = std::min_element(results_.begin(), results_.end(), [&](const auto& a, const auto& b) {
    return order(a.second) < order(b.second);
  });
  for (auto& entry : written_) {
    if (entry.second.version == least->second.version) entry.second.stamp.reset();
  }
  results_.erase(least);
}

void result_files::take_memory(int process, const gpuguard::recording& alone, bool has_died) {
  const auto own = results_.find(process);
  if (own == results_.end() && !has_died) return;
  if (own == results_.end()) {
    take(process, alone);
  } else {
    gpuguard::recording run = own->second.run;
    add_memory(run, alone);
    const std::uint64_t window = own->second.window;
    take(process, std::move(run));
    results_[process].window = window;
    if (has_died && !piped_.empty())
      common::say_once(
          "what was sent to a pipe is from before this failure; give a file's name to get that too");
  }
}

void result_files::take_account(int process, gpuguard::recorded_run account) {
  const auto found = results_.find(process);
  if (found == results_.end()) return;
  result& own = found->second;
  own.run.whole_run = std::move(account);
  explain_run(own.run.whole_run, own.run.framework, own.why);
  own.version = ++versions_;
}

void result_files::note_lifetime(int process, std::chrono::nanoseconds time) {
  if (const auto own = results_.find(process); own != results_.end()) own->second.lifetime = time;
}

/// Leaves out helpers, such as a process that prepares the data: they show less than half as much of a loop
/// as the trainer whose rank they share. The lowest rank comes first, and within it the process that has run
/// longest: a window shows only a few seconds of any loop.
std::vector<const result_files::result*> result_files::main_results() const {
  std::vector<const result*> all;
  all.reserve(results_.size());
  for (const auto& entry : results_) all.push_back(&entry.second);
  gpuguard::detail::stdx::stable_sort(all, [](const result* a, const result* b) {
    return std::tuple(a->run.rank, b->lifetime, time_in_steps(b->why)) <
           std::tuple(b->run.rank, a->lifetime, time_in_steps(a->why));
  });
  stdx::erase_if(all, [this](const result* each) {
    return each->why.ok() && stdx::any_of(results_, [each](const auto& entry) {
             const result& other = entry.second;
             return (!each->run.rank || each->run.rank == other.run.rank) &&
                    time_in_steps(other.why) > 2 * time_in_steps(each->why);
           });
  });
  return all;
}

void result_files::write(bool is_complete) {
  if (results_.empty()) return;
  for (auto& entry : written_) entry.second.is_current = false;
  const std::vector<const result*> main = main_results();
  std::vector<gpuguard::recording> runs;
  const auto why_of_job = [&] {
    if (main.size() == 1) return main.front()->why;
    for (std::size_t i = runs.size(); i < main.size(); ++i) runs.push_back(main[i]->run);
    gpuguard::explanation all = gpuguard::explain(runs);
    if (wants_source_) reporting::add_source_text(all);
    return all;
  };
  const auto page_of_job = [&] {
    const gpuguard::explanation why = why_of_job();
    return to_html(main.size() == 1 ? reporting::analyse(main.front()->run, why)
                                    : reporting::analyse(runs, why));
  };
  // It changes with any of them, and with their order.
  edition version;
  for (const result* each : main)
    version = {version.first * 1'000'003 + each->version, version.second * 1'000'003 + each->window};

  write_for_each(
      save_, main, [](const result& each) { return to_json(each.run); }, is_complete);
  if (common::is_one_for_each(json_.path)) {
    write_for_each(
        json_, main, [](const result& each) { return to_json(each.why); }, is_complete);
  } else {
    write_file(
        json_, json_.path, version, [&] { return to_json(why_of_job()); }, is_complete);
  }
  if (common::is_one_for_each(html_.path)) {
    write_for_each(
        html_, main, [](const result& each) { return to_html(reporting::analyse(each.run, each.why)); },
        is_complete);
  } else {
    write_file(html_, html_.path, version, page_of_job, is_complete);
  }

  // A process has turned out to be a helper, or to have another rank.
  for (auto each = written_.begin(); each != written_.end();) {
    const written_file& file = each->second;
    const bool is_outdated = !file.is_current && file.version > 0;
    if (is_outdated && file.stamp && stamp_of(file.path) == file.stamp) ::unlink(file.path.c_str());
    each = is_outdated ? written_.erase(each) : std::next(each);
  }
}

void result_files::write_for_each(const common::output_file& option, const std::vector<const result*>& main,
                                  const std::function<std::string(const result&)>& text_of,
                                  bool is_complete) {
  if (option.path.empty()) return;
  std::vector<const result*> results = main;
  for (const auto& entry : results_) {
    if (contains(option.path, "%p") && !holds(main, &entry.second)) results.push_back(&entry.second);
  }
  std::set<std::string> names;
  for (const result* each : results) {
    std::string name = name_for(option.path, each->process, each->run.rank.value_or(0));
    if (!names.insert(name).second && !is_written_in_place(name)) {
      name += cat(".", each->process);
      if (is_complete)
        common::say_once(cat("several processes were recorded, so one is saved as ", name,
                             "; put %r or %p in the name for ", option.flag));
    }
    write_file(
        option, name, {each->version, each->window}, [&] { return text_of(*each); }, is_complete);
  }
}

/// The job may have made or changed the file since the last look. An empty one may be open for writing.
bool result_files::is_taken(const common::output_file& option, const std::string& path) const {
  const file_stamp stamp = stamp_of(path);
  if (!stamp) return false;
  const auto ours = ours_.find(real_path(path));
  if (ours != ours_.end() && ours->second != stamp) return true;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return true;
  return is_empty_file(path) ? ours == ours_.end() : holds_other_data(path, option.marks);
}

void result_files::write_file(const common::output_file& option, const std::string& name, edition of,
                              const std::function<std::string()>& make_text, bool is_complete) {
  const auto [version, window] = of;
  if (name.empty()) return;
  written_file& file = written_[{option.flag, name}];
  file.is_current = true;
  try {
    if (is_written_in_place(name)) {
      if (is_complete && piped_.emplace(option.flag, window).second) {
        file.version = version;
        common::save(name, make_text());
      }
      return;
    }
    // One that the job has moved away is not missed.
    if (file.version == version && !is_taken(option, file.path)) return;
    const std::string wanted = file.path.empty() ? name : file.path;
    const std::string path =
        is_taken(option, wanted)
            ? first_free_name(name, [&](const std::string& each) { return is_taken(option, each); })
            : wanted;
    const std::string text = make_text();
    common::save(path, text);
    contents_[path] = {text.size(), std::hash<std::string_view>()(text)};
    if (path != wanted) common::say_once(spared_file_text(name, path));
    file = {path, stamp_of(path), version, true};
    ours_[real_path(path)] = file.stamp;
    const auto earlier = set_aside_.find(name);
    const std::string hidden = earlier != set_aside_.end() ? earlier->second : hidden_name(real_path(path));
    if (!holds_other_data(hidden, option.marks)) ::unlink(hidden.c_str());
  } catch (const std::exception& failure) {
    if (is_complete) common::say_once(failure.what());
  }
}

}  // namespace command
