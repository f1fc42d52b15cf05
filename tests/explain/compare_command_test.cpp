// `gpuguard compare`, and the files that `gpuguard explain` writes.

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include <gpuguard/explain.hpp>

#include "io/recording_reader.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

const std::string fast_loop = FIXTURES "/recordings/cuda-host_sync-mended.json.gz";
const std::string slow_loop = FIXTURES "/recordings/cuda-host_sync-faulty.json.gz";

}  // namespace

TEST_SUITE_BEGIN("compare_command");

TEST_CASE("only a regression beyond the limit fails") {
  CHECK(run({GPUGUARD, "compare", fast_loop, slow_loop}).status == 0);
  CHECK(run({GPUGUARD, "compare", fast_loop, slow_loop, "--max-regression", "500 %"}).status == 0);
  CHECK(run({GPUGUARD, "compare", slow_loop, fast_loop, "--max-regression=0%"}).status == 0);
  const outcome failed = run({GPUGUARD, "compare", fast_loop, slow_loop, "--max-regression", "5%"});
  CHECK(failed.status == 1);
  CHECK(failed.out == mentions("FAIL    regression: the step takes"));
  CHECK(failed.out == mentions("idle: host_sync"));
}

TEST_CASE("a rank that has slowed down by itself is named") {
  scratch_directory scratch;
  const auto save = [&](const std::string& name, const std::string& loop, int rank) {
    gpuguard::recording recorded = io::load_recording(loop);
    recorded.rank = rank;
    scratch.write(name, to_json(recorded));
  };
  for (const char* name : {"before/0.json", "after/0.json"}) save(name, fast_loop, 0);
  save("before/1.json", fast_loop, 1);
  save("after/1.json", slow_loop, 1);
  CHECK(run({GPUGUARD, "compare", "--max-regression", "5%", scratch / "before", scratch / "after"}).out ==
        mentions("FAIL    regression: on rank 1, the step takes"));
}

TEST_CASE("its JSON has both explanations, their ratio, and what moved") {
  using nlohmann::json;
  const json result =
      parse_json(run({GPUGUARD, "compare", "--json", "--max-regression", "5%", fast_loop, slow_loop}).out);
  CHECK(result.at("format") == 1);
  CHECK(result.at("ok") == false);
  CHECK(result.at("after") == parse_json(run({GPUGUARD, "explain", "--json", slow_loop}).out));
  CHECK(result.at("ratio").get<double>() == doctest::Approx(result["after"]["step_ns"].get<double>() /
                                                            result.at("before").at("step_ns").get<double>()));
  CHECK(result.at("noise") < 0.1);
  CHECK(result.at("mean_ratio") > 1.5);
  CHECK(result.at("findings").at(0).at("check") == "regression");
  const json& largest = result.at("changes").at(0);
  CHECK(largest.at("subject") == "idle: host_sync");
  CHECK(largest.at("kind") == "idle");
  CHECK(largest.at("delta_ns") == largest.at("after_ns").get<int>() - largest.at("before_ns").get<int>());
  CHECK(result.at("differences").empty());
  CHECK_FALSE(result.at("not_compared").empty());
}

TEST_CASE("what cannot be compared is refused, and no foreign file is overwritten") {
  scratch_directory scratch;
  const std::string notes = scratch.write("notes.html", "precious");
  const std::string no_steps = scratch.write(
      "once.json",
      R"({"traceEvents": [{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 9, "pid": 0, "tid": 7}]})");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"compare", fast_loop}, "after is required"},
      {{"compare", fast_loop, scratch / "absent"}, "cannot read"},
      {{"compare", fast_loop, no_steps}, "no steps were found in " + no_steps},
      {{"compare", fast_loop, fast_loop, "--max-regression", "0.05"}, "needs a percentage"},
      {{"compare", fast_loop, fast_loop, "--max-regression=-5%"}, "needs a percentage"},
      {{"compare", fast_loop, fast_loop, "--max-regression", "nan%"}, "needs a percentage"},
      {{"compare", fast_loop, fast_loop, "--html", notes}, "will not overwrite"},
      {{"explain", fast_loop, "--html", notes}, "will not overwrite"},
      {{"explain", no_steps, "--perfetto", no_steps}, "will not overwrite"},
      {{"explain", fast_loop, "--html", "-", "--perfetto", "-"}, "name the same file"}};
  for (auto each : cases) {
    each.first.insert(each.first.begin(), GPUGUARD);
    const outcome result = run(each.first);
    CHECK(result.status == 2);
    CHECK(result.err == mentions(each.second));
  }
  CHECK(read_file(notes) == "precious");
  CHECK(run({GPUGUARD, "compare", no_steps, no_steps}).out == mentions("the noise is not known"));
}

TEST_CASE("a file is not overwritten for lying under /dev or /proc") {
  scratch_directory scratch("/dev/shm");
  const std::string notes = scratch.write("notes", "precious");
  for (const std::string& path : {notes, "/proc/self/root" + notes}) {
    for (const std::vector<std::string>& words :
         {std::vector<std::string>{GPUGUARD, "explain", fast_loop, "--html", path},
          {GPUGUARD, "run", "--save", path, "true"},
          {GPUGUARD, "doctor", "--save", path},
          {GPUGUARD, "doctor", "--prometheus", path}}) {
      CHECK(run(words).err == mentions("will not overwrite"));
      CHECK(read_file(notes) == "precious");
    }
  }
}

TEST_CASE("standard output, by any name, holds the file alone") {
  const std::string page = run({GPUGUARD, "explain", fast_loop, "--html", "-"}).out;
  REQUIRE(page == mentions("</html>"));
  for (const char* name : {"/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"}) {
    CHECK(run({GPUGUARD, "explain", fast_loop, "--html", name}).out == page);
    CHECK(is_json(run({GPUGUARD, "doctor", "--save", name}).out));
  }
}

TEST_CASE("the trace for Perfetto has all of the work, an arrow from each launch, and the blamed gaps") {
  const scratch_directory scratch;
  for (int times = 0; times < 2; ++times)
    CHECK(run({GPUGUARD, "explain", slow_loop, "--perfetto", scratch / "trace.json"}).status == 0);
  std::map<std::string, std::size_t> counts;
  double on_gpu_us = 0;
  const auto trace = parse_json(read_file(scratch / "trace.json"));
  for (const auto& event : trace.at("traceEvents")) {
    const std::string category = event.value("cat", "");
    ++counts[event.at("ph").get<std::string>() + " " +
             (category == "idle" ? event.at("name").get<std::string>() : category)];
    if (category == "kernel" || category == "copy") on_gpu_us += event.at("dur").get<double>();
    CHECK(event.value("ts", 0.0) >= 0);
  }
  const gpuguard::recording recorded = io::load_recording(slow_loop);
  std::chrono::duration<double, std::micro> on_gpu{0};
  for (const gpuguard::gpu_work& each : recorded.work) on_gpu += each.time.length();
  CHECK(on_gpu_us == doctest::Approx(on_gpu.count()));
  CHECK(counts["X call"] == recorded.calls.size());
  CHECK(counts["s launch"] == counts["f launch"]);
  CHECK(counts["s launch"] > recorded.work.size() * 9 / 10);
  CHECK(counts["X host_sync"] >= counts["X step"]);
  CHECK(counts["X step"] == 9);
}

TEST_CASE("no two slices of a track cross, as Perfetto would drop one, and every arrow ends on its slice") {
  using std::chrono::nanoseconds;
  scratch_directory scratch;
  gpuguard::recording recorded = io::load_recording(FIXTURES "/recordings/jax-precision-faulty.json.gz");
  // Its kernels overlap. A copy of each call, half a length later, makes calls and ranges do so too.
  for (gpuguard::host_call call : std::vector(recorded.calls)) {
    recorded.ranges.push_back({call.time, call.name, call.thread});
    call.time = {call.time.start + call.time.length() / 2, call.time.end + call.time.length() / 2};
    call.id = 0;
    recorded.ranges.push_back({call.time, call.name, call.thread});
    recorded.calls.push_back(call);
  }
  std::reverse(recorded.work.begin(), recorded.work.end());
  const std::string file = scratch.write("run.json", to_json(recorded));
  REQUIRE(run({GPUGUARD, "explain", file, "--perfetto", scratch / "trace.json"}).status == 0);

  const auto time = [](const nlohmann::json& event, const char* key) {
    return std::chrono::round<nanoseconds>(std::chrono::duration<double, std::micro>(event.value(key, 0.0)));
  };
  std::map<int, std::vector<gpuguard::time_span>> tracks;
  std::multiset<nanoseconds> lengths;
  std::set<std::pair<int, nanoseconds>> starts;
  std::set<std::pair<int, nanoseconds>> arrow_ends;
  const auto trace = parse_json(read_file(scratch / "trace.json"));
  for (const auto& event : trace.at("traceEvents")) {
    const int track = event.at("tid").get<int>();
    const nanoseconds start = time(event, "ts");
    if (event.value("cat", "") == "launch") arrow_ends.emplace(track, start);
    if (event.at("ph") != "X") continue;
    starts.emplace(track, start);
    tracks[track].push_back({start, start + time(event, "dur")});
    if (event.at("cat") != "step" && event.at("cat") != "idle") lengths.insert(time(event, "dur"));
  }
  std::size_t crossings = 0;
  for (const auto& [track, slices] : tracks) {
    for (const gpuguard::time_span& a : slices) {
      for (const gpuguard::time_span& b : slices)
        if (a.start < b.start && b.start < a.end && a.end < b.end) ++crossings;
    }
  }
  CHECK(crossings == 0);
  CHECK_FALSE(arrow_ends.empty());
  CHECK(std::includes(starts.begin(), starts.end(), arrow_ends.begin(), arrow_ends.end()));

  std::multiset<nanoseconds> recorded_lengths;
  for (const auto& each : recorded.work) recorded_lengths.insert(each.time.length());
  for (const auto& each : recorded.calls) recorded_lengths.insert(each.time.length());
  for (const auto& each : recorded.ranges) recorded_lengths.insert(each.time.length());
  CHECK(lengths == recorded_lengths);
}

TEST_SUITE_END();
