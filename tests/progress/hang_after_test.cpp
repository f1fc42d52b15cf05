// `gpuguard run --hang-after`, on the stand-in CUPTI. The runs mostly sleep, so those of a suite go side by
// side.

#include <csignal>
#include <sstream>
#include <thread>

#include "support/host.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

using words = std::vector<std::string>;

const words killing{"--hang-after", "1s", "--kill"};

struct watched_run {
  scratch_directory scratch;

  /// It starts in the background. `script` is for a shell, in which $0 is the program.
  explicit watched_run(const std::string& script, const words& options = {"--hang-after", "1s"}) {
    words all{std::string("LD_LIBRARY_PATH=") + STAND_INS,
              "TMPDIR=" + scratch.path(),
              "sh",
              "-c",
              R"(cd "$TMPDIR"; ("$@" >out 2>err; echo $? >draft; mv draft status) &)",
              "-",
              GPUGUARD,
              "run",
              "--state",
              "states"};
    all.insert(all.end(), options.begin(), options.end());
    all.insert(all.end(), {"sh", "-c", script, PRETEND_HANGS});
    run(all);
  }

  [[nodiscard]] outcome ended() const {
    for (int tries = 0; tries < 6000 && !std::filesystem::exists(scratch / "status"); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return {std::stoi(read_file(scratch / "status")), read_file(scratch / "out"), read_file(scratch / "err")};
  }

  [[nodiscard]] std::string said() const { return ended().err; }
  [[nodiscard]] outcome status() const {
    static_cast<void>(ended());
    return run({GPUGUARD, "status", scratch / "states"});
  }
  [[nodiscard]] std::size_t alarms() const {
    return occurrences(said(), "FAIL    progress") + occurrences(said(), "WARN    progress");
  }
};

}  // namespace

TEST_CASE("each kind of stall is named once, with the host's line, and so is the recovery" *
          doctest::test_suite("stalls")) {
  const watched_run stuck("$0 train spin train");
  const watched_run starved("$0 train starve train");
  const watched_run asleep("$0 train sleep");
  const watched_run compiling("$0 compile train");
  const watched_run ranks(
      "export WORLD_SIZE=3; RANK=0 $0 train meet collective & RANK=2 $0 train meet collective & "
      "RANK=1 $0 train meet starve; wait");

  CHECK(stuck.said() == mentions("the GPU has been stuck for"));
  CHECK(stuck.said() == mentions("in spin() on stream 7\n"));
  CHECK(stuck.said() == mentions("the last to finish was before"));
  CHECK(stuck.said() == mentions("is in cudaStreamSynchronize"));
  CHECK(starved.said() == mentions("the GPU has been idle for"));
  CHECK(starved.said() == mentions("the last to finish was backward"));
  // ThreadSanitizer holds a signal back until such a wait has ended.
#ifndef __SANITIZE_THREAD__
  CHECK(starved.said() == mentions(" in wait_for_batch"));
#endif
  CHECK(compiling.said() == mentions("the driver is compiling PTX for " PRETEND_HANGS));
  for (const watched_run* each : {&stuck, &starved, &compiling}) {
    INFO(each->said());
    CHECK(each->alarms() == 1);
    CHECK(occurrences(each->said(), "is making progress again") == 1);
    CHECK(each->ended().status == 0);
    CHECK(each->status().out == mentions("it has ended normally"));
  }
  CHECK(asleep.alarms() == 1);
  CHECK(asleep.ended().out == "slept soundly\n");
#ifdef __x86_64__
  CHECK(asleep.said() == mentions("is asleep, at pretend_hangs.cpp:"));
#endif
  CHECK(ranks.said() ==
        mentions("waits in a collective, ncclDevKernel_AllReduce_Sum_f32_RING_LL, for rank 1 on "));
  CHECK(ranks.said() == mentions("which launches nothing"));
}

TEST_CASE("a kernel is named within a graph, and among kernels that share an event" *
          doctest::test_suite("stalls")) {
  const watched_run graph("$0 train graph");
  const watched_run among("$0 train spin_among_library", {"--hang-after", "4s"});
  const watched_run after("$0 train library sleep sleep", {"--hang-after", "4s"});
  CHECK(graph.said() == mentions("in spin() in a graph on stream 7\n"));
  CHECK(among.said() == mentions("in spin() on stream 7\n"));
  CHECK(after.said() == mentions("the GPU has been idle for"));
  CHECK(after.said() == mentions("the last to finish was elementwise_kernel"));
}

TEST_CASE("library kernels share fewer events while the GPU keeps up, and other kernels share none" *
          doctest::test_suite("stalls")) {
  const auto events_for = [](const std::string& launches, const char* limit = "5m") {
    return std::stoi(watched_run("$0 " + launches, {"--hang-after", limit}).ended().out);
  };
  CHECK(events_for("short_products", "1m") == 1280 / 16);
  CHECK(events_for("long_products") == 1280 / 16);
  CHECK(events_for("short_products") < 1280 / 32);
  CHECK(events_for("built_in_attention") < 1280 / 32);
  CHECK(events_for("other_attention") == 1280);
}

TEST_CASE("many short calls are not taken for one that does not return" * doctest::test_suite("stalls")) {
  const watched_run starting("$0 load_many train");
  const watched_run running("$0 train load_many");
  const watched_run stuck_starting("$0 load_one train");
  const watched_run stuck_running("$0 train load_one");
  CHECK(starting.alarms() == 0);
  CHECK(running.said() == mentions("the GPU has been idle for"));
  CHECK(stuck_starting.said() == mentions("cuModuleLoadData does not return"));
  CHECK(stuck_running.said() == mentions("cuModuleLoadData does not return"));
}

TEST_CASE("a job that moves, pauses briefly, is suspended or only starts others raises no alarm" *
          doctest::test_suite("no_alarm")) {
  const watched_run slow("$0 train crawl train", killing);
  const watched_run pausing("$0 train pause", killing);
  const watched_run suspended("$0 train suspend train", killing);
  const watched_run launcher("$0 sleep", killing);
  // The child works for twice this limit. Its exit waits for its report, which under load can take a second.
  const watched_run parent("TSAN_OPTIONS=$TSAN_OPTIONS:atexit_sleep_ms=0 $0 train parent",
                           {"--hang-after", "3s", "--kill"});
  const watched_run unrecorded("$0 blind train train train train train train", killing);
  const watched_run quick_exit("$0 train vanish", killing);
  const watched_run profiled("$0 train profile sleep", killing);
  for (const watched_run* each :
       {&slow, &pausing, &suspended, &launcher, &parent, &unrecorded, &quick_exit, &profiled}) {
    INFO(each->said());
    CHECK(each->alarms() == 0);
    CHECK(each->ended().status == 0);
    CHECK(each->status().status == 0);
  }
  CHECK(profiled.ended().out == mentions("the profiler got 0\n"));
  CHECK(profiled.said() == mentions("is not being watched for hangs: another profiler"));
  CHECK(slow.said() == mentions("GPU idle"));
}

TEST_CASE("--kill ends no job while one of its processes is not watched" * doctest::test_suite("no_alarm")) {
  const std::string quick_exit = R"(export TSAN_OPTIONS="$TSAN_OPTIONS:atexit_sleep_ms=0"; )";
  const watched_run profiling(quick_exit + "$0 train profiling_parent", killing);
  const watched_run unwatched(quick_exit + "mkdir dev; echo >dev/nvidia-uvm; $0 train unwatched_parent",
                              killing);
  const watched_run beside(quick_exit + "$0 profile sleep sleep & $0 train spin; wait", killing);
  const watched_run afterwards(quick_exit + "$0 train profiling_parent forever", killing);
  CHECK(profiling.alarms() == 0);
  for (const watched_run* each : {&profiling, &unwatched, &beside}) {
    INFO(each->said());
    CHECK(each->ended().status == 0);
    CHECK(each->ended().out == mentions("slept soundly"));
  }
  CHECK(unwatched.said() == mentions("not ending the job"));
  CHECK(beside.said() == mentions("not ending the job"));
  CHECK(afterwards.ended().status == 124);
}

TEST_CASE("a hang names ranks that have only LOCAL_RANK" * doctest::test_suite("stalls")) {
  const watched_run ranks("LOCAL_RANK=0 $0 train collective & LOCAL_RANK=1 $0 train starve; wait");
  CHECK(ranks.said() == mentions("for rank 1 on "));
}

TEST_CASE("a fault, a signal and --kill are told, then and afterwards" * doctest::test_suite("endings")) {
  const watched_run faulty("$0 train fault");
  const watched_run killed("exec $0 train queue die");
  const watched_run with_its_run(
      "(for try in $(seq 300); do grep -qs backward states/* && break; sleep 0.1; done; kill -KILL $PPID) & "
      "exec $0 train queue forever",
      {"--hang-after", "1h"});
  const watched_run polite("exec $0 polite train spin_until_killed", killing);
  const watched_run stubborn("setsid sleep 100 & echo $! >child; $0 stubborn train forever", killing);
  const watched_run no_folder("rm -r states; $0 train");

  for (const std::string& text : {faulty.said(), faulty.status().out}) {
    CHECK(text == mentions("it died of an illegal address (CUDA error 700)"));
    CHECK(text == mentions("the suspects are scatter | innocent"));
    CHECK(text == mentions(" in fault"));
  }
  CHECK(killed.ended().status == 128 + SIGKILL);
  for (const std::string& text : {killed.said(), killed.status().out}) {
    CHECK(text == mentions("it died of SIGKILL"));
    CHECK(text == mentions("the last to finish was backward on stream 7; not seen to finish: unfinished"));
  }
  CHECK(with_its_run.status().out == mentions("it died without exiting"));
  CHECK(with_its_run.status().status == 1);

  CHECK(polite.ended().status == 124);
  CHECK(polite.said() == mentions("(median of "));
  CHECK(polite.said() != mentions("stoi"));
  CHECK(polite.status().out == mentions("its last report was: the GPU has been stuck"));
  CHECK(stubborn.ended().status == 124);
  const std::string child = read_file(stubborn.scratch / "child");
  CHECK(run({"sh", "-c", "cat /proc/$(($0))/stat", child}).out != mentions(") S "));
  CHECK(stubborn.status().out == mentions("it died without exiting"));

  CHECK(no_folder.ended().status == 0);
  CHECK(occurrences(no_folder.said(), "the job goes on") == 1);
}

TEST_CASE(
    "without --state, only the states of processes that did not end well stay, in a folder of the user's "
    "own" *
    doctest::test_suite("endings")) {
  const scratch_directory scratch;
  const words start{std::string("LD_LIBRARY_PATH=") + STAND_INS, "TMPDIR=" + scratch.path(), GPUGUARD};
  const auto gpuguard = [&](words arguments) {
    arguments.insert(arguments.begin(), start.begin(), start.end());
    return run(arguments);
  };
  gpuguard({"run", "--hang-after", "1m", PRETEND_HANGS, "train"});
  CHECK(gpuguard({"status"}).err == mentions("holds no state"));
  gpuguard({"run", "--hang-after", "1m", PRETEND_HANGS, "train", "die"});
  const auto report = parse_json(gpuguard({"status", "--json"}).out);
  CHECK(report["ok"] == false);
  CHECK(report["findings"][0]["check"] == "progress");
  for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch.path())) {
    using std::filesystem::perms;
    CHECK((entry.status().permissions() & (perms::group_all | perms::others_all)) == perms::none);
  }

  const outcome without_folder = run({std::string("LD_LIBRARY_PATH=") + STAND_INS, "TMPDIR=/proc", GPUGUARD,
                                      "run", "--hang-after", "1m", "echo", "started"});
  CHECK(std::tuple(without_folder.status, without_folder.out) == std::tuple(0, "started\n"));
  CHECK(without_folder.err == mentions("not watching for hangs"));
  CHECK(gpuguard({"run", "--kill", "true"}).err == mentions("--hang-after"));
  CHECK(gpuguard({"run", "--hang-after", "10ms", "true"}).err == mentions("a second or more"));
  CHECK(gpuguard({"run", "--state", "/proc/none", "true"}).err == mentions("cannot write to /proc/none"));
}

TEST_CASE("a Python program's line is named" * doctest::test_suite("python")) {
  const char* further = std::getenv("GPUGUARD_TEST_PYTHONS");
  std::istringstream interpreters(std::string("python3:") + (further != nullptr ? further : ""));
  for (std::string python; std::getline(interpreters, python, ':');) {
    const watched_run waiting(python + " " SOURCE_DIR "/pretend_hangs.py");
    const watched_run delegating(python + " " SOURCE_DIR "/pretend_hangs.py in_thread");
    for (const watched_run* each : {&waiting, &delegating})
      CHECK(each->said() == mentions("is asleep, at pretend_hangs.py:16 in next_batch, through queue.py:"));
  }
}
