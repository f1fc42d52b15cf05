#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "hangs/job_rule.hpp"
#include "hangs/observe.hpp"
#include "hangs/state_file.hpp"
#include "progress/made_up_states.hpp"
#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

struct saved_file {
  saved_file() {
    state.progress.threads = {{9, "cudaMemcpy", "tr\xff\x1b[2Jain.py:3"}};
    REQUIRE(file.write(state) == 0);
    text = read_file(file.path());
  }

  [[nodiscard]] std::string problem_with(const std::string& content) const {
    return thrown_by<hangs::unreadable_state>([&] { hangs::parse_state(content); }).what();
  }

  [[nodiscard]] std::string with(const std::string& before, const std::string& after) const {
    return std::string(text).replace(text.find(before), before.size(), after);
  }

  scratch_directory scratch;
  hangs::observed_state state = stalled_process("spin");
  hangs::state_file file{scratch.path(), state.process};
  std::string text;
};

}  // namespace

TEST_SUITE_BEGIN("files");

TEST_CASE_FIXTURE(saved_file, "a state comes back as it was written, and its text stays text") {
  const hangs::saved_state read = hangs::read_state(file.path());
  CHECK(read.written == state.written);
  CHECK(read.progress.unfinished.front().stream == 7);
  const outcome shown = run({GPUGUARD, "status", scratch.path()});
  CHECK(shown.out == mentions("in spin on stream 7"));
  CHECK(shown.out != mentions("\x1b"));
}

TEST_CASE_FIXTURE(saved_file, "a shorter state leaves nothing of a longer one") {
  state.progress.threads.front().source.assign(40'000, 'x');
  file.write(state);
  state.progress.threads.clear();
  file.write(state);
  CHECK(hangs::read_state(file.path()).progress.threads.empty());
}

TEST_CASE_FIXTURE(saved_file, "a torn, foreign, newer or damaged file is named for what it is") {
  CHECK(problem_with("") == mentions("torn"));
  CHECK(problem_with(text.substr(0, 300)) == mentions("torn"));
  CHECK(problem_with(with("\"write\": 1", "\"write\": 2")) == mentions("torn"));
  CHECK(problem_with("epoch 3 of 10") == mentions("not one of gpuguard's"));
  CHECK(problem_with(with("progress\": 1", "progress\": 2")) == mentions("newer format"));
  CHECK(problem_with(with("\"quiet_ms\": ", "\"quiet_ms\": -")) == mentions("damaged"));
  CHECK(problem_with(with("\"host\"", "\"guest\"")) == mentions("'host' not found"));
  CHECK(problem_with(with("\"ancestors\": ", "\"ancestors\": " + std::string(100'000, '['))) ==
        mentions("too deeply"));
  CHECK(hangs::parse_state("\xEF\xBB\xBF" + with("\n", "\r\n")).process.id == 100);
}

TEST_CASE_FIXTURE(saved_file, "files that cannot be read do not hide those that can") {
  scratch.write("notes.txt", "not a state");
  scratch.write("cut.progress", text.substr(0, 100));
  std::filesystem::resize_file(scratch.write("huge.progress", ""), std::uintmax_t{1} << 34U);
  REQUIRE(::mkfifo((scratch / "pipe.progress").c_str(), 0600) == 0);
  const outcome shown = run({GPUGUARD, "status", scratch.path()});
  CHECK(shown.status == 1);
  CHECK(occurrences(shown.out, "unknown progress") == 3);
  CHECK(shown.out == mentions("over 1 MiB"));
  std::filesystem::remove(file.path());
  CHECK(run({GPUGUARD, "status", scratch.path()}).status == 2);
  CHECK(run({GPUGUARD, "status", scratch / "absent"}).err == mentions("cannot read the folder"));
}

TEST_CASE_FIXTURE(saved_file, "a write does not follow a link, and tells of a full disk") {
  const std::string precious = scratch.write("precious", "keep");
  std::filesystem::remove(file.path());
  std::filesystem::create_symlink(precious, file.path());
  CHECK(file.write(state) == ELOOP);
  CHECK(read_file(precious) == "keep");
  std::filesystem::remove(file.path());
  const auto write_under_limit = [&] {
    const rlimit little{1000, 1000};
    ::setrlimit(RLIMIT_FSIZE, &little);
    return file.write(state);
  };
  CHECK(run_in_child(write_under_limit).status == ENOSPC);
}

TEST_CASE_FIXTURE(saved_file, "no change of a byte does more than make it unreadable") {
  std::mt19937 random(16);
  text.erase(text.find_last_not_of(' ') + 1);
  int judged = 0;
  for (int round = 0; round < 500; ++round) {
    std::string changed = text;
    changed[random() % changed.size()] = "0123456789-\"{[e"[random() % 15];
    try {
      judged +=
          static_cast<int>(hangs::judge_processes({hangs::observe(hangs::parse_state(changed))}).size());
    } catch (const hangs::unreadable_state&) {
      continue;
    }
  }
  CHECK(judged > 10);
  CHECK(judged < 490);
}

TEST_CASE("a process id that has been used again is not taken for the process") {
  hangs::saved_state state;
  state.process = hangs::identify_this_process("run");
  CHECK(hangs::observe(state).life == hangs::life::running);
  --state.process.start;
  CHECK(hangs::observe(state).life == hangs::life::gone);
  state.process.machine = "another";
  CHECK(hangs::observe(state, state.written + 10s).life == hangs::life::running);
  CHECK(hangs::observe(state, state.written + 2min).life == hangs::life::unheard);
}

TEST_SUITE_END();
