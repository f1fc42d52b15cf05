#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include <gpuguard/timing.hpp>
#include <gpuguard/watch.hpp>

#include "stand_in/machine.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

using namespace std::chrono_literals;
using namespace support;
using gpuguard::status;
using stand_in::state;

namespace {

bool eventually(const std::function<bool()>& happened) {
  for (int tries = 0; tries < 3000 && !happened(); ++tries) std::this_thread::sleep_for(10ms);
  return happened();
}

bool has_sampled(const gpuguard::watch& watch, std::chrono::milliseconds time = 100ms) {
  return eventually([&] { return watch.time_throttled().back().watched >= time; });
}

/// Change the cards before a watch starts, and read `changes` after it has stopped.
struct watched_host {
  watched_host() {
    stand_in::reset(2);
    gpuguard::reset_timings();
    for (stand_in::card& card : state().cards) card.reasons = {0};
    options.interval = 10ms;
    options.fail_after = 1s;
    options.log = false;
    options.on_change = [this](const gpuguard::finding& change) { changes.push_back(change); };
  }

  /// Healthy for a few samples first.
  static void overheat(stand_in::card& card) {
    card.reasons = {0, 0, 0, 0x60};
    card.temperature_c = 80;
  }

  gpuguard::watch_options options;
  std::vector<gpuguard::finding> changes;
};

}  // namespace

TEST_SUITE_BEGIN("thread");

TEST_CASE_FIXTURE(watched_host, "a healthy card at its power cap raises nothing, and gets no context") {
  state().cards[0].reasons = {0x4};
  gpuguard::watch watch(options);
  REQUIRE(has_sampled(watch, 1200ms));
  CHECK_NOTHROW(watch.check());
  watch.stop();
  CHECK(changes.empty());
  CHECK(watch.report().status_of("thermal") == status::pass);
  CHECK(watch.time_throttled().at(0).throttled == 0ns);
  CHECK_FALSE(stand_in::has_context(0));
  CHECK(to_text(gpuguard::timings()) != mentions("throttled"));
}

TEST_CASE_FIXTURE(watched_host, "memory that grows is a warning, and does not end the run") {
  gpuguard::watch watch(options);
  const auto began = std::chrono::steady_clock::now();
  CHECK(eventually([&] {
    stand_in::stand_in_hold((3ULL << 20U) *
                            static_cast<unsigned>((std::chrono::steady_clock::now() - began) / 1ms));
    return watch.report().status_of("memory_growth") == status::warn;
  }));
  CHECK(watch.ok());
  watch.stop();
  stand_in::stand_in_hold(0);
  REQUIRE(changes.size() == 1);
  CHECK(changes[0].summary == mentions("GiB a minute, and will run out in about"));
}

TEST_CASE_FIXTURE(watched_host, "an Xid ends the run only if the hardware has failed") {
  const auto told_of = [this](std::vector<unsigned long long> xids) {
    changes.clear();
    state().cards[0].xids = std::move(xids);
    gpuguard::watch watch(options);
    REQUIRE(has_sampled(watch));
    watch.stop();
    CHECK(watch.ok() == (watch.report().status_of("driver") != status::fail));
    return changes.size() == 1 ? to_string(changes[0].status) + std::string(": ") + changes[0].summary
                               : std::to_string(changes.size());
  };
  CHECK(told_of({13, 31, 43, 45}) == "0");
  CHECK(told_of({63}) == mentions("warn: the driver reports Xid 63"));
  CHECK(told_of({45, 48, 63}) == mentions("fail: the driver reports Xid 48"));
}

TEST_CASE_FIXTURE(watched_host,
                  "a card that overheats is told of once, stops the loop, and shows in each report") {
  overheat(state().cards[1]);
  options.all_devices = options.log = true;
  gpuguard::set_tracing(true);
  { GPUGUARD_HOST_TIMER("step"); }
  const std::string log = capture_stderr([&] {
    gpuguard::watch watch(options);
    REQUIRE(eventually([&] { return !watch.ok(); }));
    REQUIRE(has_sampled(watch, 1500ms));
    CHECK(thrown_by<gpuguard::preflight_error>([&] { watch.check(); }).what() ==
          mentions("thermal: GPU 1 (Stand-in H100): the card is overheating"));
    CHECK(watch.time_throttled().at(0).throttled == 0ns);
    CHECK(watch.time_throttled().at(1).throttled > 1s);
  });
  gpuguard::set_tracing(false);
  REQUIRE(changes.size() == 1);
  CHECK(changes[0].status == status::fail);
  CHECK(occurrences(log, "overheating") == 1);
  CHECK(log == mentions("check the fans"));

  const gpuguard::timing_report report = gpuguard::timings();
  CHECK(to_text(report) == mentions("GPU 1 was throttled for "));
  CHECK(to_text(report) != mentions("GPU 0"));
  CHECK(to_csv(report) == mentions(",throttled,1,"));
  CHECK(parse_json(to_json(report))["throttling"][1]["throttled_ns"] > 1e9);

  const scratch_directory scratch;
  gpuguard::save_timings(scratch / "trace", gpuguard::timing_format::trace);
  std::map<std::string, nlohmann::json> last;
  const auto trace = parse_json(read_file(scratch / "trace"));
  for (const auto& event : trace["traceEvents"]) {
    if (event["ph"] == "C" && event["pid"] == 3) last[event["name"]] = event["args"];
  }
  CHECK(last["temperature"]["C"] == 80);
  CHECK(last["SM clock"]["MHz"] == 345);
  CHECK(last["throttled"]["now"] == 1);

  gpuguard::reset_timings();
  CHECK(gpuguard::timings().throttling.empty());
}

TEST_CASE_FIXTURE(watched_host, "flapping warns once, and does not stop the loop") {
  stand_in::card& card = state().cards[0];
  for (int i = 0; i < 500; ++i) card.reasons.push_back(i % 3 == 0 ? 0x20 : 0);
  card.temperature_c = 80;
  gpuguard::watch watch(options);
  REQUIRE(has_sampled(watch, 1200ms));
  watch.stop();
  CHECK(watch.ok());
  REQUIRE(changes.size() == 1);
  CHECK(changes[0].summary == mentions("briefly"));
}

TEST_CASE_FIXTURE(watched_host, "a GPU that is lost fails once") {
  state().cards[0].lost_after_samples = 3;
  gpuguard::watch watch(options);
  REQUIRE(eventually([&] { return !watch.ok(); }));
  std::this_thread::sleep_for(100ms);
  watch.stop();
  REQUIRE(changes.size() == 1);
  CHECK(changes[0].summary == mentions("fallen off the bus"));
}

TEST_CASE_FIXTURE(watched_host, "without NVML it says once that it sees nothing") {
  state().nvml_error = 9;
  gpuguard::watch watch(options);
  REQUIRE(
      eventually([&] { return watch.report().find("driver")->summary == mentions("not being watched"); }));
  std::this_thread::sleep_for(100ms);
  watch.stop();
  CHECK(watch.ok());
  CHECK(changes.size() == 1);
  CHECK(watch.report().status_of("thermal") == status::unknown);
}

TEST_CASE_FIXTURE(watched_host, "a slow call shows while it lasts, and is told of once when it ends") {
  gpuguard::watch watch(options);
  REQUIRE(has_sampled(watch));
  stand_in::stall_nvml(true);
  CHECK(eventually([&] { return watch.report().status_of("driver") == status::unknown; }));
  std::this_thread::sleep_for(100ms);
  const auto before = watch.time_throttled()[0].watched;
  stand_in::stall_nvml(false);
  REQUIRE(eventually([&] { return watch.time_throttled()[0].watched > before + 100ms; }));
  watch.stop();
  REQUIRE(changes.size() == 1);
  CHECK(changes[0].summary == mentions("NVML took"));
}

TEST_CASE_FIXTURE(watched_host, "it stops while NVML is still stuck, and tells nothing afterwards") {
  std::atomic<bool> callback_freed{false};
  {
    std::shared_ptr<void> tracker(nullptr, [&callback_freed](void*) { callback_freed = true; });
    options.on_change = [this, kept = std::move(tracker)](const gpuguard::finding& change) {
      changes.push_back(change);
    };
    const gpuguard::watch watch(options);
    options.on_change = nullptr;
    REQUIRE(has_sampled(watch));
    stand_in::stall_nvml(true);
    REQUIRE(eventually([] { return stand_in::stalled_calls() == 1; }));
  }
  CHECK(stand_in::stalled_calls() == 1);
  const std::size_t with_it = thread_count();
  stand_in::stall_nvml(false);
  CHECK(eventually([&] { return callback_freed && thread_count() == with_it - 1; }));
  CHECK(changes.empty());
}

TEST_CASE_FIXTURE(watched_host, "it does not sleep out its interval before it stops") {
  options.interval = 1h;
  options.quiet_time = 4h;
  const std::size_t before = thread_count();
  gpuguard::watch watch(options);
  CHECK(thread_count() == before + 1);
  REQUIRE(eventually([&] { return watch.report().status_of("thermal") == status::pass; }));
  watch.stop();
  CHECK(eventually([&] { return thread_count() == before; }));
}

// Under ThreadSanitizer this also shows that the watch is whole before its thread starts.
TEST_CASE_FIXTURE(watched_host, "the first callback may use its own watch") {
  state().cards[0].temperature_c = 88;
  struct trainer {
    explicit trainer(const gpuguard::watch_options& base) : watch(asking_the_watch(base)) {}
    gpuguard::watch_options asking_the_watch(gpuguard::watch_options base) {
      base.on_change = [this](const gpuguard::finding&) { gpus = watch.time_throttled().size(); };
      return base;
    }
    std::atomic<std::size_t> gpus{0};
    gpuguard::watch watch;
  };
  const trainer job(options);
  CHECK(eventually([&] { return job.gpus == 1; }));
}

TEST_CASE_FIXTURE(watched_host, "a callback may throw, or stop the watch") {
  state().cards[0].temperature_c = 88;
  const std::size_t before = thread_count();
  std::atomic<gpuguard::watch*> running{nullptr};
  options.on_change = [&](const gpuguard::finding&) {
    while (running == nullptr) std::this_thread::yield();
    running.load()->stop();
    throw std::runtime_error("no pager");
  };
  CHECK(capture_stderr([&] {
          gpuguard::watch watch(options);
          running = &watch;
          CHECK(eventually([&] { return thread_count() == before; }));
        }) == mentions("callback threw: no pager"));
}

TEST_CASE_FIXTURE(watched_host, "the destructor waits for a callback that has stopped the watch") {
  state().cards[0].temperature_c = 88;
  std::atomic<gpuguard::watch*> running{nullptr};
  std::atomic<int> stage{0};
  options.on_change = [&](const gpuguard::finding&) {
    while (running == nullptr) std::this_thread::yield();
    running.load()->stop();
    stage = 1;
    std::this_thread::sleep_for(200ms);
    stage = 2;
  };
  const std::size_t before = thread_count();
  {
    gpuguard::watch watch(options);
    running = &watch;
    REQUIRE(eventually([&] { return stage > 0; }));
  }
  CHECK(stage == 2);
  CHECK(eventually([&] { return thread_count() == before; }));
}

TEST_CASE_FIXTURE(watched_host, "two watches of one card count its time once") {
  const auto began = std::chrono::steady_clock::now();
  {
    const gpuguard::watch first(options);
    const gpuguard::watch second(options);
    REQUIRE(has_sampled(second, 300ms));
  }
  CHECK(gpuguard::timings().throttling.at(0).watched <= std::chrono::steady_clock::now() - began);
}

TEST_CASE_FIXTURE(watched_host, "a forked child can drop its parent's watch") {
  std::optional<gpuguard::watch> watch(std::in_place, options);
  REQUIRE(has_sampled(*watch));
  CHECK(run_in_child([&] {
          watch->check();
          watch.reset();
          _exit(7);
          return 0;
        }).status == 7);
}

TEST_CASE_FIXTURE(watched_host, "bad options are rejected") {
  const auto message = [this] {
    return std::string(thrown_by<gpuguard::error>([this] { gpuguard::watch{options}; }).what());
  };
  options.devices = {2};
  CHECK(message() == mentions("cannot watch GPU 2: CUDA sees 2"));
  state().init_error = 100;
  CHECK(message() == mentions("cuInit failed"));
  options.fail_after = -1s;
  CHECK(message() == mentions("cannot be negative"));
  options.interval = 20s;
  CHECK(message() == mentions("four intervals"));
}

TEST_SUITE_END();
