#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <thread>

#include <gpuguard/tuning.hpp>
#include <gpuguard/detail/tuning/cache.hpp>
#include <gpuguard/detail/tuning/solver.hpp>

#include "support/host.hpp"
#include "support/text.hpp"

using namespace std::chrono_literals;
using namespace support;
using namespace gpuguard::detail;
namespace fs = std::filesystem;

namespace {

cache_key key_for(const std::string& shape, const std::string& platform = "H200, driver 580") {
  return {"work", shape, platform};
}

race_result plan(const std::string& name = "fast") { return {name, 1ms, 3ms}; }

struct cache_on_disk {
  scratch_directory scratch;
  std::string path = scratch / "plans";

  std::string add(const std::string& shape) const {
    return capture_stderr([&] { cache_file(path).add(key_for(shape), plan()); });
  }
  [[nodiscard]] bool has(const std::string& shape) const {
    return cache_file(path).find(key_for(shape)).has_value();
  }
};

}  // namespace

TEST_SUITE_BEGIN("cache");

TEST_CASE("format 1 opens whole, and is written as it was") {
  const std::string stored = read_file(FIXTURES "/tuning/format-1.cache");
  const cache_content content = parse_cache(stored);
  CHECK(content.damaged_lines == 0);
  REQUIRE(content.plans.size() == 2);
  const race_result& found = content.plans.at({"name\twith 100%\nbreaks é", "8x8", "Stand-in H100"});
  CHECK(found.winner == "tile 64");
  CHECK(found.time == 1500ns);
  CHECK(found.heuristic_time == 4000ns);
  CHECK(cache_text(content.plans) == stored);
}

TEST_CASE("any text survives, and any changed byte costs at most the lines that it touches") {
  std::mt19937 random(6);
  const auto text = [&random] {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    return bytes;
  };
  cached_plans plans;
  for (int i = 0; i < 20; ++i) plans[{text(), text(), text()}] = plan(text());
  const std::string whole = cache_text(plans);
  REQUIRE(parse_cache(whole).plans.size() == plans.size());

  const std::size_t heading = whole.find('\n') + 1;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string changed = whole;
    changed[heading + random() % (whole.size() - heading)] = static_cast<char>(random());
    const cache_content content = parse_cache(changed);
    REQUIRE(content.plans.size() + 2 >= plans.size());
    for (const auto& [key, found] : content.plans) REQUIRE(found.winner == plans.at(key).winner);
  }
}

TEST_CASE_FIXTURE(cache_on_disk, "saved again by an editor, it reads the same") {
  add("a");
  scratch.write("plans", "\xEF\xBB\xBF" + replace_all(read_file(path), "\n", " \r\n\r\n"));
  CHECK(capture_stderr([&] { CHECK(has("a")); }).empty());
}

TEST_CASE_FIXTURE(cache_on_disk, "a damaged line is warned of, and the rest is kept") {
  add("a");
  add("b");
  const std::string whole = read_file(path);
  scratch.write("plans", whole.substr(0, whole.size() - 9));
  CHECK(add("c") == mentions("1 damaged line"));
  CHECK(has("a"));
  CHECK_FALSE(has("b"));
  CHECK(has("c"));
}

TEST_CASE_FIXTURE(cache_on_disk, "another platform's plan is warned of, never used, and kept") {
  add("a");
  cache_file cache(path);
  const cache_key upgraded = key_for("a", "H200, driver 590");
  CHECK(capture_stderr([&] { CHECK_FALSE(cache.find(upgraded)); }) ==
        mentions("was tuned for H200, driver 580"));
  cache.add(upgraded, plan("other"));
  CHECK(cache.find(key_for("a"))->winner == "fast");
  CHECK(cache.find(upgraded)->winner == "other");
}

TEST_CASE("a file that is not ours is never overwritten") {
  for (const auto& [content, reason] : std::map<std::string, std::string>{
           {"weights\n", "not a tuning cache"},
           {std::string(100, '\0'), "not a tuning cache"},
           {std::string("\xFF\xFEg\0p\0", 6), "UTF-8"},
           {"gpuguard tuning cache, format 2\nnew things\n", "from a newer gpuguard"},
           {"gpuguard tuning cache, format 1\n" + std::string(cache_file::most_bytes, '\n'), "too large"}}) {
    cache_on_disk disk;
    disk.scratch.write("plans", content);
    CHECK(disk.add("a") == mentions(reason));
    CHECK((read_file(disk.path) == content));
  }
}

TEST_CASE_FIXTURE(cache_on_disk, "a path that cannot hold a cache is a warning") {
  SUBCASE("a directory") {
    fs::create_directory(path);
    CHECK(add("a") == mentions("not a regular file"));
  }
  SUBCASE("a pipe") {
    REQUIRE(mkfifo(path.c_str(), 0600) == 0);
    CHECK(add("a") == mentions("not a regular file"));
  }
  SUBCASE("in a missing directory") {
    path += "/deeper";
    CHECK(add("a") == mentions("No such file"));
  }
  CHECK_FALSE(has("a"));
}

TEST_CASE_FIXTURE(cache_on_disk, "an empty file is taken, through a link too") {
  fs::create_symlink(scratch.write("real", ""), path);
  CHECK(add("a").empty());
  CHECK(has("a"));
  CHECK(fs::is_symlink(path));
}

TEST_CASE_FIXTURE(cache_on_disk, "a read-only cache is read, and what it missed is saved once it can be") {
  add("a");
  fs::permissions(path, fs::perms::owner_read);
  cache_file cache(path);
  CHECK(capture_stderr([&] { cache.add(key_for("b"), plan()); }) == mentions("cannot be written"));
  CHECK(has("a"));
  CHECK_FALSE(has("b"));
  fs::permissions(path, fs::perms::owner_all);
  cache.add(key_for("c"), plan());
  CHECK(has("b"));
}

TEST_CASE_FIXTURE(cache_on_disk, "an open cache follows what others do to the file") {
  cache_file cache(path);
  cache.add(key_for("a"), plan());
  const std::string written = read_file(path);

  SUBCASE("a change that keeps the size and the time") {
    const auto time = fs::last_write_time(path);
    scratch.write("plans", cache_text({{key_for("b"), plan()}}));
    fs::last_write_time(path, time);
    REQUIRE(fs::file_size(path) == written.size());
    cache.add(key_for("c"), plan());
    CHECK(has("b"));
  }
  SUBCASE("a stranger's file in its place") {
    scratch.write("plans", "weights\n");
    CHECK(capture_stderr([&] { cache.add(key_for("b"), plan()); }) == mentions("not a tuning cache"));
    CHECK(read_file(path) == "weights\n");
  }
  SUBCASE("the same text again after it could not be read") {
    fs::remove(path);
    fs::create_directory(path);
    CHECK(capture_stderr([&] { CHECK_FALSE(cache.find(key_for("b"))); }) == mentions("not a regular file"));
    fs::remove(path);
    scratch.write("plans", written);
    CHECK(cache.find(key_for("a")));
  }
  SUBCASE("an earlier text again") {
    cache.add(key_for("b"), plan());
    scratch.write("plans", written);
    cache.add(key_for("c"), plan());
    CHECK(read_file(path) == cache_text({{key_for("a"), plan()}, {key_for("c"), plan()}}));
  }
}

TEST_CASE_FIXTURE(cache_on_disk, "a lock that is never freed is given up on") {
  const file_lock held(path, 0ms);
  REQUIRE(held.failure().empty());
  CHECK(file_lock(path, 20ms).failure() == mentions("locked"));
}

TEST_CASE_FIXTURE(cache_on_disk, "a process killed in mid-write loses no earlier entry, and holds no lock") {
  for (int i = 0; i < 20; ++i) add(std::to_string(i));
  const std::string before = read_file(path);
  const outcome killed = run_in_child([&] {
    // The kernel ends the process at its first write in that directory.
    const int writes = ::inotify_init();
    ::inotify_add_watch(writes, std::filesystem::path(path).parent_path().c_str(), IN_MODIFY);
    ::fcntl(writes, F_SETOWN, ::getpid());
    ::fcntl(writes, F_SETFL, O_ASYNC);
    cache_file(path).add(key_for("unlucky"), plan());
    return 0;
  });
  CHECK(killed.status == 128 + SIGIO);
  const outcome limited = run_in_child([&] {
    const rlimit half{before.size() / 2, before.size() / 2};
    setrlimit(RLIMIT_FSIZE, &half);
    cache_file(path).add(key_for("too large"), plan());
    return 0;
  });
  CHECK(limited.status == 0);
  CHECK(read_file(path) == before);
  CHECK(add("after").empty());
  CHECK(parse_cache(read_file(path)).plans.size() == 21);
}

TEST_CASE_FIXTURE(cache_on_disk, "eight writers at once lose nothing, and a reader never sees half a file") {
  constexpr int each = 20;
  add("earlier");
  std::vector<pid_t> writers;
  for (int writer = 0; writer < 8; ++writer) {
    writers.push_back(fork());
    REQUIRE(writers.back() >= 0);
    if (writers.back() != 0) continue;
    cache_file cache(path);
    for (int i = 0; i < each; ++i) cache.add(key_for(cat(writer, " ", i)), plan());
    _exit(0);
  }
  std::size_t seen = 1;
  for (const pid_t writer : writers) {
    for (; waitpid(writer, nullptr, WNOHANG) == 0; std::this_thread::sleep_for(1ms)) {
      const cache_content content = parse_cache(read_file(path));
      REQUIRE(content.damaged_lines == 0);
      REQUIRE(content.plans.size() >= seen);
      seen = content.plans.size();
    }
  }
  CHECK(parse_cache(read_file(path)).plans.size() == 1 + writers.size() * each);
}

TEST_CASE("the report shows the gain, and names stay text") {
  tuning_history ledger;
  ledger.add({"a\"b\n\x1b[2J", "8x8", ""}, plan(), gpuguard::plan_origin::timed, 50ms, 2);
  const std::string text = to_text(ledger.report());
  CHECK(text == mentions("3.00x"));
  CHECK(text == mentions("a\"b\\n\\x1b[2J: 8x8"));
  const auto json = parse_json(to_json(ledger.report()));
  CHECK(json["problems"][0]["operation"] == "a\"b\n\x1b[2J");
  CHECK(json["heuristic_time_ns"] == 3'000'000);
  CHECK(json["search_time_ns"] == 50'000'000);
}

TEST_CASE("many shapes that have paid for their tuning raise no warning") {
  tuning_history ledger;
  const std::string said = capture_stderr([&] {
    for (int shape = 0; shape < 100; ++shape) {
      ledger.add(key_for(cat(shape)), plan(), gpuguard::plan_origin::timed, 50ms, 2);
      for (int step = 0; step < 30; ++step) REQUIRE(ledger.use(key_for(cat(shape))));
    }
  });
  CHECK(said.empty());
}

TEST_SUITE_END();
