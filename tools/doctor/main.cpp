#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include <gpuguard/core/version.hpp>
#include <gpuguard/detail/host/gpu_probe.hpp>
#include <gpuguard/detail/preflight/load.hpp>
#include <gpuguard/host/snapshot_json.hpp>
#include <gpuguard/preflight/judge.hpp>
#include <gpuguard/preflight/report_json.hpp>
#include <gpuguard/preflight/report_text.hpp>

#include "binaries.hpp"
#include "cudnn_for_files.hpp"
#include "progress.hpp"
#include "prometheus.hpp"
#include "snapshot_reader.hpp"

namespace {

namespace detail = gpuguard::detail;
using doctor::input_error;

enum exit_status { nothing_failed = 0, check_failed = 1, bad_input = 2 };

struct arguments {
  std::vector<std::string> paths;
  std::vector<std::string> targets;
  std::optional<std::string> save;
  std::optional<std::string> replay;
  std::optional<std::string> prometheus;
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
  auto* paths = app.add_option("paths", given.paths,
                               "Programs, libraries or directories to judge; they are read, never loaded")
                    ->type_name("FILE|DIR");
  auto* target =
      repeatable("--target", given.targets,
                 "Judge the paths against this compute capability alone (9.0, 90 or sm_90); needs no GPU")
          ->type_name("CC")
          ->delimiter(',');
  auto* save = app.add_option("--save", given.save, "Write the snapshot to FILE")->type_name("FILE");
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
  app.add_option("--min-free-memory", given.needs.min_free_memory_bytes,
                 "Fail with less free memory on a GPU, such as 40GiB")
      ->transform(CLI::AsSizeValue(true));
  app.add_flag("--strict", given.needs.strict, "Warnings and unknowns fail too");
  app.add_flag("--json", given.json, "Print the report as JSON");
  app.add_flag("-v,--verbose", given.verbose, "Spell out passed and skipped checks too");
  app.set_version_flag("--version", detail::cat(GPUGUARD_VERSION_MAJOR, ".", GPUGUARD_VERSION_MINOR, ".",
                                                GPUGUARD_VERSION_PATCH));
  app.footer("Exit status: 0 nothing failed, 1 a check failed, 2 bad usage or unreadable input.");
}

gpuguard::snapshot imagined_host(const arguments& given) {
  gpuguard::snapshot host;
  host.files_only = true;
  // It says which of cuDNN's files are needed, on any machine.
  if (const char* edition = std::getenv("CUDNN_LIB_CONFIG")) {
    host.environment.emplace()["CUDNN_LIB_CONFIG"] = edition;
  }
  for (const std::string& target : given.targets) {
    gpuguard::device_snapshot& gpu = host.devices.emplace_back();
    gpu.capability = gpuguard::parse_compute_capability(target);
    if (!gpu.capability) {
      throw input_error(
          detail::cat("--target ", target, " is not a compute capability: write it as 9.0, 90 or sm_90"));
    }
    gpu.name = "target " + to_string(*gpu.capability);
  }
  if (given.paths.empty()) throw input_error("--target needs a file or directory to judge");
  return host;
}

void run_load_test(double seconds, gpuguard::snapshot& host) {
  doctor::progress shown;
  gpuguard::load_test test;
  test.duration = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
  test.progress = [&](std::chrono::milliseconds elapsed) {
    if (shown.is_due())
      shown.show(
          detail::cat("under load: ", elapsed.count() / 1000, " of ", detail::fixed(seconds, 0), " s"));
  };
  detail::apply_load(test, host);
}

gpuguard::snapshot examine(const arguments& given) {
  gpuguard::snapshot host = given.targets.empty() ? detail::begin_snapshot() : imagined_host(given);
  const std::vector<doctor::binary> files = doctor::read_binaries(given.paths);
  host.modules.emplace();
  for (const doctor::binary& file : files) {
    const gpuguard::module_snapshot& module = file.module;
    if (!module.containers.empty() || !module.error.empty() || module.runtime_version) {
      host.modules->push_back(module);
    }
  }

  host.other_cudnn =
      doctor::cudnn_for_files(files, !host.files_only || given.needs.cudnn == gpuguard::usage::required);
  if (!host.other_cudnn.empty()) {
    host.cudnn = host.other_cudnn.front();
    host.other_cudnn.erase(host.other_cudnn.begin());
  }
  host.benchmark_mode.observable = false;
  if (!host.files_only) detail::probe_gpus({{}, true}, host);
  run_load_test(given.load_seconds, host);
  return host;
}

exit_status run(arguments given) {
  if (detail::holds(given.required, "cudnn")) given.needs.cudnn = gpuguard::usage::required;
  if (detail::holds(given.required, "benchmark_mode")) given.needs.benchmark_mode = gpuguard::usage::required;
  given.needs.fixed_shapes = !given.dynamic_shapes;
  if (given.save) doctor::require_replaceable(*given.save);
  if (given.prometheus) doctor::require_own_metrics(*given.prometheus);
  if (given.prometheus && given.prometheus == given.save)
    throw input_error("--save and --prometheus name the same file");
  if (std::isnan(given.load_seconds) || given.load_seconds < 0 ||
      std::chrono::duration<double>(given.load_seconds) > detail::longest_load) {
    throw input_error("--load takes from 0 to 3600 seconds");
  }

  const gpuguard::snapshot host = given.replay ? doctor::load_snapshot(*given.replay) : examine(given);
  const gpuguard::report result = gpuguard::judge(host, given.needs);
  if (given.json) {
    std::fputs(to_json(result).c_str(), stdout);
  } else {
    print_report(result, stdout, given.verbose);
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw input_error("cannot write the report to standard output");
  }
  if (given.save) save_snapshot(host, *given.save);
  if (given.prometheus)
    detail::save_file(*given.prometheus,
                      doctor::prometheus_text(host, result, std::chrono::system_clock::now()));
  return result.ok() ? nothing_failed : check_failed;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Checks this host's GPUs, and CUDA binaries against them.", "gpuguard-doctor");
  arguments given;
  define_options(app, given);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& failure) {
    return app.exit(failure) == 0 ? nothing_failed : bad_input;
  }
  return run(std::move(given));
} catch (const std::exception& failure) {
  std::fprintf(stderr, "gpuguard-doctor: %s\n", detail::printable(failure.what()).c_str());
  return bad_input;
}
