// The ledger of memory, and the rules that judge it.

#include <cmath>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/memory_ledger.hpp>
#include <gpuguard/detail/record/python_memory.hpp>

#include "explain/simulated_loop.hpp"
#include "io/recording_reader.hpp"
#include "report/comparison_formats.hpp"
#include "support/host.hpp"

using namespace support;

namespace {

constexpr std::uint64_t mebibyte = 1 << 20;
constexpr std::uint64_t gibibyte = 1 << 30;

/// Steps of 50 ms on a card of 80 GiB, each of which needs 10 GiB for a moment. `mib_kept` gives what a step
/// keeps. Returns the first step at which there is a warning, looking each second; 0 if there is none.
int first_warning(int steps, const std::function<double(int)>& mib_kept) {
  gpuguard::recording run;
  run.memory.step = 50ms;
  gpuguard::gpu_memory& gpu = run.memory.gpus.emplace_back();
  gpu.capacity = 80 * gibibyte;
  for (int step = 0; step < steps; step += 4) {
    const auto floor = static_cast<std::uint64_t>(
        std::min({mib_kept(step), mib_kept(step + 1), mib_kept(step + 2), mib_kept(step + 3)}) * mebibyte);
    const std::uint64_t peak = floor + 10 * gibibyte;
    gpuguard::detail::add_memory_sample(gpu.samples,
                                        {step * 50ms, (step + 4) * 50ms, floor, peak, peak, peak});
    gpu.peak =
        gpu.latest = {(step + 4) * 50ms, peak, peak, {}, {{gpuguard::pool_kind::pytorch, floor, peak}}};
    REQUIRE(gpu.samples.size() < 512);
    if (step % (20 * (1 + step / 1000)) == 0 && gpuguard::explain(run).find("memory_growth") != nullptr)
      return step;
  }
  return 0;
}

/// 8 micro-batches that are bound by their launches, and take 2 GiB above the 10 GiB that stay.
gpuguard::recording accumulating(std::uint64_t capacity, const std::string& kernel = "gelu_backward",
                                 bool has_one_loss = true) {
  simulated_loop loop;
  loop.run.framework = gpuguard::framework::pytorch;
  loop.repeat(12, [&](simulated_loop& own, int) {
    for (int part = 0; part < 8; ++part) {
      own.in("train.py:" + std::to_string(has_one_loss ? 10 : 10 + part) + " main", [&] {
        own.in(gpuguard::frame_kind::module, "Net", [&] {
          own.launch("gemm", 3us, 20);
          own.in(gpuguard::frame_kind::backward, "MmBackward0", [&] { own.launch(kernel, 3us, 40); });
        });
      });
    }
    own.in("torch/optim/optimizer.py:1 wrapper", [&] { own.update(); });
  });
  const gpuguard::memory_census peak{
      1ms, 12 * gibibyte, 12 * gibibyte, {}, {{gpuguard::pool_kind::pytorch, 12 * gibibyte, 12 * gibibyte}}};
  loop.run.memory.gpus = {{0, capacity, {{0ns, loop.elapsed(), 10 * gibibyte, 12 * gibibyte}}, peak, peak}};
  return loop.run;
}

/// The share of the run after which its growth is first warned of; 1 if it never is. Only the peak has
/// owners.
double share_before_warning(gpuguard::recording run) {
  run.memory.has_ended = false;
  gpuguard::gpu_memory& gpu = run.memory.gpus.at(0);
  const nanoseconds end = gpu.latest.at;
  gpu.latest = gpu.peak;
  for (const gpuguard::memory_sample& each : gpu.samples) {
    gpu.latest.at = each.end;
    if (warnings_of(gpuguard::explain(run)) == mentions("memory_growth"))
      return gpuguard::detail::share_of(each.end - run.memory.steady_since, end - run.memory.steady_since);
  }
  return 1;
}

struct small_ledger {
  gpuguard::detail::owner_budget budget;
  gpuguard::detail::memory_ledger ledger{budget, [] { return 1s; }};

  void add(std::uintptr_t key, std::uint64_t bytes, std::uint32_t line) {
    ledger.add({key, bytes}, gpuguard::detail::block_owner{static_cast<gpuguard::stack_id>(line)});
  }
};

}  // namespace

TEST_SUITE_BEGIN("memory");

TEST_CASE("a leak is told long before it fills the card") {
  for (const double mib : {0.05, 1.0, 38.0, 500.0}) {
    const int last = static_cast<int>(66 * 1024 / mib);
    const int first = first_warning(std::min(last, 8000), [mib](int step) { return 4096 + mib * step; });
    CHECK_MESSAGE((first > 0 && first < last / 3), mib, " MiB a step is told at ", first);
  }
  // It begins late, comes once in each epoch, or hides under noise.
  CHECK(first_warning(21'000, [](int step) { return 4096 + 38.0 * std::max(step - 20'000, 0); }) > 20'000);
  CHECK(first_warning(8000, [](int step) { return 4096 + 200 * (step - step % 300) / 300.0; }) > 0);
  std::mt19937 random(1);
  CHECK(first_warning(8000, [&](int step) { return 4096 + step + static_cast<double>(random() % 500); }) > 0);
}

TEST_CASE("what comes to an end by itself is no leak") {
  CHECK(first_warning(8000, [](int step) { return 4096 + 20.0 * std::min(step, 300); }) == 0);
  CHECK(first_warning(8000, [](int step) { return 4096 + 30'000 * (1 - std::exp(-step / 20.0)); }) == 0);
  CHECK(first_warning(8000, [](int step) { return step < 1000 ? 4096 : 30'000; }) == 0);
  CHECK(first_warning(8000, [](int step) { return 4096 + 10.0 * (step % 500); }) == 0);
  for (unsigned seed = 0; seed < 5; ++seed) {
    std::mt19937 random(seed);
    CHECK(first_warning(3000, [&](int) { return 4096 + static_cast<double>(random() % 20'000); }) == 0);
  }
}

TEST_CASE("the micro-batch that is advised divides the step, and fits") {
  const auto fix_on = [](std::uint64_t gib) {
    const gpuguard::explanation why = gpuguard::explain(accumulating(gib * gibibyte));
    return why.find("headroom") != nullptr ? why.find("headroom")->fix : "none";
  };
  CHECK(fix_on(80) == mentions("8 times as large, so that their number in a step falls to 1"));
  // Seven would fit in four fifths of this one.
  CHECK(fix_on(31) == mentions("4 times as large, so that their number in a step falls to 2"));
  CHECK(fix_on(16) == "none");
  CHECK(edits_of(gpuguard::explain(accumulating(80 * gibibyte, "batch_norm_backward_kernel")), "headroom") ==
        "none");
  CHECK(edits_of(gpuguard::explain(accumulating(80 * gibibyte, "gelu_backward", false)), "headroom") ==
        "none");
}

TEST_CASE("a comparison says how the peak moved") {
  const gpuguard::recording before = accumulating(80 * gibibyte);
  gpuguard::recording after = before;
  after.memory.gpus[0].peak = {
      1ms, 20 * gibibyte, 20 * gibibyte, {}, {{gpuguard::pool_kind::pytorch, 15 * gibibyte, 20 * gibibyte}}};
  const reporting::analysed_run earlier = reporting::analyse(before, gpuguard::explain(before));
  const reporting::analysed_run later = reporting::analyse(after, gpuguard::explain(after));
  const std::string text = to_text(compare(earlier, later, std::nullopt));
  CHECK(text == mentions("12.0 GiB  15.0 GiB  +3.00 GiB  peak"));
  CHECK(text == mentions("0 B  5.00 GiB  +5.00 GiB  cache"));
}

TEST_CASE_FIXTURE(small_ledger, "the holders of the peak are those of its instant") {
  std::mt19937 random(7);
  std::map<std::uintptr_t, std::pair<std::uint32_t, std::uint64_t>> live;
  std::map<gpuguard::stack_id, std::uint64_t> at_peak;
  std::uint64_t total = 0;
  std::uint64_t peak = 0;
  for (int i = 0; i < 5000; ++i) {
    const std::uintptr_t key = 256 * (1 + random() % 40);
    if (const auto freed = live.extract(key)) {
      total -= freed.mapped().second;
      ledger.remove(key);
      continue;
    }
    live[key] = {1 + random() % 6, (1 + random() % 50) * mebibyte};
    add(key, live[key].second, live[key].first);
    total += live[key].second;
    if (total <= peak) continue;
    peak = total;
    at_peak.clear();
    for (const auto& entry : live)
      at_peak[static_cast<gpuguard::stack_id>(entry.second.first)] += entry.second.second;
  }
  const gpuguard::gpu_memory gpu = ledger.summary(2s).at(0);
  std::map<gpuguard::stack_id, std::uint64_t> found;
  for (const gpuguard::memory_site& each : gpu.peak.sites) found[each.stack] = each.bytes;
  CHECK(found == at_peak);
  CHECK(gpu.peak.pools.at(0).live == peak);
  CHECK(gpu.latest.pools.at(0).live == total);
}

TEST_CASE_FIXTURE(small_ledger,
                  "blocks that are never freed, from lines that never repeat, take bounded room") {
  using gpuguard::detail::memory_ledger;
  for (std::uint32_t i = 1; i < memory_ledger::most_blocks + 1000; ++i) add(std::uintptr_t{256} * i, 1, i);
  const gpuguard::gpu_memory gpu = ledger.summary(2s).at(0);
  CHECK(gpu.latest.pools.at(0).live == memory_ledger::most_blocks);
  CHECK(gpu.latest.sites.size() == 4000);
}

TEST_CASE_FIXTURE(small_ledger,
                  "small blocks get their lines only in a close look, which a new peak begins") {
  int noted = 0;
  for (int i = 0; i < 1'000'000; ++i) noted += budget.allows(512) ? 1 : 0;
  CHECK(noted == 100'000);
  CHECK(budget.allows(16 * mebibyte));
  ledger.change_in_pytorch({256, 512}, 512, 2 * mebibyte, std::nullopt);
  CHECK_FALSE(budget.allows(512));
  ledger.change_in_pytorch({512, mebibyte}, mebibyte + 512, 2 * mebibyte, std::nullopt);
  CHECK(budget.allows(512));
}

TEST_CASE("the short way of counting tensors keeps the same books as the long one") {
  std::mt19937 random(29);
  std::array<small_ledger, 2> both;
  std::array<std::map<std::uintptr_t, std::uint64_t>, 2> tensors;
  std::array<std::uint64_t, 2> live{};
  std::array<std::uint64_t, 2> reserved{};
  std::uint32_t gpu = 0;
  int counted = 0;
  for (int change = 1; change <= 20'000; ++change) {
    if (random() % 50 == 0) gpu = 1 - gpu;
    const std::uintptr_t key = 512 * (1 + random() % 64 + 64 * gpu);
    const auto freed = tensors[gpu].extract(key);
    const std::uint64_t bytes = freed ? 0 : tensors[gpu][key] = 512 * (1 + random() % 4096);
    live[gpu] = freed ? live[gpu] - freed.mapped() : live[gpu] + bytes;
    reserved[gpu] = std::max(random() % 500 == 0 ? 0 : reserved[gpu], live[gpu]);
    const gpuguard::detail::new_block block{key, bytes, gpu, gpuguard::pool_kind::pytorch};
    std::optional<gpuguard::detail::block_owner> owner;
    if (bytes > 0 && random() % 8 == 0) owner.emplace().instance = key;
    both[0].ledger.change_in_pytorch(block, live[gpu], reserved[gpu], owner);
    if (!owner && both[1].ledger.try_to_count(block, live[gpu], reserved[gpu])) {
      ++counted;
    } else {
      both[1].ledger.catch_up();
      both[1].ledger.change_in_pytorch(block, live[gpu], reserved[gpu], owner);
    }

    const std::uint64_t drivers_block = random() % 40 == 0 ? 1 + random() % (16 * mebibyte) : 0;
    std::array<gpuguard::recording, 2> runs;
    for (std::size_t i = 0; i < both.size(); ++i) {
      if (drivers_block > 0 || change % 100 == 0) both[i].ledger.catch_up();
      if (drivers_block > 0) both[i].ledger.add({gibibyte, drivers_block, gpu}, std::nullopt);
      if (change == 18'000) both[i].ledger.fail(gpu, {gibibyte, gpuguard::pool_kind::pytorch}, 1s);
      if (change % 100 != 0) continue;
      both[i].ledger.add_reading(gpu, {}, std::nullopt, change * 1s);
      runs[i].memory.gpus = both[i].ledger.summary(1s);
    }
    if (change % 100 == 0) REQUIRE(to_json(runs[0]) == to_json(runs[1]));
  }
  CHECK(counted > 10'000);
}

TEST_CASE_FIXTURE(small_ledger, "a block that the driver is still freeing does not count with the context") {
  add(256, 4 * gibibyte, 1);
  const gpuguard::detail::card_memory card{80 * gibibyte, 6 * gibibyte, 5 * gibibyte, {}};
  for (int i = 0; i < 3; ++i) ledger.add_reading(0, card, 4 * gibibyte, 1s);
  ledger.remove(256);
  for (int i = 0; i < 3; ++i) ledger.add_reading(0, card, std::nullopt, 2s);
  CHECK(ledger.summary(2s).at(0).peak.held == 5 * gibibyte);
}

TEST_CASE("the size is read from JAX's and CuPy's messages") {
  using gpuguard::detail::size_asked_in;
  CHECK(size_asked_in("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 7.5GiB.") ==
        15 * gibibyte / 2);
  CHECK(size_asked_in("Out of memory while trying to allocate 8589934592 bytes.") == 8 * gibibyte);
  CHECK(size_asked_in("Out of memory allocating 4,194,304 bytes (allocated so far: 12 bytes).") ==
        4 * mebibyte);
  CHECK(size_asked_in("GPU 0 is out of memory") == 0);
}

// These are the cases of bench/memory.py, from a real GPU. Each row has a name, the line and the edits.
TEST_CASE("each recorded fault gets its cause and its line, and each healthy program gets nothing") {
  std::ifstream rows(FIXTURES "/memory/verdicts.txt");
  int count = 0;
  for (std::string row; std::getline(rows, row); ++count) {
    std::string name;
    std::istringstream(row) >> name;
    const gpuguard::recording run = io::load_recording(FIXTURES "/memory/" + name + ".json.gz");
    const gpuguard::explanation why = gpuguard::explain(run);
    std::string found = name;
    for (const char* check : {"out_of_memory", "memory_growth", "headroom"}) {
      const gpuguard::step_finding* each = why.find(check);
      if (each == nullptr || each->status == gpuguard::status::pass || found != name) continue;
      found = gpuguard::detail::cat(name, " ", check, " ", each->source.empty() ? "-" : each->source, " ",
                                    edits_of(why, check));
    }
    CHECK_MESSAGE(found == row, to_text(why));
    if (row == name) CHECK_MESSAGE(share_before_warning(run) == 1, name);
    if (why.find("out_of_memory") != nullptr && why.find("memory_growth") != nullptr)
      CHECK_MESSAGE(share_before_warning(run) < 0.5, name);
  }
  CHECK(count > 30);
}

TEST_SUITE_END();
