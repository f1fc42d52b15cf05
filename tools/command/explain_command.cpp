#include "explain_command.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include <gpuguard/explain/explain.hpp>
#include <gpuguard/explain/explanation_formats.hpp>

#include "recording_reader.hpp"

namespace command {
namespace {

/// In the order of their names. Hidden files and directories are editors' and archivers'.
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
  for (const std::string& path : files_under(directory)) {
    try {
      runs.push_back(load_recording(path));
    } catch (const foreign_file&) {
      continue;
    }
  }
  if (runs.size() == before)
    throw doctor::input_error(directory + " holds no gpuguard recording or PyTorch profiler trace");
}

void make_strict(gpuguard::explanation& why) {
  for (gpuguard::step_finding& each : why.findings) {
    if (each.status < gpuguard::status::pass) each.status = gpuguard::status::fail;
  }
  for (gpuguard::explanation& other : why.others) make_strict(other);
}

}  // namespace

doctor::exit_status explain_files(const explain_options& options) {
  std::vector<gpuguard::recording> runs;
  for (const std::string& path : options.paths) {
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
      load_directory(path, runs);
    } else {
      runs.push_back(load_recording(path));
    }
  }
  if (std::all_of(runs.begin(), runs.end(),
                  [](const gpuguard::recording& run) { return run.work.empty(); })) {
    const std::string& problem = runs.front().problem;
    throw doctor::input_error(
        options.paths.front() + " has no GPU activity: " +
        (problem.empty() ? "record some with torch.profiler.profile(activities=[ProfilerActivity.CPU, "
                           "ProfilerActivity.CUDA]), or with `gpuguard run`"
                         : problem));
  }

  gpuguard::explanation why = gpuguard::explain(runs);
  if (options.strict) make_strict(why);
  if (options.json) {
    std::fputs(to_json(why).c_str(), stdout);
  } else {
    print_explanation(why, stdout, options.verbose);
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw doctor::input_error("cannot write the explanation to standard output");
  return why.ok() ? doctor::nothing_failed : doctor::check_failed;
}

}  // namespace command
