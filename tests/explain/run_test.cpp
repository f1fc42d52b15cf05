// `gpuguard run`, on the stand-in driver and CUPTI.

#include <csignal>
#include <sstream>

#include "explain/gpuguard_run.hpp"
#include "support/text.hpp"

using namespace support;

TEST_SUITE_BEGIN("run");

TEST_CASE("input, output, arguments and the exit status are the command's") {
  const outcome result =
      gpuguard_run({"--", "sh", "-c", "cat; printf '%s|' \"$@\"; exit 9", "-", "--json", "[a,b]", "", "--"},
                   {"sh", "-c", "echo in | \"$@\"", "-"});
  CHECK(result.status == 9);
  CHECK(result.out == "in\n--json|[a,b]||--|");
  CHECK(result.err == mentions("never used CUDA"));
  CHECK(gpuguard_run({"sh", "-c", "kill -TERM $$"}).status == 128 + SIGTERM);
  const std::vector<std::string> signal_state{"grep", "^Sig[BI]", "/proc/self/status"};
  CHECK(gpuguard_run(signal_state, {"nohup"}).out ==
        run({"nohup", "grep", "^Sig[BI]", "/proc/self/status"}).out);
}

TEST_CASE("the command takes gpuguard's place, and has no child that it did not start") {
  const outcome result =
      gpuguard_run({"sh", "-c", "read -r children </proc/$$/task/$$/children; echo $$ $children"},
                   {"sh", "-c", "echo $$; exec \"$@\"", "-"});
  const std::string own_id = result.out.substr(0, result.out.find('\n') + 1);
  CHECK(result.out == own_id + own_id);
}

TEST_CASE("bad usage or a failed check starts nothing, and no foreign file is overwritten") {
  scratch_directory scratch;
  const std::string script = scratch.write("train.py", "precious");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{}, "name the command"},
      {{"--", "no-such-program"}, "no such command"},
      {{script}, "Permission denied"},
      {{"--for", "soon", "echo"}, "not a time"},
      {{"--for", "5s", "--every", "2s", "echo"}, "longer than --for"},
      {{"--json", script, "echo"}, "will not overwrite"},
      {{"--html", script, "echo"}, "will not overwrite"},
      {{"--json", scratch / "a.json", "--save", scratch / "./a.json", "echo"}, "name the same file"},
      {{"--json", scratch.write("metrics.json", R"({"step_ns": 5})"), "echo"}, "will not overwrite"},
      {{"--save", scratch / "absent/run.json", "echo"}, "cannot write"}};
  for (const auto& each : cases) {
    const outcome result = gpuguard_run(each.first);
    CHECK(std::tuple(result.status, result.out) == std::tuple(2, ""));
    CHECK(result.err == mentions(each.second));
  }
  const outcome stopped = gpuguard_run({"echo"}, {"CUDA_LAUNCH_BLOCKING=1", "GPUGUARD_STRICT=1"});
  CHECK(std::tuple(stopped.status, stopped.out) == std::tuple(1, ""));
  CHECK(stopped.err == mentions("echo was not started"));
  for (const std::string closed : {"2>&-", "<&- 2>&-"}) {
    const outcome unheard = gpuguard_run(
        {"echo"}, {"CUDA_LAUNCH_BLOCKING=1", "GPUGUARD_STRICT=1", "sh", "-c", "exec \"$@\" " + closed, "sh"});
    CHECK_MESSAGE(std::tuple(unheard.status, unheard.out) == std::tuple(1, ""), closed);
  }
}

TEST_CASE("a program is explained when it ends, and its recording gives the same verdict later") {
  const scratch_directory scratch;
  const outcome result = gpuguard_run(
      {"--json", scratch / "why.json", "--save", scratch / "run-%r.json", PRETEND_TRAINING, "5", "fork"},
      {"TMPDIR=" + scratch.path()});
  CHECK(result.status == 7);
  CHECK(occurrences(result.err, "WARN    pageable_copy") == 1);
  CHECK(result.err == mentions("from pretend_training.cpp:"));
  CHECK(result.err == mentions("ranges named 'iteration'"));
  CHECK(run({GPUGUARD, "explain", "--json", scratch / "run-0.json"}).out == read_file(scratch / "why.json"));
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 2);
}

TEST_CASE("a pause in C++ gets its line without a signal, and its text only on request") {
  const scratch_directory scratch;
  const outcome result = gpuguard_run({"--save", scratch / "run.json", PRETEND_TRAINING, "0", "sleep"});
  CHECK(result.status == 0);
  CHECK(result.err == mentions("WARN    host_work"));
  CHECK(result.err == mentions("ranges named 'step'"));
  CHECK(result.err + read_file(scratch / "run.json") != mentions("usleep("));
  const auto why = parse_json(run({GPUGUARD, "explain", "--json", "--source", scratch / "run.json"}).out);
  CHECK(why["lines"][0]["text"].get<std::string>() == mentions("::usleep(20'000)"));
  CHECK(why["lines"][0]["function"] == "sleep_between_steps");
}

TEST_CASE("a page is written for the job or for each rank, and a recording knows its software") {
  const scratch_directory scratch;
  gpuguard_run({"--html", scratch / "job.html", "--save", scratch / "run.json", PRETEND_TRAINING, "5"});
  gpuguard_run({"--html", scratch / "rank-%r.html", PRETEND_TRAINING, "5"}, {"RANK=3"});
  CHECK(read_file(scratch / "job.html") == mentions("pageable_copy"));
  CHECK(read_file(scratch / "rank-3.html") == mentions("rank 3, GPU 0"));
  const auto software = parse_json(read_file(scratch / "run.json"))["software"];
  CHECK(software["driver_cuda_version"] >= 12000);
  CHECK(software["cudnn_version"] == 0);
}

TEST_CASE("recording ends with steady steps, or keeps to its schedule") {
  CHECK(gpuguard_run({PRETEND_TRAINING, "3000"}).out == "CUPTI is not tracing\n");
  const outcome early = gpuguard_run({"--after", "1h", PRETEND_TRAINING, "5"});
  CHECK(early.out == "CUPTI is not tracing\n");
  CHECK(early.err == mentions("smaller --after"));
  CHECK(occurrences(
            gpuguard_run({"--after=50ms", "--for", "0.2", "--every", "400ms", PRETEND_TRAINING, "2500"}).err,
            "WARN    pageable_copy") >= 2);
}

TEST_CASE("ranks are explained together, and saved apart") {
  const scratch_directory scratch;
  const outcome result =
      gpuguard_run({"--json", scratch / "why.json", "--save", scratch / "run.json", "sh", "-c",
                    "mkfifo $1; RANK=1 $0 300 meet $1 second & RANK=0 $0 30 meet $1 first; wait; rm $1",
                    PRETEND_TRAINING, scratch / "pipe"});
  CHECK(parse_json(read_file(scratch / "why.json"))["others"][0]["rank"] == 1);
  CHECK(result.err == mentions("put %r or %p"));
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 3);
}

TEST_CASE("it makes way for any other profiler") {
  const outcome later = gpuguard_run({PRETEND_TRAINING, "5", "profile"});
  CHECK(later.out == mentions("the profiler got 0\n"));
  CHECK(later.err == mentions("ended early: another profiler"));
  const outcome earlier = gpuguard_run({"--after", "300ms", PRETEND_TRAINING, "900", "profile"});
  CHECK(earlier.err == mentions("not recording: another profiler"));
  CHECK(gpuguard_run({PRETEND_TRAINING, "5", "record"}).out == mentions("the program recorded 6\n"));
  const outcome outside =
      gpuguard_run({"sh", "-c", "echo $CUDA_INJECTION64_PATH"}, {"CUDA_INJECTION64_PATH=theirs.so"});
  CHECK(outside.out == "theirs.so\n");
  CHECK(outside.err == mentions("not recording"));
  for (const char* variable :
       {"NV_NSIGHT_INJECTION_PORT_BASE=49152", "NV_SANITIZER_INJECTION_PORT_BASE=49152"}) {
    CHECK(gpuguard_run({"sh", "-c", "echo $CUDA_INJECTION64_PATH"}, {variable}).out == "\n");
    const outcome inside = gpuguard_run({"env", variable, PRETEND_TRAINING, "5"});
    CHECK(inside.out == "CUPTI is not tracing\n");
    CHECK(inside.err == mentions("is attached to this process"));
  }
}

TEST_CASE("gpuguard doctor is the doctor") {
  const outcome result = run({GPUGUARD, "doctor", "--replay", FIXTURES "/cases/overheated.json"});
  CHECK(result.status == 1);
  CHECK(result.out == mentions("FAIL    thermal"));
}

TEST_SUITE_END();

// GPUGUARD_TEST_PYTHONS may list further interpreters, with colons between them.
TEST_CASE("a finding names the user's line of Python, and the library's within it" *
          doctest::test_suite("python")) {
  const char* further = std::getenv("GPUGUARD_TEST_PYTHONS");
  std::istringstream interpreters(std::string("python3:") + (further != nullptr ? further : ""));
  for (std::string python; std::getline(interpreters, python, ':');) {
    INFO(python);
    const outcome result = gpuguard_run({python, SOURCE_DIR "/pretend_training.py"});
    CHECK(result.err == mentions("from pretend_training.py:14 in prüfe_gewichte\n"));
    CHECK(result.err == mentions("from pretend_training.py:22 in <module>, through statistics.py:"));
  }
}
