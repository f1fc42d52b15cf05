// What becomes of the results of `gpuguard run`, however the job ends and whatever files it has.

#include <csignal>
#include <set>

#include "explain/gpuguard_run.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

using names = std::set<std::string>;

names files_in(const scratch_directory& scratch) {
  names found;
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path()))
    found.insert(entry.path().filename());
  return found;
}

/// Those of the pretended training, which has 20 more than it is asked for.
std::size_t steps_saved_in(const std::string& path) {
  return parse_json(read_file(path)).at("work").size() / 2;
}

}  // namespace

TEST_SUITE_BEGIN("results");

TEST_CASE("a job that leaves through _exit has its whole report and its files by the time that it ends") {
  for (const char* mode : {"_exit", "in_child"}) {
    const scratch_directory scratch;
    const outcome result = run({std::string("LD_LIBRARY_PATH=") + STAND_INS, GPUGUARD, "run", "--save",
                                scratch / "run.json", PRETEND_TRAINING, "5", mode});
    CHECK(result.status == 7);
    CHECK(occurrences(result.err, "WARN    pageable_copy") == 1);
    CHECK(steps_saved_in(scratch / "run.json") == 25);
  }
}

TEST_CASE("a job that a signal ends is reported once, as far as it had come") {
  for (const int signal : {SIGTERM, SIGKILL}) {
    const scratch_directory scratch;
    const outcome result = gpuguard_run({"--for", "1h", "--save", scratch / "run.json", PRETEND_TRAINING,
                                         "2500", "signal", std::to_string(signal)});
    CHECK(result.status == 128 + signal);
    CHECK(occurrences(result.err, "WARN    pageable_copy") == 1);
    CHECK(result.err == mentions("its last moments are missing"));
    CHECK(steps_saved_in(scratch / "run.json") > 500);
  }
}

TEST_CASE("the files are there while the window is still open, as the reporter may be killed with the job") {
  const scratch_directory scratch;
  const outcome result =
      gpuguard_run({"--for", "1h", "--save", scratch / "run.json", "sh", "-c",
                    "$0 60000 & while kill -0 $! && ! cp $1 $1.early; do sleep 0.1; done 2>&-; kill $!",
                    PRETEND_TRAINING, scratch / "run.json"});
  CHECK(result.status == 0);
  CHECK(steps_saved_in(scratch / "run.json.early") > 20);
}

TEST_CASE("a process that becomes another program gets a whole recording of that") {
  const scratch_directory scratch;
  const outcome result = gpuguard_run({"--save", scratch / "run.json", PRETEND_TRAINING, "1200", "exec"});
  CHECK(occurrences(result.err, "WARN    pageable_copy") == 2);
  CHECK(steps_saved_in(scratch / "run.json") == 320);
}

TEST_CASE("the trainer gets the files, and not a short process before or after it") {
  for (const char* script : {"$0 5; $0 200", "$0 200; $0 5", "$0 5; RANK=0 $0 200; RANK=0 $0 5"}) {
    const scratch_directory scratch;
    gpuguard_run({"--save", scratch / "run.json", "--json", scratch / "why.json", "sh", "-c", script,
                  PRETEND_TRAINING});
    CHECK(files_in(scratch) == names{"run.json", "why.json"});
    CHECK(steps_saved_in(scratch / "run.json") == 220);
    CHECK(parse_json(read_file(scratch / "why.json"))["steps"] >= 200);
  }
  const scratch_directory scratch;
  gpuguard_run({"--save", scratch / "%p.json", "sh", "-c", "$0 5; $0 200", PRETEND_TRAINING});
  CHECK(files_in(scratch).size() == 2);
}

TEST_CASE("of two processes whose windows are alike, the one that has run longer gets the file") {
  const scratch_directory scratch;
  gpuguard_run({"--for", "200ms", "--save", scratch / "run.json", "sh", "-c",
                "$0 400 & wait; echo $! >$1; $0 2500", PRETEND_TRAINING, scratch / "first"});
  const std::string first = std::to_string(std::stoi(read_file(scratch / "first")));
  for (const std::string& name : files_in(scratch))
    CHECK(names{"first", "run.json", "run.json." + first}.count(name) == 1);
}

TEST_CASE("a rank that records nothing leaves no earlier file behind") {
  const scratch_directory scratch;
  for (const char* script : {"RANK=0 $0 5; RANK=12 $0 5", "RANK=0 $0 5"})
    gpuguard_run({"--save", scratch / "[run]%r.json", "sh", "-c", script, PRETEND_TRAINING});
  CHECK(files_in(scratch) == names{"[run]0.json", ".[run]12.json.previous"});
}

TEST_CASE("an earlier run's file is not taken for this one's, and is kept until there is a new one") {
  for (const std::string name : {"run-0.json", "run-%r.json"}) {
    const scratch_directory scratch;
    gpuguard_run({"--save", scratch / name, PRETEND_TRAINING, "5"});
    CHECK(gpuguard_run({"--save", scratch / name, "true"}).err == mentions("the earlier run's is now"));
    CHECK(files_in(scratch) == names{".run-0.json.previous"});
    CHECK(steps_saved_in(scratch / ".run-0.json.previous") == 25);
    CHECK(run({GPUGUARD, "compare", scratch.path(), scratch.path()}).status == 2);
    CHECK(gpuguard_run({"--save", scratch / name, PRETEND_TRAINING, "6"}).err != mentions("earlier run"));
    CHECK(files_in(scratch) == names{"run-0.json"});
  }
}

TEST_CASE("a link and an empty file take the result") {
  scratch_directory scratch;
  std::filesystem::create_symlink(scratch.write("real.json", ""), scratch / "link.json");
  for (const char* steps : {"5", "6"})
    gpuguard_run({"--save", scratch / "link.json", PRETEND_TRAINING, steps});
  CHECK(files_in(scratch) == names{"link.json", "real.json"});
  CHECK(std::filesystem::is_symlink(scratch / "link.json"));
  CHECK(steps_saved_in(scratch / "real.json") == 26);
}

TEST_CASE("a file of the user's is judged by its real name when it is written, and the result is kept") {
  scratch_directory scratch;
  scratch.write("model-0.pt", "precious");
  CHECK(gpuguard_run({"--save", scratch / "model-%r.pt", PRETEND_TRAINING, "5"}).err ==
        mentions("gpuguard's file is " + scratch / "model-0.gpuguard.pt"));
  CHECK(read_file(scratch / "model-0.pt") == "precious");
  CHECK(steps_saved_in(scratch / "model-0.gpuguard.pt") == 25);

  for (const char* script : {"echo mine >$1; $0 5", "$0 5; echo mine >$1", "$0 5; echo mine >>$1",
                             "exec 3>$1; $0 5; echo mine >&3"}) {
    const scratch_directory own;
    gpuguard_run(
        {"--json", own / "metrics.json", "sh", "-c", script, PRETEND_TRAINING, own / "metrics.json"});
    CHECK(read_file(own / "metrics.json") == "mine\n");
    CHECK(parse_json(read_file(own / "metrics.gpuguard.json"))["steps"] > 20);
  }

  gpuguard_run({"--save", scratch / "both-%r", "--json", scratch / "both-0", PRETEND_TRAINING, "5"});
  CHECK(steps_saved_in(scratch / "both-0") == 25);
  CHECK(parse_json(read_file(scratch / "both-0.gpuguard"))["steps"] > 20);
  CHECK(gpuguard_run({"--json", scratch / "log", "true"}, {"sh", "-c", "\"$@\" >$0", scratch / "log"}).err ==
        mentions("output is redirected"));
}

TEST_CASE("ranks without RANK get files of their own, also where the script names its rank late") {
  const scratch_directory scratch;
  gpuguard_run({"--save", scratch / "%r", "sh", "-c", "LOCAL_RANK=1 $0 5 & $0 5 become_rank 2; wait",
                PRETEND_TRAINING});
  CHECK(files_in(scratch) == names{"1", "2"});
}

// ThreadSanitizer maps a file of its own, and crashes where the limit has cut that short.
#ifndef __SANITIZE_THREAD__
TEST_CASE("a limit on files' sizes is named as the cause, once, and leaves nothing behind") {
  const scratch_directory scratch;
  const std::vector<std::string> limited{"RANK=1", "TMPDIR=" + scratch.path(), "sh",
                                         "-c",     "ulimit -f 4; exec \"$@\"", "-"};
  const outcome result = gpuguard_run({PRETEND_TRAINING, "300"}, limited);
  CHECK(result.status == 7);
  CHECK(occurrences(result.err, "gpuguard: ") - occurrences(result.err, "gpuguard: the whole run") == 1);
  CHECK(result.err == mentions("ulimit -f"));

  std::vector<std::string> words = limited;
  words.insert(words.end(),
               {GPUGUARD, "explain", std::string(FIXTURES) + "/recordings/cuda-host_sync-faulty.json.gz",
                "--html", scratch / "page.html"});
  const outcome explained = run(words);
  CHECK(explained.status == 2);
  CHECK(explained.err == mentions("cannot write " + scratch / "page.html"));
  CHECK(files_in(scratch).empty());
}
#endif

TEST_SUITE_END();
