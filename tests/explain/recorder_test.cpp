// The recorder, on the stand-in CUPTI.

#include <thread>

#include <gpuguard/explain.hpp>
#include <gpuguard/timing.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>
#include <gpuguard/detail/record/host_sampler.hpp>

#include "io/recording_reader.hpp"
#include "stand_in/cupti.hpp"
#include "stand_in/machine.hpp"
#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

constexpr int line_of_wait = __LINE__ + 4;
void check_weights() {
  for (int layer = 0; layer < 50; ++layer) {
    stand_in_launch("_Z4normPf", 10'000);
    stand_in_wait();
    stand_in_pass(50'000);
  }
}

void train(int steps) {
  for (int step = 0; step < steps; ++step) {
    GPUGUARD_RANGE("step");
    {
      GPUGUARD_HOST_TIMER("forward");
      stand_in_launch("gemm", 2'000'000);
    }
    check_weights();
  }
}

std::string problem_of_recorder() {
  std::string problem;
  const std::string said = capture_stderr([&] { problem = gpuguard::recorder().stop().problem; });
  CHECK(said == "gpuguard: not recording: " + problem + "\n");
  return problem;
}

}  // namespace

TEST_SUITE_BEGIN("recorder");

TEST_CASE("a recording has the program's steps, scopes, kernels and source lines, and nothing from before") {
  train(2);
  gpuguard::recorder recorder;
  stand_in_lose_records(3);
  train(10);
  const gpuguard::explanation why = gpuguard::explain(recorder.stop());
  INFO(to_text(why));
  CHECK_FALSE(stand_in_is_in_use());
  CHECK(why.steps == 10);
  CHECK(why.gpu_name == "Stand-in H100");
  CHECK(why.lost_records == 3);
  CHECK(why.kernels.at(1).name == "norm(float*)");
  CHECK(why.scopes.at(1).name == "forward");
  CHECK(why.scopes.at(1).kernel_time == 20ms);
  CHECK(why.findings.at(0).evidence == "cudaStreamSynchronize, 50 times a step, from recorder_test.cpp:" +
                                           std::to_string(line_of_wait) + " in check_weights");
  CHECK(recorder.stop().work.empty());
}

TEST_CASE("records that are lost after the last buffer are counted") {
  gpuguard::recorder recorder;
  stand_in_lose_records(3);
  CHECK(recorder.stop().lost_records == 3);
}

TEST_CASE("a recording has the GPU's peaks, and its activity where NVML has that") {
  for (const bool has_activity : {true, false}) {
    stand_in::state().cards[0].sm_activity_percent = has_activity ? std::optional(80.0) : std::nullopt;
    gpuguard::recorder recorder;
    train(1);
    const gpuguard::recording run = recorder.stop();
    const gpuguard::gpu_utilisation use = gpuguard::explain(run).utilisation;
    CHECK(use.peak_flops_per_second.value() == doctest::Approx(989e12).epsilon(0.005));
    CHECK(use.peak_bytes_per_second.value() == doctest::Approx(3.35e12).epsilon(0.005));

    const gpuguard::detail::nvml_session nvml;
    gpuguard::detail::nvml::device card = nullptr;
    REQUIRE(nvml.by_bus_id("0000:01:00.0", &card) == 0);
    gpuguard::detail::activity_meter meter(nvml, card);
    gpuguard::device_sample sample;
    meter.add_to(sample);
    CHECK_FALSE(sample.sm_percent);
    meter.add_to(sample);
    const auto percent = [has_activity](int value) {
      return has_activity ? std::optional(value) : std::nullopt;
    };
    CHECK(std::tuple(sample.sm_percent, sample.tensor_percent, sample.dram_percent) ==
          std::tuple(percent(80), percent(40), percent(20)));
  }
}

TEST_CASE("scopes inside a capture get the graph's kernels, below the scope that launches it") {
  gpuguard::recorder recorder;
  {
    GPUGUARD_RANGE("set-up");
    stand_in_begin_capture();
    {
      GPUGUARD_RANGE("forward");
      stand_in_launch("embed", 1'000'000);
      GPUGUARD_RANGE("attention");
      stand_in_launch("flash", 2'000'000);
    }
    stand_in_launch("update", 4'000'000);
    stand_in_end_capture();
  }
  for (int step = 0; step < 10; ++step) {
    GPUGUARD_RANGE("step");
    stand_in_launch_graph();
  }
  const scratch_directory scratch;
  save_recording(recorder.stop(), scratch / "run.json");
  const gpuguard::explanation why = gpuguard::explain(io::load_recording(scratch / "run.json"));
  std::string found;
  for (const gpuguard::scope_total& each : why.scopes)
    found +=
        gpuguard::detail::cat(each.depth, " ", each.name, " ", each.calls, " ", each.kernel_time / 1ms, ";");
  CHECK(found == "0 step 10 70;1 forward 10 30;2 attention 10 20;");
}

TEST_CASE("each launch has its own line and its shape, and a wait has its stream") {
  gpuguard::recorder recorder;
  constexpr std::uint32_t first_line = __LINE__ + 2;
  for (int step = 0; step < 9; ++step) {
    stand_in_launch("gemm", 3'000'000);
    stand_in_launch("gemm", 1'000'000);
    stand_in_wait();
  }
  const gpuguard::recording run = recorder.stop();
  CHECK(std::tuple(run.work[0].shape.blocks, run.work[0].shape.threads) == std::tuple(144U, 256));
  CHECK(run.calls.back().stream == 7);
  const gpuguard::explanation why = gpuguard::explain(run);
  REQUIRE(why.lines.size() >= 2);
  CHECK(std::tuple(why.lines[0].file, why.lines[0].line, why.lines[0].gpu_time) ==
        std::tuple("recorder_test.cpp", first_line, 3ms));
  CHECK(std::tuple(why.lines[1].line, why.lines[1].gpu_time) == std::tuple(first_line + 1, 1ms));
}

TEST_CASE("graphs that leave no trace are not taken for a GPU without work") {
  stand_in_begin_capture();
  stand_in_launch("conditional", 1000);
  stand_in_end_capture();
  stand_in_go_blind(true);
  gpuguard::recorder recorder;
  for (int step = 0; step < 9; ++step) stand_in_launch_graph();
  CHECK(recorder.stop().problem == mentions("made before the recording began"));
  stand_in_go_blind(false);
}

TEST_CASE("a copy has its size, its kind of memory and its call") {
  gpuguard::recorder recorder;
  stand_in_upload(1 << 20);
  const gpuguard::recording run = recorder.stop();
  REQUIRE(run.work.size() == 1);
  CHECK(std::tuple(run.work[0].kind, run.work[0].bytes, run.work[0].pageable) ==
        std::tuple(gpuguard::work_kind::upload, 1U << 20U, true));
  const auto count = std::count_if(run.calls.begin(), run.calls.end(), [&](const gpuguard::host_call& call) {
    return call.id == run.work[0].call;
  });
  CHECK(count == 1);
}

TEST_CASE("a long recording keeps its latest work, each piece with its call") {
  gpuguard::recorder recorder;
  for (int i = 0; i < 520'000; ++i) stand_in_launch(i < 519'999 ? "early" : "last", 1000);
  const gpuguard::recording run = recorder.stop();
  CHECK(run.work.size() <= 512'000);
  CHECK(run.work.size() >= 440'000);
  CHECK(run.dropped_records > 0);
  CHECK(run.text(run.work.back().name) == "last");
  CHECK(run.work.front().call >= run.calls.front().id);
}

TEST_CASE("threads may launch while recorders come and go, and a forked child leaves its parent's alone") {
  std::atomic<bool> done{false};
  std::thread worker([&] {
    while (!done) {
      GPUGUARD_RANGE("beside");
      stand_in_launch("beside", 1000);
      std::this_thread::sleep_for(50us);
    }
  });
  for (int i = 0; i < 5; ++i) CHECK(gpuguard::recorder().stop().problem.empty());
  done = true;
  worker.join();

  gpuguard::recorder recorder;
  stand_in_launch("own", 1000);
  CHECK(run_in_child([&]() -> int { std::_Exit(recorder.stop().work.empty() ? 0 : 1); }).status == 0);
  CHECK(recorder.stop().work.size() == 1);
}

TEST_CASE("where it cannot record, it says why and the program goes on") {
  {
    const gpuguard::recorder first;
    CHECK(problem_of_recorder() == "another gpuguard::recorder is running");
  }
  stand_in_refuse(39);
  CHECK(problem_of_recorder() == mentions("another profiler"));
  stand_in_refuse(15);
  CHECK(problem_of_recorder() == mentions("older than this CUPTI"));
  stand_in_refuse(0);

  stand_in_go_blind(true);
  gpuguard::recorder recorder;
  train(3);
  CHECK(recorder.stop().problem == mentions("older than the GPU"));
  stand_in_go_blind(false);
  const scoped_variable nsight("NSYS_PROFILING_SESSION_ID", "1");
  CHECK(problem_of_recorder() == mentions("Nsight"));
}

TEST_CASE(
    "a recorder makes way for a profiler that starts within it, and can record again once that has left") {
  using subscribe_function = int(void**, void (*)(), void*);
  const auto cupti = gpuguard::detail::shared_library::if_loaded("libcupti.so.13");
  auto* const subscribe = cupti.find<subscribe_function>("cuptiSubscribe");
  gpuguard::recorder recorder;
  stand_in_launch("before", 1000);
  void* subscriber = nullptr;
  CHECK(subscribe(
            &subscriber, [] {}, nullptr) == 0);
  const gpuguard::recording run = recorder.stop();
  CHECK(run.work.size() == 1);
  CHECK(run.problem == mentions("another profiler"));
  CHECK_FALSE(gpuguard::recorder().stop().problem.empty());
  cupti.find<int(void*)>("cuptiUnsubscribe")(subscriber);
  CHECK(gpuguard::recorder().stop().problem.empty());
}

TEST_CASE("a recording is saved beside a file of the user's, and not over it") {
  scratch_directory scratch;
  const std::string model = scratch.write("model.pt", "precious");
  scratch.write("model.gpuguard.pt", "precious too");
  CHECK(capture_stderr([&] { save_recording(gpuguard::recording(), model); }) ==
        mentions("model.gpuguard-2.pt"));
  CHECK(read_file(model) == "precious");
  CHECK(io::load_recording(scratch / "model.gpuguard-2.pt").work.empty());
}

TEST_CASE("a loaded CUPTI is the only one tried, and wheels come before the toolkit") {
  using gpuguard::detail::cupti_candidates;
  scratch_directory scratch;
  const std::string wheel = scratch.write("site-packages/nvidia/cuda_cupti/lib/libcupti.so.12", "");
  const std::string toolkit = scratch.write("cuda/extras/CUPTI/lib64/libcupti.so.13", "");
  const scoped_variable home("CUDA_HOME", (scratch / "cuda").c_str());
  const std::vector<std::string> paths =
      cupti_candidates({{scratch / "site-packages/cupy/core.so", false, 0, {}}});
  CHECK(std::find(paths.begin(), paths.end(), wheel) < std::find(paths.begin(), paths.end(), toolkit));
  CHECK(std::count(paths.begin(), paths.end(), toolkit) == 1);
  CHECK(cupti_candidates({{"/opt/libcupti-1a2b3c4d.so.12", false, 0, {}}}) ==
        std::vector<std::string>{"/opt/libcupti-1a2b3c4d.so.12"});
}

TEST_CASE("the host's pressure is read from the kernel's files") {
  namespace detail = gpuguard::detail;
  scratch_directory root;
  root.write("proc/self/task/7/schedstat", "900 250 3\n");
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/cpu.stat", "nr_throttled 2\nthrottled_usec 40\n");
  CHECK(detail::time_waiting_for_core(7, root.path()) == 250ns);
  CHECK_FALSE(detail::time_waiting_for_core(8, root.path()));
  CHECK(detail::time_over_quota(4, root.path()) == 10us);
}

TEST_CASE("allocations have their sizes and lines, and scopes their bytes") {
  gpuguard::recorder recorder;
  const int line = __LINE__ + 4;
  for (int step = 0; step < 10; ++step) {
    GPUGUARD_RANGE("step");
    stand_in_launch("gemm", 2'000'000);
    static_cast<void>(stand_in_allocate(3 << 20, true));
    GPUGUARD_RANGE("scratch");
    stand_in_free(stand_in_allocate(1 << 20));
    CHECK(stand_in_allocate(1ULL << 40U, false, true) == 0);
    stand_in_wait();
  }
  const gpuguard::explanation why = gpuguard::explain(recorder.stop());
  INFO(to_text(why, {false, true}));
  CHECK_FALSE(stand_in_is_in_use());
  REQUIRE(why.scopes.size() == 2);
  CHECK(why.scopes[0].allocated_bytes == why.steps * (4 << 20));
  CHECK(std::tuple(why.scopes[1].calls, why.scopes[1].allocated_bytes) ==
        std::tuple(why.steps, why.steps << 20U));
  CHECK(why.memory.peak_bytes == 31 << 20);
  const auto own = std::find_if(why.memory.holders.begin(), why.memory.holders.end(),
                                [](const auto& each) { return each.blocks == 10; });
  REQUIRE(own != why.memory.holders.end());
  CHECK(std::tuple(own->bytes, own->source) ==
        std::tuple(30 << 20, "recorder_test.cpp:" + std::to_string(line)));
  CHECK(why.ok());
}

TEST_SUITE_END();
