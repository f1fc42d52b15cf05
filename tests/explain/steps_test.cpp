#include <random>

#include "explain/simulated_loop.hpp"
#include "report/steadiness.hpp"
#include "support/host.hpp"

using namespace support;
using gpuguard::step_kind;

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

TEST_CASE("training is the step, even after a longer validation, and validation alone is in doubt") {
  simulated_loop loop;
  loop.run.program.has_optimizer = true;
  loop.repeat(1500, [](simulated_loop& batch, int) {
    batch.load(0ms), batch.launch("embed", 1us), batch.launch("nvjet_gemm", 300us, 10);
  });
  CHECK(gpuguard::explain(loop.run).step_kind == step_kind::uncertain);
  CHECK(to_text(gpuguard::explain(loop.run)) == mentions("may be validation"));
  CHECK_FALSE(reporting::has_main_loop(loop.run));
  const auto train = [](simulated_loop& own, int) { own.load(0ms), own.model(), own.update(); };
  const auto why = gpuguard::explain(loop.repeat(20, train).run);
  CHECK(why.step_kind == step_kind::update);
  CHECK(milliseconds_of(why.step) == about_models(1));
  CHECK_FALSE(reporting::has_main_loop(loop.run));
  CHECK(reporting::has_main_loop(loop.repeat(700, train).run));
}

TEST_CASE("accumulated batches are in doubt until their update has come twice") {
  const auto accumulate = [](int batches, bool is_marked) {
    simulated_loop loop;
    for (int left = batches; left > 0; left -= 600) {
      const auto step = [&] {
        loop.repeat(std::min(left, 600), [](simulated_loop& own, int) { own.load(0ms), own.model(); });
        if (left >= 600) loop.update();
      };
      is_marked&& left >= 600 ? loop.range("step", step) : step();
    }
    return loop.run;
  };
  CHECK_FALSE(reporting::has_main_loop(accumulate(500, false)));
  CHECK(gpuguard::explain(accumulate(1100, false)).step_kind == step_kind::uncertain);
  for (const bool is_marked : {false, true}) {
    CHECK_FALSE(reporting::has_main_loop(accumulate(1100, is_marked)));
    const gpuguard::recording run = accumulate(2400, is_marked);
    CHECK(reporting::has_main_loop(run));
    CHECK(gpuguard::explain(run).step_kind == (is_marked ? step_kind::marked : step_kind::update));
    CHECK(milliseconds_of(gpuguard::explain(run).step) == about_models(600));
  }
}

TEST_CASE("rollouts and the updates after them are one step") {
  const auto rounds = [](int count) {
    return explained(count, [](simulated_loop& loop, int) {
      loop.repeat(128, [](simulated_loop& act, int) {
        act.load(100us), act.launch("nvjet_gemm", 100us, 10), act.read_value();
      });
      loop.repeat(16, [](simulated_loop& learn, int) { learn.model(), learn.update(); });
    });
  };
  CHECK(milliseconds_of(rounds(6).step) == doctest::Approx(128 * 1.12 + 16 * 9.06).epsilon(0.03));
  CHECK(rounds(6).notes.front() == mentions("the optimizer runs 16 times"));
}

TEST_CASE("rollouts are not told to load ahead") {
  const auto why = explained(6, [](simulated_loop& loop, int) {
    loop.repeat(128, [](simulated_loop& act, int) {
      act.load(3ms), act.launch("nvjet_gemm", 100us, 10), act.read_value();
    });
    loop.repeat(16, [](simulated_loop& learn, int) { learn.model(), learn.update(); });
  });
  CHECK(why.findings.at(0).fix == mentions("step all environments at once"));
}

TEST_CASE("a round may end early, and is certain only if its other work draws actions") {
  for (const bool draws : {true, false}) {
    const auto why = explained(9, [draws](simulated_loop& loop, int round) {
      loop.repeat(128, [draws](simulated_loop& act, int) {
        act.range("env_step", [&] {
          act.launch("nvjet_gemm", 100us, 10), act.launch(draws ? "multinomial" : "gelu", 1us);
        });
      });
      loop.repeat(4 + 6 * (round % 3), [](simulated_loop& learn, int) { learn.model(), learn.update(); });
    });
    CHECK(milliseconds_of(why.step) > 128 + 4 * 9);
    CHECK(why.step_kind == (draws ? gpuguard::step_kind::update : gpuguard::step_kind::uncertain));
  }
}

TEST_CASE("a library's range around each accumulated batch gives way to the updates, and `step` does not") {
  for (const std::string name : {"training_step", "step"}) {
    const auto why = explained(10, [&name](simulated_loop& loop, int) {
      loop.repeat(8, [&name](simulated_loop& batch, int) { batch.range(name, [&] { batch.model(); }); });
      loop.update();
    });
    CHECK(milliseconds_of(why.step) == about_models(name == "step" ? 1 : 8));
  }
}

TEST_CASE("two updates of nearly one length that take turns are one step") {
  const auto why = explained(40, [](simulated_loop& loop, int i) {
    loop.model(), loop.launch("noise", 1us, 4 * (i % 2)), loop.update();
  });
  CHECK(milliseconds_of(why.step) == about_models(2));
}

TEST_CASE("a step is uncertain if what is left out takes most of the time") {
  for (const auto each_time : {2ms, 0ms}) {
    const auto why = explained(60, [each_time](simulated_loop& loop, int i) {
      loop.model(), loop.update();
      loop.repeat(i % 10 == 5 ? 60 : 0, [each_time](simulated_loop& log, int) {
        log.launch("gelu", 5us), log.read_value(), log.think(each_time);
      });
    });
    CHECK((why.step_kind == gpuguard::step_kind::uncertain) == (each_time == 2ms));
    CHECK(to_text(why) == mentions(each_time == 2ms ? "in 62% of the time" : "in 11% of the time"));
  }
}

TEST_CASE("an optimizer that runs within the backward pass, or multiplies matrices, ends no step") {
  const auto in_backward = explained(20, [](simulated_loop& loop, int) {
    loop.launch("embed", 1us);
    loop.repeat(
        10, [](simulated_loop& layer, int) { layer.launch("nvjet_gemm", 300us), layer.launch("gelu", 1us); });
    loop.launch("loss", 1us);
    loop.repeat(10, [](simulated_loop& layer, int) {
      layer.launch("nvjet_gemm", 300us, 2), layer.launch("gelu_backward", 1us), layer.launch("adam", 1us);
    });
  });
  CHECK(milliseconds_of(in_backward.step) == about_models(1));
  const auto with_products = explained(20, [](simulated_loop& loop, int) {
    loop.model();
    loop.repeat(20, [](simulated_loop& matrix, int) {
      matrix.launch("nvjet_gemm", 30us, 15), matrix.launch("multi_tensor_apply_kernel", 5us);
    });
  });
  CHECK(milliseconds_of(with_products.step) == about_models(2));
}

TEST_CASE("a compiled optimizer ends a step too") {
  const auto why = explained(40, [](simulated_loop& loop, int batch) {
    loop.load(0ms), loop.model();
    if (batch % 4 == 3) loop.launch("triton_for_fused_0", 10us);
  });
  CHECK(milliseconds_of(why.step) == about_models(4));
}

TEST_CASE("one marked step is the step, but a layer's name or one range around the loop marks none") {
  const auto layers = [](simulated_loop& loop, const char* name) {
    loop.repeat(30, [name](simulated_loop& own, int) {
      own.range(name, [&] { own.launch("nvjet_gemm", 290us), own.launch("norm", 10us); });
    });
  };
  const auto one = explained(
      1, [&](simulated_loop& loop, int) { loop.range("iteration 7", [&] { layers(loop, "layer"); }); });
  CHECK(std::tuple(one.steps, one.step_kind) == std::tuple(1U, step_kind::marked));
  for (const char* name : {"batchnorm_block", "BatchNorm2d", "batch_norm", "iterator"})
    CHECK(milliseconds_of(explained(9, [&](simulated_loop& loop, int) {
                            layers(loop, name), loop.update();
                          }).step) == about_models(1));
  const auto whole = explained(1, [](simulated_loop& loop, int) {
    loop.range("step", [&] { loop.repeat(9, [](simulated_loop& own, int) { own.model(), own.update(); }); });
  });
  CHECK(whole.steps == 8);
}

TEST_CASE("a value that is read now and then makes no step, but a model's last kernels do") {
  const auto inner = [](simulated_loop& loop, int times) {
    loop.repeat(times, [](simulated_loop& own, int) {
      for (const char* name : {"move", "square", "sum", "test", "turn", "scale", "clip", "store"})
        own.launch(name, 100us);
    });
  };
  const auto logged = explained(20, [&](simulated_loop& loop, int) {
    inner(loop, 10), loop.launch("mean", 9us, 3), loop.read_value();
  });
  CHECK(std::tuple(logged.step, logged.step_kind) == std::tuple(800us, step_kind::repetition));
  const auto layered =
      explained(20, [&](simulated_loop& loop, int) { inner(loop, 10), loop.launch("head", 100us); });
  CHECK(std::tuple(layered.step, layered.step_kind) == std::tuple(8100us, step_kind::uncertain));
}

TEST_CASE("with stacks, a step is a call of the model, or ends at the line that updates least often") {
  const auto decoding = explained(20, [](simulated_loop& loop, int) {
    loop.in(gpuguard::frame_kind::module, "Model", [&] {
      for (int layer = 0; layer < 30; ++layer)
        loop.in(gpuguard::frame_kind::module, "Model." + std::to_string(layer),
                [&] { loop.launch("nvjet_gemm", 290us), loop.launch("norm", 10us); });
    });
  });
  CHECK(std::tuple(decoding.step, decoding.step_kind) == std::tuple(9ms, step_kind::repetition));
  const auto gan = explained(20, [](simulated_loop& loop, int) {
    for (const char* line : {"gan.py:5 main", "gan.py:5 main", "gan.py:9 main"}) {
      loop.model();
      loop.in(line, [&] { loop.in("torch/optim/optimizer.py:1 wrapper", [&] { loop.update(); }); });
    }
  });
  CHECK(milliseconds_of(gan.step) == about_models(3));
}

TEST_CASE("steps that keep growing have no length of their own") {
  const auto why =
      explained(60, [](simulated_loop& loop, int step) { loop.model(300us + step * 5us), loop.update(); });
  CHECK(why.step_kind == step_kind::uncertain);
  CHECK(to_text(why) == mentions("the steps keep growing"));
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
      loop.load(step % steps == 7 ? 400ms : 0ms);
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
