#include "io/recording_reader.hpp"

#include <algorithm>
#include <filesystem>
#include <istream>
#include <map>
#include <set>

#include "io/json_events.hpp"

namespace io {
namespace {

/// The rules add times up, so they must be far from overflowing.
void require_plausible_times(gpuguard::recording& run) {
  using std::chrono::nanoseconds;
  constexpr nanoseconds longest = std::chrono::hours(24 * 365);
  nanoseconds first = nanoseconds::max();
  nanoseconds last = nanoseconds::min();
  nanoseconds sum{0};
  const auto check = [&](const auto& records) {
    for (const auto& each : records) {
      first = std::min(first, each.time.start);
      last = std::max(last, each.time.end);
      sum += each.time.length();
      if (sum > longest || last - longest > first)
        throw common::input_error("its times are damaged: they come to more than a year");
    }
  };
  check(run.work);
  check(run.calls);
  check(run.ranges);
  check(run.samples);
}

gpuguard::recording parse_recording(const std::string& path) {
  input_file input(path);
  std::istream stream(&input);
  json_events events(input);
  nlohmann::json::sax_parse(stream, &events);
  const bool is_stored = stored_recording::is_in(events.header);
  if (!is_stored && !events.is_trace)
    throw foreign_file("it is neither a gpuguard recording nor a PyTorch profiler trace");
  gpuguard::recording run =
      is_stored ? events.stored.finish(events.header) : events.trace.finish(events.header);
  require_plausible_times(run);
  return run;
}

bool has_failure(const gpuguard::recording& run) {
  return std::any_of(run.memory.gpus.begin(), run.memory.gpus.end(),
                     [](const auto& gpu) { return gpu.failure.has_value(); });
}

/// They come in the order of their names. Hidden files and directories are editors' and archivers'.
std::vector<std::string> files_under(const std::string& directory) {
  namespace fs = std::filesystem;
  std::vector<std::string> paths;
  for (fs::recursive_directory_iterator entry(directory, fs::directory_options::skip_permission_denied), end;
       entry != end; ++entry) {
    if (entry->path().filename().string().front() == '.') {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      paths.push_back(entry->path());
    }
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

void load_directory(const std::string& directory, std::vector<gpuguard::recording>& runs) {
  const std::size_t before = runs.size();
  std::map<int, std::string> file_of_rank;
  std::set<std::filesystem::path> extensions_read{".json", ".gz"};
  std::map<std::filesystem::path, std::string> cut_off;
  for (const std::string& path : files_under(directory)) {
    try {
      runs.push_back(load_recording(path));
    } catch (const cut_off_file& failure) {
      cut_off.emplace(path, failure.what());
      continue;
    } catch (const foreign_file&) {
      continue;
    }
    extensions_read.insert(std::filesystem::path(path).extension());
    if (const std::optional<int> rank = runs.back().rank; rank && !file_of_rank.emplace(*rank, path).second)
      throw common::input_error(file_of_rank[*rank] + " and " + path + " are both of rank " +
                                std::to_string(*rank) + ": keep one run in the directory, or name its files");
  }
  // Passing over it would leave a rank unjudged.
  for (const auto& [path, problem] : cut_off) {
    if (extensions_read.count(path.extension()) == 1) throw common::input_error(problem);
  }
  if (runs.size() == before)
    throw common::input_error(directory + " holds no gpuguard recording or PyTorch profiler trace");
}

}  // namespace

gpuguard::recording load_part(const std::string& path) { return parse_recording(path); }

gpuguard::recording load_recording(const std::string& path) {
  try {
    gpuguard::recording run = parse_recording(path);
    require_known_ids(run);
    return run;
  } catch (const cut_off_file& failure) {
    throw cut_off_file("cannot read " + path + ": " + failure.what());
  } catch (const foreign_file& failure) {
    throw foreign_file("cannot read " + path + ": " + failure.what());
  } catch (const common::input_error& failure) {
    throw common::input_error("cannot read " + path + ": " + failure.what());
  }
}

std::vector<gpuguard::recording> load_ranks(const std::vector<std::string>& paths) {
  std::vector<gpuguard::recording> runs;
  for (const std::string& path : paths) {
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
      load_directory(path, runs);
    } else {
      runs.push_back(load_recording(path));
    }
  }
  if (std::all_of(runs.begin(), runs.end(),
                  [](const gpuguard::recording& run) { return run.work.empty() && !has_failure(run); })) {
    const std::string& problem = runs.front().problem;
    throw common::input_error(
        paths.front() + " has no GPU activity: " +
        (problem.empty() ? "record some with torch.profiler.profile(activities=[ProfilerActivity.CPU, "
                           "ProfilerActivity.CUDA]), or with `gpuguard run`"
                         : problem));
  }
  return runs;
}

}  // namespace io
