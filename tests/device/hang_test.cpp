#include <mutex>
#include <optional>
#include <thread>

#include <gpuguard/timing.hpp>
#include <gpuguard/watch.hpp>

#include "support/gpu.hpp"
#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

struct hang_watch {
  gpuguard::watch_options options() {
    gpuguard::watch_options chosen;
    chosen.hang_after = 1s;
    chosen.log = false;
    chosen.on_change = [this](const gpuguard::finding& change) {
      const std::lock_guard lock(mutex);
      if (change.check == "progress") changes.push_back(change);
    };
    return chosen;
  }

  /// Waits for it. It gives up before a gate does.
  gpuguard::finding change(std::size_t number) {
    for (int tries = 0; tries < 450; ++tries) {
      // The stand-in's streams move only during calls.
      static_cast<void>(cudaStreamQuery(bystander));
      std::this_thread::sleep_for(10ms);
      const std::lock_guard lock(mutex);
      if (changes.size() > number) return changes[number];
    }
    return {};
  }

  std::size_t count() {
    const std::lock_guard lock(mutex);
    return changes.size();
  }

  void step(const char* name) const {
    GPUGUARD_ASYNC_TIMER(name, work);
    keep_busy(work, 100us);
  }

  const stream work;
  const stream bystander;
  std::mutex mutex;
  std::vector<gpuguard::finding> changes;
  const gpuguard::watch watch{options()};
};

}  // namespace

TEST_SUITE_BEGIN("hangs");

TEST_CASE_FIXTURE(hang_watch,
                  "a stuck kernel is traced to its scope, stream and call, though the host is far ahead") {
  std::optional<gate> stuck;
  for (int call = 1; call <= 20; ++call) {
    GPUGUARD_ASYNC_TIMER("stuck step", work, gpuguard::scope_options().sample_every(100));
    step("forward");
    GPUGUARD_ASYNC_TIMER("backward", work);
    if (call == 7) stuck.emplace(work);
  }
  const gpuguard::finding alarm = change(0);
  CHECK(alarm.summary == mentions("in scope 'stuck step/backward', call 7, on stream "));
  CHECK(alarm.evidence == mentions("the last to finish was scope 'stuck step/forward', call 7"));
  CHECK_THROWS_AS(watch.check(), gpuguard::preflight_error);

  stuck.reset();
  CHECK_NOTHROW(watch.check());
  CHECK(change(1).status == gpuguard::status::pass);
}

TEST_CASE_FIXTURE(hang_watch, "a stuck phase is named, whether or not the GPU had finished the one before") {
  std::optional<gate> stuck;
  {
    GPUGUARD_ASYNC_TIMER("phased", work);
    gpuguard::async_timer phase("forward", work);
    SUBCASE("it had") { work.finish(); }
    SUBCASE("it had not") { keep_busy(work, 50ms); }
    phase.next("backward");
    stuck.emplace(work);
    phase.next("update");
  }
  CHECK(change(0).summary == mentions("in scope 'phased/backward', call "));
  CHECK(change(0).evidence == mentions("the last to finish was scope 'phased/forward'"));
  stuck.reset();
  CHECK(change(1).status == gpuguard::status::pass);
}

TEST_CASE_FIXTURE(hang_watch, "within an open scope, a stuck GPU is told from a host that launches nothing") {
  GPUGUARD_SYNC_TIMER("open", work);
  SUBCASE("stuck") {
    const gate stuck(work);
    CHECK(change(0).summary == mentions("in scope 'open', call "));
    CHECK_NOTHROW(watch.check());
  }
  SUBCASE("idle") {
    step("inner");
    CHECK(change(0).summary == mentions("no GPU scope has begun or ended"));
    CHECK_FALSE(watch.report().ok());
    CHECK_NOTHROW(watch.check());
  }
}

TEST_CASE_FIXTURE(
    hang_watch,
    "work outside any scope is placed before the next, and the stream that waits for it comes second") {
  const stream waiting;
  gate stuck(work);
  step("next");
  const gate also_stuck(waiting);
  { GPUGUARD_ASYNC_TIMER("second", waiting); }
  CHECK(change(0).summary == mentions("in work outside any scope, before scope 'next', call 1"));
  CHECK(change(0).evidence == mentions("| work before scope 'second'"));
  stuck.open();
}

TEST_CASE_FIXTURE(hang_watch, "a graph's replays count as progress, and a stuck one is traced") {
  const raw_pinned<gate_signals> signals(1);
  *signals.get() = {1, 0};
  const graph replayed(work, [&] {
    step("first");
    GPUGUARD_ASYNC_TIMER("gated", work);
    stall_until_open(work, signals.get());
    keep_busy(work, 20ms);
  });
  for (int replay = 0; replay < 100; ++replay) {
    replayed.launch();
    work.finish();
  }
  CHECK(count() == 0);
  signals.get()->open = 0;
  replayed.launch();
  CHECK(change(0).summary == mentions("in scope 'gated' of a graph's replay"));
  __atomic_store_n(&signals.get()->open, 1, __ATOMIC_SEQ_CST);
  work.finish();
}

TEST_CASE_FIXTURE(hang_watch, "neither the time before the first scope nor a slow queue raises an alarm") {
  std::this_thread::sleep_for(1500ms);
  CHECK(watch.report().status_of("progress") == gpuguard::status::skipped);
  for (int call = 0; call < 6; ++call) {
    GPUGUARD_ASYNC_TIMER("slow", work);
    keep_busy(work, 400ms);
  }
  work.finish();
  CHECK(count() == 0);
  CHECK(watch.report().status_of("progress") == gpuguard::status::pass);
}

TEST_CASE_FIXTURE(hang_watch, "scopes on ever new streams keep being marked") {
  for (int i = 0; i < 5000; ++i) {
    const stream fresh;
    { GPUGUARD_ASYNC_TIMER("brief", fresh); }
    fresh.finish();
  }
  GPUGUARD_ASYNC_TIMER("at last", work);
  const gate stuck(work);
  CHECK(change(0).summary == mentions("in scope 'at last'"));
}

TEST_CASE("a limit under a second is refused") {
  gpuguard::watch_options options;
  options.hang_after = 10ms;
  CHECK(std::string(thrown_by<gpuguard::error>([&] { gpuguard::watch{options}; }).what()) ==
        mentions("a second or more"));
}

TEST_SUITE_END();
