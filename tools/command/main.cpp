#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "doctor_command.hpp"
#include "explain_command.hpp"
#include "input_error.hpp"
#include "run_command.hpp"
#include "say.hpp"

namespace {

using namespace std::chrono_literals;

/// 0 if the option was not given.
std::chrono::milliseconds duration_of(const CLI::App& run, const std::string& flag) {
  if (run.count(flag) == 0) return 0ms;
  const std::string text = run.get_option(flag)->results().back();
  const std::map<std::string, double> units{{"ms", 1},   {"", 1e3},     {"s", 1e3},   {"sec", 1e3},
                                            {"m", 60e3}, {"min", 60e3}, {"h", 3600e3}};
  char* rest = nullptr;
  const double number = std::strtod(text.c_str(), &rest);
  const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(rest)));
  constexpr double a_year = 365 * 24 * 3600e3;
  const bool is_time =
      rest != text.c_str() && unit != units.end() && number >= 0 && number * unit->second <= a_year;
  if (!is_time)
    throw doctor::input_error(flag + " " + text + " is not a time: write it as 500ms, 30s, 10m or 1h");
  if (number == 0 && flag != "--after") throw doctor::input_error(flag + " needs a time above 0");
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double, std::milli>(number * unit->second));
}

CLI::App& define_run(CLI::App& app, command::run_options& options) {
  CLI::App& run = *app.add_subcommand("run", "Check the host, run a command, and explain its steps");
  run.add_option("--after")
      ->description("Begin to record this long after CUDA has started")
      ->type_name("TIME");
  run.add_option("--for")
      ->description("Record this long, rather than until the steps are steady")
      ->type_name("TIME");
  run.add_option("--every")->description("Record again at this interval")->type_name("TIME");
  run.add_option("--json", options.json, "Write the explanation to FILE; %r is the rank, %p the process")
      ->type_name("FILE");
  run.add_option("--save", options.save, "Write the recording to FILE; %r and %p likewise")
      ->type_name("FILE");
  run.add_flag("--allow-jit", options.needs.allow_jit, "A long JIT compile only warns");
  run.add_flag("--dynamic-shapes", "Tensor shapes vary, so benchmark mode should be off");
  run.add_flag("-v,--verbose", options.verbose, "Spell out small findings, every scope and every rank");
  run.footer(
      "The command comes last: gpuguard run [OPTIONS] -- COMMAND...\nOnce it has started, the exit status is "
      "its own.");
  return run;
}

CLI::App& define_explain(CLI::App& app, command::explain_options& options) {
  CLI::App& explain =
      *app.add_subcommand("explain", "Explain saved recordings or PyTorch profiler traces; needs no GPU");
  explain.add_option("paths", options.paths, "One for each rank, plain or gzipped; - is standard input")
      ->type_name("FILE|DIR")
      ->required();
  explain.add_flag("--json", options.json, "Print the explanation as JSON");
  explain.add_flag("--strict", options.strict, "Warnings fail");
  explain.add_flag("-v,--verbose", options.verbose, "Spell out small findings, every scope and every rank");
  return explain;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view verb = argc > 1 ? argv[1] : "";
  if (verb == "doctor") return doctor::command("gpuguard doctor", argc - 1, argv + 1);

  CLI::App app("Finds out why a CUDA program is slow.", "gpuguard");
  command::run_options running;
  command::explain_options explaining;
  CLI::App& run = define_run(app, running);
  define_explain(app, explaining);
  app.add_subcommand("doctor", "Check this host's GPUs, and CUDA binaries against them");
  app.set_version_flag("--version", doctor::version());
  app.require_subcommand(1);
  app.footer("Exit status: 0 nothing failed, 1 a check failed, 2 bad usage or unreadable input.");

  // The parser never sees the command, whose words it would take for lists and options.
  int own_words = argc;
  for (int i = 2; verb == "run" && i < argc && own_words == argc; ++i) {
    const std::string word = argv[i];
    const CLI::Option* option = word[0] == '-' ? run.get_option_no_throw(word) : nullptr;
    if (word == "--" || word[0] != '-') own_words = i;
    if (option != nullptr && option->get_items_expected() > 0) ++i;
  }
  running.command.assign(
      argv + own_words + (own_words < argc && argv[own_words] == std::string_view("--") ? 1 : 0),
      argv + argc);
  try {
    app.parse(own_words, argv);
  } catch (const CLI::ParseError& failure) {
    return app.exit(failure) == 0 ? doctor::nothing_failed : doctor::bad_input;
  }

  if (!run) return command::explain_files(explaining);
  running.times = {duration_of(run, "--after"), duration_of(run, "--for"), duration_of(run, "--every")};
  running.needs.fixed_shapes = run.count("--dynamic-shapes") == 0;
  if (running.command.empty())
    throw doctor::input_error("name the command to run: gpuguard run -- python train.py");
  if (running.times.every > 0ms && running.times.every <= running.times.length)
    throw doctor::input_error("--every must be longer than --for");
  return command::run(running);
} catch (const std::exception& failure) {
  command::say(failure.what());
  return doctor::bad_input;
}
