#include <thread>

#include <gpuguard/gpuguard.hpp>

#include "doctor/doctor.hpp"
#include "released/lists.hpp"
#include "support/text.hpp"

using namespace std::chrono_literals;
using namespace support;
using nlohmann::json;

namespace {

const char* const healthy = FIXTURES "/snapshots/format-1-healthy-h200.json";
const char* const every_key = FIXTURES "/snapshots/format-1-every-key.json";

list_entry released(const std::string& name) { return read_list("outputs.txt").at(name); }

void check_none(const std::string& lost) { CHECK_MESSAGE(lost.empty(), "lost: ", lost); }

/// Those that are absent, or have another type.
std::string lost_keys(const std::string& name, const json& document) {
  std::string lost;
  for (const auto& [type, listed] : released(name)) {
    std::string place;
    for (const std::string& word : listed) {
      if (word[0] == '/') {
        place = word;
        continue;
      }
      const json::json_pointer key(place + word);
      if (!document.contains(key) || document.at(key).type_name() != type) lost += key.to_string() + " ";
    }
  }
  return lost;
}

std::string lost_words(const std::vector<std::string>& listed, const std::string& text, const char* before,
                       const char* after) {
  std::string lost;
  for (const std::string& word : listed) {
    if (text != mentions(before + word + after)) lost += word + " ";
  }
  return lost;
}

/// Of one host scope, while a watch reads the sensors.
json trace_of_a_scope() {
  gpuguard::set_timing_enabled(true);
  gpuguard::set_tracing(true);
  {
    GPUGUARD_HOST_TIMER("scope");
    const gpuguard::watch watch({{}, true, 10ms});
    for (int tries = 0; tries < 3000; ++tries) {
      const auto gpus = watch.time_throttled();
      if (!gpus.empty() && gpus[0].watched > 0ms) break;
      std::this_thread::sleep_for(10ms);
    }
  }
  const scratch_directory scratch;
  save_timings(scratch / "trace.json", gpuguard::timing_format::trace);
  return parse_json(read_file(scratch / "trace.json"));
}

}  // namespace

TEST_SUITE_BEGIN("outputs");

TEST_CASE("reports keep their keys and columns") {
  const gpuguard::report job{"host", 0, {{"GPU 0", "GPU-0"}}, {{"driver"}}, gpuguard::job_size{2, 1}};
  check_none(lost_keys("report", parse_json(to_json(job))));
  check_none(lost_keys("job_report", parse_json(to_json(job))));

  const gpuguard::scope_timing scope{"step", gpuguard::timer_kind::sync,
                                     0,      1,
                                     1,      1,
                                     1,      1,
                                     1,      1ms,
                                     1ms,    1ms,
                                     1ms,    1ms,
                                     1ms,    1ms,
                                     1ms,    1ms,
                                     1ms,    1.0,
                                     1.0,    {gpuguard::scope_timing()}};
  const gpuguard::timing_report timed{{scope}, {}, {{0, 1ms, 2ms}}};
  check_none(lost_keys("timing_report", parse_json(to_json(timed))));
  std::string heading;
  const list_entry csv = released("timing_columns");
  for (const std::string& column : csv.at("columns")) heading += column + ",";
  const std::string table = to_csv(timed);
  CHECK((table.substr(0, table.find('\n')) + ",").substr(0, heading.size()) == heading);

  check_none(
      lost_keys("tuning_report", parse_json(to_json(gpuguard::tuning_report{{gpuguard::tuned_problem()}}))));
  gpuguard::rank_timings ranks;
  ranks.scopes.emplace_back().path = {"step"};
  check_none(lost_keys("rank_timings", parse_json(to_json(ranks))));
}

TEST_CASE("a trace keeps its keys") {
  const json trace = trace_of_a_scope();
  check_none(lost_keys("trace", trace));
  json first_events;
  for (const json& event : trace.at("traceEvents")) {
    std::string name = event.at("name");
    std::replace(name.begin(), name.end(), ' ', '_');
    first_events.emplace(name, event);
  }
  check_none(lost_keys("trace_events", first_events));
}

TEST_CASE("the code still names each variable") {
  std::string code;
  for (const char* directory : {PROJECT_DIR "/include", PROJECT_DIR "/tools"}) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(directory)) {
      if (file.is_regular_file()) code += read_file(file.path());
    }
  }
  check_none(lost_words(released("variables").at("names"), code, "\"", "\""));
}

TEST_SUITE_END();

TEST_SUITE_BEGIN("doctor");

TEST_CASE("each flag is accepted and in the help, and each exit status keeps its meaning") {
  const scratch_directory scratch;
  const char* const long_jit = FIXTURES "/cases/jit-on-ampere-allowed.json";
  const char* const benchmark_off = FIXTURES "/cases/benchmark-off-dynamic.json";
  const std::vector<std::pair<int, std::vector<std::string>>> runs{
      {0, {"-h"}},
      {0, {"--help"}},
      {0, {"--version"}},
      {0, {"--replay", healthy, "--json"}},
      {0, {"--replay", healthy, "-v"}},
      {0, {"--replay", healthy, "--verbose"}},
      {0, {"--replay", healthy, "--prometheus", scratch / "metrics"}},
      {0, {"--replay", healthy, "--require", "cudnn", "--min-gpus", "1", "--min-free-memory", "40GiB"}},
      {1, {"--replay", healthy, "--min-gpus", "2"}},
      {1, {"--replay", healthy, "--min-free-memory", "900GiB"}},
      {1, {"--replay", long_jit}},
      {0, {"--replay", long_jit, "--allow-jit"}},
      {1, {"--replay", long_jit, "--allow-jit", "--strict"}},
      {0, {"--replay", long_jit, "--ignore", "libnet", "--ignore", "other"}},
      {1, {"--replay", benchmark_off, "--require", "benchmark_mode"}},
      {0, {"--replay", benchmark_off, "--dynamic-shapes"}},
      {0, {"--target", "8.0,86", "--target", "sm_80", LIBRARY_FOR_SM80, "--save", scratch / "host"}},
      {0, {"--replay", scratch / "host"}},
      {0, {"--target", "8.0+PTX;A100", LIBRARY_FOR_SM80, "--timeout", "2m"}},
      {1, {"--target", "7.5", LIBRARY_FOR_SM80}},
      {1, {"--load", "0.1", "--min-gpus", "2"}},
      {2, {"--replay", scratch / "absent"}},
      {2, {"--require", "nothing_of_the_kind"}},
      {2, {"stray", "--replay", healthy}}};

  const std::string help = replace_matches(run_doctor({"--help"}).out, "[,\n]", " ");
  for (const auto& each : runs) {
    const outcome result = run_doctor(each.second, {"LD_LIBRARY_PATH=" STAND_INS});
    CHECK_MESSAGE(result.status == each.first, json_text(each.second), result.out, result.err);
    std::vector<std::string> flags;
    for (const std::string& word : each.second) {
      if (word[0] == '-') flags.push_back(word);
    }
    check_none(lost_words(flags, help, " ", " "));
  }
}

TEST_CASE("its report and metrics keep their names") {
  const scratch_directory scratch;
  const json report =
      parse_json(run_doctor({"--replay", every_key, "--json", "--prometheus", scratch / "metrics"}).out);
  check_none(lost_keys("report", report));
  const std::string metrics = read_file(scratch / "metrics");
  check_none(lost_words(released("metrics").at("gauges"), metrics, "# TYPE ", " gauge\n"));
  check_none(lost_words(released("metrics").at("labels"), replace_matches(metrics, "\\{", ","), ",", ""));
  const json checks = parse_json(run_doctor({"--replay", healthy, "--json"}).out);
  check_none(lost_words(released("checks").at("ids"), json_text(checks), R"("check":")", "\""));
}

TEST_CASE("a job's status, metrics and account keep their names") {
  const scratch_directory scratch;
  const std::string fixtures = FIXTURES;
  const outcome shown =
      run({GPUGUARD, "status", fixtures + "/pulses", "--json", "--prometheus", scratch / "metrics"});
  check_none(lost_keys("status", parse_json(shown.out)));
  check_none(lost_words(released("job_metrics").at("gauges"), read_file(scratch / "metrics"),
                        "# TYPE gpuguard_job_", " gauge\n"));
  const outcome why = run({GPUGUARD, "explain", "--json", fixtures + "/recordings/format-1-with-run.json"});
  check_none(lost_keys("explanation", parse_json(why.out)));
}

TEST_SUITE_END();
