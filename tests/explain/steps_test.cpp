#include <random>

#include "explain/simulated_loop.hpp"
#include "support/host.hpp"

using namespace support;

namespace {

/// `simulated_loop::model` and a little.
auto about_models(double count) { return doctest::Approx(9.1 * count).epsilon(0.04); }

}  // namespace

TEST_SUITE_BEGIN("steps");

TEST_CASE("steps are found unaided, and a layer is not taken for one") {
  for (const bool has_optimizer : {true, false}) {
    const auto why = explained(20, [&](simulated_loop& loop, int) {
      loop.model();
      if (has_optimizer) loop.update();
    });
    CHECK(why.steps == 19);
    CHECK(milliseconds_of(why.step) == about_models(1));
  }
  const auto forward_only = explained(20, [](simulated_loop& loop, int) {
    loop.launch("embed", 100us, 3);
    loop.repeat(
        30, [](simulated_loop& layer, int) { layer.launch("attend", 200us), layer.launch("mix", 100us); });
  });
  CHECK(milliseconds_of(forward_only.step) == about_models(1));
}

TEST_CASE("a loop of one kernel has the steps that its waits give it") {
  const auto why =
      explained(20, [](simulated_loop& loop, int) { loop.launch("relax", 91us, 100), loop.wait(); });
  CHECK(milliseconds_of(why.step) == about_models(1));
}

TEST_CASE("with accumulation a step ends at the update, but logging now and then makes no step") {
  const auto every_fourth = [](const char* kernel) {
    return explained(40, [kernel](simulated_loop& loop, int batch) {
      loop.model();
      if (batch % 4 == 3) loop.launch(kernel, 10us, 2);
    });
  };
  CHECK(milliseconds_of(every_fourth("multi_tensor_apply_kernel").step) == about_models(4));
  CHECK(milliseconds_of(every_fourth("accuracy").step) == about_models(1));
}

TEST_CASE("validation in between is left out, and not blamed") {
  const auto why = explained(60, [](simulated_loop& loop, int step) {
    loop.model();
    loop.update();
    if (step % 15 != 7) return;
    loop.repeat(8, [](simulated_loop& batch, int) {
      batch.think(20ms), batch.launch("nvjet_gemm", 300us, 10), batch.read_value();
    });
  });
  CHECK(why.steps == 55);
  CHECK(warnings_of(why) == "");
  CHECK(to_text(why) == mentions("4 steps with other work"));
}

TEST_CASE("shapes and lengths may vary") {
  std::mt19937 random(1);
  const auto shapes = explained(
      40, [&](simulated_loop& loop, int) { loop.model(300us, "gemm_tile_" + std::to_string(random() % 9)); });
  CHECK(milliseconds_of(shapes.step) == about_models(1));
  const auto lengths = explained(40, [&](simulated_loop& loop, int) {
    loop.repeat(static_cast<int>(10 + random() % 90),
                [](simulated_loop& time, int) { time.launch("gemm", 50us), time.launch("cell", 9us); });
    loop.update();
  });
  CHECK(lengths.steps == 39);
}

TEST_CASE("warm-up is start-up, and so is a loop that comes before the steps") {
  simulated_loop loop;
  loop.call("cuDevicePrimaryCtxRetain", 200ms);
  loop.repeat(
      300, [](simulated_loop& weights, int) { weights.launch("draw", 5us), weights.launch("scale", 5us); });
  const auto why = gpuguard::explain(loop.repeat(20,
                                                 [](simulated_loop& own, int step) {
                                                   own.model();
                                                   if (step < 3) own.call("cuModuleLoadData", 100ms);
                                                 })
                                         .run);
  CHECK(warnings_of(why) == "");
  CHECK(milliseconds_of(why.budget.total()) == about_models(1));
  CHECK(to_text(why) == mentions("start-up: module loading 300 ms, context 200 ms"));
}

TEST_CASE("one pause is a checkpoint, but one that comes back is the loader's") {
  const auto pausing_every = [](int steps) {
    return explained(48, [steps](simulated_loop& loop, int step) {
      if (step % steps == 7) loop.think(400ms);
      loop.model();
    });
  };
  CHECK(warnings_of(pausing_every(100)) == "");
  CHECK(warnings_of(pausing_every(8)) == "input_stall");
}

TEST_CASE("marks give the steps, on the GPU's time where the host runs ahead") {
  const auto why = explained(3, [](simulated_loop& loop, int step) {
    loop.range("step " + std::to_string(step), [&] {
      loop.range("forward", [&] { loop.model(); });
      loop.range("optimizer step", [&] { loop.update(); });
    });
  });
  CHECK(why.steps == 3);
  CHECK(milliseconds_of(why.step) == about_models(1));
  REQUIRE(why.scopes.size() == 3);
  CHECK(why.scopes[2].name == "optimizer step");
  CHECK(why.scopes[2].depth == 1);
  CHECK(why.scopes[2].calls == 3);
  CHECK(why.scopes[2].kernel_time == 120us);
}

TEST_CASE("a model on its way to the GPU has no steps, and its allocations and pauses are start-up") {
  simulated_loop loop;
  loop.repeat(40, [](simulated_loop& tensor, int) {
    tensor.call("cudaMalloc", 9ms), tensor.think(9ms),
        tensor.copy(gpuguard::work_kind::upload, 1 << 20, false);
  });
  loop.launch("once", 2ms);
  const auto why = gpuguard::explain(loop.run);
  CHECK(why.steps == 0);
  CHECK(warnings_of(why) == "");
  CHECK(to_text(why) == mentions("allocation 360 ms"));
}

TEST_CASE("where nothing repeats, the span is one step, and each instant counts once") {
  simulated_loop loop;
  loop.launch_time = 0us;
  loop.launch_beside("ncclDevKernel_AllReduce", 5ms);
  loop.launch("once", 2ms);
  loop.think(6ms);
  loop.copy(gpuguard::work_kind::upload, 50'000'000 - 50'000, false);
  const auto why = gpuguard::explain(loop.run);
  CHECK(why.steps == 0);
  CHECK(why.step == 7ms);
  CHECK(std::tuple(why.budget.compute, why.budget.communication, why.budget.copy, why.budget.idle) ==
        std::tuple(2ms, 3ms, 1ms, 1ms));
}

TEST_SUITE_END();
