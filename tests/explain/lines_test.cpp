// What the stacks add to a report: lines, phases, modules, and the causes that only a stack can show.

#include <nlohmann/json.hpp>

#include <gpuguard/detail/explain/own_code.hpp>
#include <gpuguard/detail/record/pytorch_api.hpp>

#include "explain/simulated_loop.hpp"
#include "report/comparison_formats.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

using namespace support;
using gpuguard::frame_kind;

namespace {

/// Two layers of 1 ms forward and 2 ms backward each, and an update of 1 ms, from line `first` on.
void train_by_lines(simulated_loop& loop, int first = 10, nanoseconds each = 1ms) {
  const auto at = [first](int line) { return "train.py:" + std::to_string(first + line) + " main"; };
  const auto in_layers = [&](const std::function<void()>& inside) {
    for (const char* layer : {"Net.layers.0.mlp", "Net.layers.1.mlp"})
      loop.in(at(0), [&] {
        loop.in(frame_kind::module, "Net", [&] { loop.in(frame_kind::module, layer, inside); });
      });
  };
  in_layers([&] { loop.in(frame_kind::operation, "aten::linear", [&] { loop.launch("gemm", each); }); });
  loop.thread = 2;
  in_layers([&] { loop.in(frame_kind::backward, "AddmmBackward0", [&] { loop.launch("gemm", 2 * each); }); });
  loop.thread = 1;
  loop.in(at(2), [&] {
    loop.in("torch/optim/optimizer.py:1 wrapper",
            [&] { loop.in("torch/optim/adam.py:9 step", [&] { loop.launch("add", 1ms); }); });
  });
}

/// The host pauses for 20 ms within those frames, and uploads a batch on line 8.
gpuguard::explanation pausing_in(const std::vector<std::string>& frames) {
  return explained(20, [&](simulated_loop& loop, int) {
    std::function<void(std::size_t)> enter = [&](std::size_t depth) {
      if (depth == frames.size()) return loop.think(20ms);
      frames[depth] == "gc" ? loop.in(frame_kind::garbage_collection, "", [&] { enter(depth + 1); })
                            : loop.in(frames[depth], [&] { enter(depth + 1); });
    };
    enter(0);
    loop.in("train.py:8 main", [&] { loop.copy(gpuguard::work_kind::upload, 4096, false); });
    train_by_lines(loop);
  });
}

}  // namespace

TEST_SUITE_BEGIN("lines");

TEST_CASE("a function that trains is in no one phase, whatever its name") {
  for (const std::string name : {"forward_backward", "load_and_train", "train_with_adam"}) {
    const auto why = explained(20, [&name](simulated_loop& loop, int) {
      loop.in("train.py:30 " + name, [&] { loop.think(20ms), train_by_lines(loop); });
    });
    CHECK(std::tuple(why.phases.backward, why.phases.optimizer, why.phases.data) ==
          std::tuple(4ms, 1ms, 0ms));
    CHECK(warnings_of(why) == "host_work");
  }
}

TEST_CASE("every instant has its line and its phase, and backward time goes to the forward line") {
  const auto why = pausing_in({"train.py:7 main", "torch/utils/data/dataloader.py:700 __next__"});
  INFO(to_text(why));
  const auto json = parse_json(to_json(why));
  CHECK(json["lines"][1] == nlohmann::json{{"file", "train.py"},
                                           {"line", 10},
                                           {"function", "main"},
                                           {"through", ""},
                                           {"module", "Net.layers.*.mlp"},
                                           {"gpu_ns", 6'000'000},
                                           {"backward_ns", 4'000'000},
                                           {"idle_ns", json["lines"][1]["idle_ns"]}});
  CHECK(std::tuple(why.lines[0].line, why.lines[0].through) ==
        std::tuple(7U, "torch/utils/data/dataloader.py:700 in __next__"));
  CHECK(why.lines[2].through == "torch/optim/adam.py:9 in step");
  nanoseconds all{0};
  for (const gpuguard::line_total& each : why.lines) all += each.gpu_time + each.idle;
  CHECK(all == why.budget.total());
  CHECK(why.phases.data + why.phases.forward + why.phases.backward + why.phases.optimizer ==
        why.budget.total());
  CHECK(std::tuple(why.phases.backward, why.phases.optimizer) == std::tuple(4ms, 1ms));
  CHECK(json["modules"][1] ==
        nlohmann::json{{"name", "Net.layers.*.mlp"}, {"gpu_ns", 6'000'000}, {"backward_ns", 4'000'000}});
  CHECK(json["operators"][1] == nlohmann::json{{"name", "aten::linear"},
                                               {"gpu_ns", 2'000'000},
                                               {"backward_ns", 0},
                                               {"shapes", ""},
                                               {"flops", nullptr},
                                               {"bytes", nullptr},
                                               {"share_of_peak", nullptr}});
}

TEST_CASE("a pause is judged by its stack, though an upload follows it") {
  const std::vector<std::tuple<std::vector<std::string>, std::string, std::string>> cases{
      {{"train.py:7 main"}, "input_stall", "train.py:7"},
      {{"train.py:13 main"}, "host_work", "train.py:13"},
      {{"train.py:7 main", "gc"}, "host_work", "train.py:7"},
      {{"train.py:7 main", "wandb/sdk.py:3 log"}, "host_work", "train.py:7"},
      {{"train.py:13 main", "data.py:4 next_batch"}, "input_stall", "data.py:4"},
      {{"train.py:13 main", "tqdm/std.py:1 __iter__", "torch/utils/data/dataloader.py:7 __next__"},
       "input_stall",
       "train.py:13"},
      {{"train.py:7 main", "torch/_dynamo/convert_frame.py:3 compile"}, "jit", "train.py:7"}};
  for (const auto& each : cases) {
    const auto why = pausing_in(std::get<0>(each));
    INFO(to_text(why));
    CHECK(warnings_of(why) == std::get<1>(each));
    CHECK(why.findings.at(0).source == std::get<2>(each));
  }
  CHECK(pausing_in({"train.py:7 main", "gc"}).findings.at(0).fix == mentions("gc.collect()"));
}

TEST_CASE("a line that only starts a library's loop shows the library's function, or its callback") {
  const auto why = explained(20, [](simulated_loop& loop, int) {
    loop.in("train.py:30 main", [&] {
      loop.in("lightning/loop.py:5 advance", [&] { loop.launch("gemm", 2ms), loop.update(), loop.wait(); });
      loop.in("lightning/callbacks/bar.py:9 on_train_batch_end",
              [&] { loop.in("tqdm/std.py:70 refresh", [&] { loop.think(3ms); }); });
    });
  });
  REQUIRE(why.lines.size() == 2);
  CHECK(why.lines[1].through == "lightning/loop.py:5 in advance");
  CHECK(why.findings.at(0).place ==
        "train.py:30 in main, through lightning/callbacks/bar.py:9 in on_train_batch_end");
}

TEST_CASE("a wait that makes no call of CUDA's is known by its stack") {
  const auto why = explained(20, [](simulated_loop& loop, int) {
    loop.run.framework = gpuguard::framework::jax;
    loop.in("train.py:5 main", [&] { loop.think(4ms), loop.launch("fusion", 6ms); });
    loop.in("train.py:6 main",
            [&] { loop.in("jax/_src/array.py:2 block_until_ready", [&] { loop.think(6010us); }); });
  });
  REQUIRE(warnings_of(why) == "host_sync");
  CHECK(why.findings.front().source == "train.py:6");
  CHECK(milliseconds_of(why.after_fixes) == doctest::Approx(6).epsilon(0.05));
}

TEST_CASE("blocking launches are a debug mode, and no wait or slow launch") {
  simulated_loop loop;
  loop.run.program.debug_modes = {"CUDA_LAUNCH_BLOCKING"};
  loop.repeat(1000, [](simulated_loop& own, int call) {
    own.think(30us), own.launch(call % 50 == 49 ? "adam" : "gemm", 50us);
    const nanoseconds start = own.run.calls.back().time.start;
    own.wait();
    own.run.calls.erase(own.run.calls.end() - 1);
    own.run.calls.back().time = {start, own.elapsed()};
  });
  const auto why = gpuguard::explain(loop.run);
  REQUIRE(warnings_of(why) == "debug_mode");
  CHECK(why.findings.front().fix == "unset CUDA_LAUNCH_BLOCKING");
  CHECK(milliseconds_of(why.after_fixes) == doctest::Approx(2.5).epsilon(0.05));
}

TEST_CASE("a comparison says which lines changed, also where an edit has moved them") {
  const auto before =
      simulated_loop().repeat(20, [](simulated_loop& loop, int) { train_by_lines(loop); }).run;
  const auto after =
      simulated_loop().repeat(20, [](simulated_loop& loop, int) { train_by_lines(loop, 12, 2ms); }).run;
  const auto one = reporting::analyse(before, gpuguard::explain(before));
  const auto other = reporting::analyse(after, gpuguard::explain(after));
  const reporting::comparison result = reporting::compare(one, other, std::nullopt);
  REQUIRE(result.lines.size() == 1);
  CHECK(std::tuple(result.lines[0].subject, result.lines[0].delta()) ==
        std::tuple("train.py:12 in main (was line 10)", 6ms));
  CHECK(to_text(result) == mentions("+6.00 ms  train.py:12"));
}

TEST_CASE("a library's files are known wherever it is installed") {
  using gpuguard::detail::is_library_file;
  for (const char* path : {"/usr/lib64/python3.12/queue.py", "/venv/lib/python3.9/site-packages/a.py",
                           "<frozen runpy>", "/tmp/torchinductor_me/ab/c.py"})
    CHECK_MESSAGE(is_library_file(path), path);
  for (const char* path : {"/home/me/python3_course/train.py", "<stdin>", "/tmp/ipykernel_7/1.py"})
    CHECK_MESSAGE(!is_library_file(path), path);
}

TEST_CASE("an operator is named without its overload") {
  using gpuguard::detail::operator_of_symbol;
  CHECK(operator_of_symbol("_ZN2at4_ops11add__Tensor4callERNS_6TensorE") == "aten::add_");
  CHECK(operator_of_symbol("_ZN2at4_ops15sum_dim_IntList4callERKNS_6TensorE") == "aten::sum");
  CHECK(operator_of_symbol("_ZN2at4_ops5copy_4callERNS_6TensorE") == "aten::copy_");
  CHECK(operator_of_symbol("_ZN2at6native3addEv").empty());
}

TEST_SUITE_END();
