#include "cli/doctor_command.hpp"

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include <gpuguard/files.hpp>

#include "cli/options.hpp"
#include "common/messages.hpp"
#include "common/output_file.hpp"
#include "io/python_inputs.hpp"
#include "io/snapshot_reader.hpp"
#include "report/prometheus.hpp"

namespace {

using common::input_error;
using doctor::check_failed;
using doctor::exit_status;
using doctor::nothing_failed;

struct arguments {
  std::vector<std::string> paths;
  std::vector<std::string> targets;
  std::optional<std::string> save;
  std::optional<std::string> replay;
  std::optional<std::string> prometheus;
  std::optional<std::string> min_free_memory;
  std::optional<std::string> timeout;
  double load_seconds = 0;
  std::vector<std::string> required;
  bool dynamic_shapes = false;
  bool json = false;
  bool verbose = false;
  gpuguard::requirements needs;
};

void define_options(CLI::App& app, arguments& given) {
  // A repeatable option takes one value each time, so that it cannot swallow the paths after it.
  const auto repeatable = [&app](const char* name, auto& values, const char* help) {
    return app.add_option(name, values, help)->allow_extra_args(false);
  };
  auto* paths =
      app.add_option("paths", given.paths,
                     "Programs, libraries, wheels, directories or a Python interpreter; no library is loaded")
          ->type_name("FILE|DIR");
  auto* target =
      repeatable("--target", given.targets,
                 "Judge the paths against these GPUs alone (9.0, sm_90, '8.0;9.0' or H100); needs no GPU")
          ->type_name("CC")
          ->delimiter(',');
  auto* save = app.add_option("--save", given.save, "Write the snapshot to FILE; - is standard output")
                   ->type_name("FILE");
  auto* load = app.add_option("--load", given.load_seconds,
                              "Keep the GPUs busy this long, to show heat and a slow link")
                   ->type_name("SECONDS")
                   ->excludes(target);
  app.add_option("--prometheus", given.prometheus,
                 "Also write metrics to FILE, for node_exporter's textfile collector")
      ->type_name("FILE");
  app.add_option("--replay", given.replay, "Judge a saved snapshot instead of this host; - is standard input")
      ->type_name("FILE")
      ->excludes(paths, target, save, load);
  repeatable("--require", given.required, "Fail without it")
      ->delimiter(',')
      ->check(CLI::IsMember({"cudnn", "benchmark_mode"}));
  app.add_flag("--dynamic-shapes", given.dynamic_shapes,
               "Tensor shapes vary, so benchmark mode should be off");
  app.add_flag("--allow-jit", given.needs.allow_jit, "A long JIT compile only warns");
  repeatable("--ignore", given.needs.ignore_modules,
             "Leave out files whose path holds TEXT, or whose name matches it as a pattern");
  app.add_option("--min-gpus", given.needs.min_gpus, "Fail with fewer GPUs")->check(CLI::NonNegativeNumber);
  app.add_option("--min-free-memory", given.min_free_memory,
                 "Fail with less free memory on a GPU, such as 40GiB")
      ->type_name("SIZE");
  app.add_option("--timeout", given.timeout,
                 "Give up a call into the driver after this long, 55s unless set; 0 never does")
      ->type_name("TIME");
  app.add_flag("--strict", given.needs.strict, "Warnings and unknowns fail too");
  app.add_flag("--json", given.json, "Print the report as JSON");
  app.add_flag("-v,--verbose", given.verbose, "Spell out passed and skipped checks too");
  app.set_version_flag("--version", doctor::version());
  app.footer(
      "Exit status: 0 nothing failed, 1 a check failed, 2 bad usage, unreadable input or nothing to judge.");
}

std::vector<gpuguard::compute_capability> targets_of(const arguments& given) {
  std::vector<gpuguard::compute_capability> targets = doctor::target_option(given.targets);
  if (!targets.empty() && given.paths.empty())
    throw input_error("--target needs a file or directory to judge");
  return targets;
}

gpuguard::snapshot examine(const arguments& given) {
  common::progress_line shown;
  std::size_t files_read = 0;
  const auto show_file = [&](const std::string& path) {
    ++files_read;
    if (shown.is_due())
      shown.show("scanning: " + std::to_string(files_read) + " files, now " +
                 path.substr(path.rfind('/') + 1, 36));
  };

  gpuguard::requirements needs = given.needs;
  needs.all_devices = true;
  needs.load.duration =
      std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(given.load_seconds));
  needs.load.progress = [&](std::chrono::milliseconds elapsed) {
    if (shown.is_due())
      shown.show("under load: " + std::to_string(elapsed.count() / 1000) + " of " +
                 std::to_string(std::lround(given.load_seconds)) + " s");
  };
  return io::take_snapshot_with_python({given.paths, targets_of(given), show_file}, needs);
}

bool takes_standard_output(const std::optional<std::string>& path) {
  return path && common::is_standard_output(common::output_option(*path));
}

/// One that fails costs the user none of the others.
void write_outputs(const arguments& given, const gpuguard::snapshot& host, const gpuguard::report& result) {
  std::string failures;
  const auto attempt = [&failures](const auto& write) {
    try {
      write();
    } catch (const std::exception& failure) {
      failures += (failures.empty() ? "" : "; ") + std::string(failure.what());
    }
  };
  attempt([&] {
    std::FILE* stream =
        takes_standard_output(given.save) || takes_standard_output(given.prometheus) ? stderr : stdout;
    if (given.json) {
      std::fputs(to_json(result).c_str(), stream);
    } else {
      print_report(result, stream, given.verbose);
    }
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw input_error("cannot write the report to standard output");
  });
  if (given.prometheus)
    attempt([&] { reporting::save_metrics(host, result, common::output_option(*given.prometheus)); });
  if (given.save) {
    attempt([&] {
      save_snapshot(host, common::output_option(*given.save));
      io::require_replayable(host);
    });
  }
  if (!failures.empty()) throw input_error(failures);
}

exit_status run(arguments given) {
  for (const std::string& part : given.required) {
    (part == "cudnn" ? given.needs.cudnn : given.needs.benchmark_mode) = gpuguard::usage::required;
  }
  given.needs.fixed_shapes = !given.dynamic_shapes;
  if (given.min_free_memory)
    given.needs.min_free_memory_bytes = doctor::size_option("--min-free-memory", *given.min_free_memory);
  if (given.timeout) given.needs.probe_timeout = doctor::time_option("--timeout", *given.timeout);
  if (given.save) io::require_replaceable(common::output_option(*given.save));
  if (given.prometheus) reporting::require_own_metrics(common::output_option(*given.prometheus));
  if (given.prometheus && given.prometheus == given.save)
    throw input_error("--save and --prometheus name the same file");
  if (std::isnan(given.load_seconds) || given.load_seconds < 0 || given.load_seconds > 3600) {
    throw input_error("--load takes from 0 to 3600 seconds");
  }

  const gpuguard::snapshot host = given.replay ? io::load_snapshot(*given.replay) : examine(given);
  const gpuguard::report result = gpuguard::judge(host, given.needs);
  const bool read_nothing = !given.paths.empty() && host.files_read == 0U;
  // A ruined file's finding says why.
  if (!read_nothing || !host.modules->empty()) write_outputs(given, host, result);
  if (read_nothing)
    throw input_error("there is nothing to judge: no program, library or wheel could be read in " +
                      given.paths.front() + (given.paths.size() > 1 ? " or the other paths" : ""));
  return result.ok() ? nothing_failed : check_failed;
}

}  // namespace

void doctor::end_when_out_of_memory() {
  std::set_new_handler([] {
    std::fflush(stdout);
    std::fputs("gpuguard: there is not enough memory for this input; raise `ulimit -v`, or the job's limit\n",
               stderr);
    std::_Exit(bad_input);
  });
}

int doctor::command(const char* name, int argc, char** argv) try {
  end_when_out_of_memory();
  CLI::App app("Checks this host's GPUs, and CUDA binaries against them.", name);
  arguments given;
  define_options(app, given);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& failure) {
    return app.exit(failure) == 0 ? nothing_failed : bad_input;
  }
  return run(std::move(given));
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s: %s\n", name, gpuguard::detail::printable(failure.what()).c_str());
  return bad_input;
}
