// The choice of edits, and what they are said to gain.

#include <fstream>
#include <set>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/advice.hpp>

#include "explain/simulated_loop.hpp"
#include "support/host.hpp"

using namespace support;

namespace {

namespace seen = gpuguard::detail::seen;

gpuguard::explanation in_pytorch(const loop_step& step,
                                 const std::function<void(gpuguard::recording&)>& change = {}) {
  simulated_loop loop;
  loop.run.framework = gpuguard::framework::pytorch;
  if (change) change(loop.run);
  return gpuguard::explain(loop.repeat(20, step).run);
}

/// A model whose 160 kernels are each shorter than their launch. `more` is called in each of its layers.
void small_model(simulated_loop& loop, const std::function<void()>& more = {}) {
  loop.in("train.py:9 main", [&] {
    loop.in(gpuguard::frame_kind::module, "Net", [&] {
      for (int layer = 0; layer < 40; ++layer) {
        for (const char* kernel :
             {"nvjet_tst", "elementwise_kernel<add>", "elementwise_kernel<tanh>", "elementwise_kernel<mul>"})
          loop.think(20us), loop.launch(kernel, 2us);
        if (more) more();
      }
    });
  });
}

void update_with(simulated_loop& loop, const std::string& kernel, int launches) {
  loop.in("train.py:11 main", [&] {
    loop.in("torch/optim/adam.py:248 step", [&] {
      for (int i = 0; i < launches; ++i)
        loop.think(20us), loop.launch("multi_tensor_apply_kernel<" + kernel, 2us);
    });
  });
}

}  // namespace

TEST_SUITE_BEGIN("advice");

TEST_CASE("every edit has a trial or a document, and every trial an edit") {
  std::set<std::string> tried;
  std::ifstream trials(SOURCE_DIR "/../../bench/trials.txt");
  for (std::string line; std::getline(trials, line);) {
    if (!line.empty() && line[0] != '#') tried.insert(line.substr(0, line.find(' ')));
  }
  for (const seen::advice& row : seen::advice_table)
    CHECK_MESSAGE(tried.erase(std::string(row.id)) == 1, row.id);
  CHECK(tried.empty());
}

TEST_CASE("an edit fits the library, and is never one that is on, or that would fail") {
  struct example {
    std::string check;
    seen::signs signs;
    std::string edits;
  };
  using namespace seen;
  const signs eager{pytorch, launch_bound, in_model, mostly_chains};
  for (const example& each : std::vector<example>{
           {"launch_bound", eager, "graphs"},
           {"launch_bound", eager.with({trainer, in_optimizer, uses_adam}), "trainer_graphs trainer_fused"},
           {"launch_bound", eager.with({trainer, in_optimizer}), "trainer_graphs fused_optimizer"},
           {"launch_bound", {pytorch, model_repeats}, ""},
           {"communication", {pytorch, all_reduces}, "overlap_gradients"},
           {"communication", {pytorch, all_reduces, distributed}, ""},
           {"launch_bound", eager.with({lightning}), "lightning_graphs"},
           {"launch_bound", eager.with({shapes_vary}), "compile_dynamic"},
           {"launch_bound", eager.with({model_repeats}), "compile"},
           {"launch_bound", eager.with({model_waits}), ""},
           {"launch_bound", eager.with({graphs, compiled}), ""},
           {"launch_bound", eager.with({generating, keeps_keys}), "static_cache"},
           {"launch_bound", eager.with({in_library_launches}), "graphed_callables"},
           {"launch_bound", {cupy}, "cupy_graph"},
           {"launch_bound", {cupy, calls_cublas}, ""},
           {"precision", {cupy, to_tf32, cupy_tf32}, "cupy_unbatch"},
           {"precision", {pytorch, to_half, no_bfloat16}, "autocast_float16"},
           {"layout", {pytorch, conv1d}, "conv1d_as_2d"},
           {"layout", {pytorch, conv3d}, "channels_last_3d"},
           {"allocation", {pytorch, expandable_segments}, ""},
           {"input_stall", {pytorch, data_loader, idle_workers, pageable_uploads}, "pin_memory"},
           {"input_stall", {pytorch, data_loader, idle_workers}, ""}}) {
    gpuguard::explanation why;
    gpuguard::step_finding& found = why.findings.emplace_back();
    found.check = each.check;
    found.edits = gpuguard::detail::choose_edits(each.check, each.signs, {}, {});
    CHECK(edits_of(why, each.check) == each.edits);
  }
}

TEST_CASE("what the recording shows decides between graphs, the compiler and neither") {
  const auto plain =
      in_pytorch([](simulated_loop& loop, int) { small_model(loop), update_with(loop, "FusedAdam", 2); });
  CHECK(edits_of(plain, "launch_bound") == "graphs");
  CHECK(plain.findings.at(0).fix == mentions("what train.py:9 calls"));
  const auto varying = in_pytorch([](simulated_loop& loop, int step) {
    loop.blocks = 200 + static_cast<std::uint32_t>(step);
    small_model(loop), update_with(loop, "FusedAdam", 2);
  });
  CHECK(edits_of(varying, "launch_bound") == "compile_dynamic");
  const auto waiting = in_pytorch([](simulated_loop& loop, int) {
    small_model(loop, [&loop] { loop.read_value(); }), update_with(loop, "FusedAdam", 2);
  });
  CHECK(edits_of(waiting, "launch_bound") == "");
  CHECK(waiting.find("launch_bound")->fix == mentions("no edit is known"));
}

TEST_CASE("an edit is said to gain only the launches that it removes") {
  const auto why = in_pytorch([](simulated_loop& loop, int) {
    small_model(loop, [&loop] { loop.read_value(); }), update_with(loop, "LerpFunctor", 100);
  });
  INFO(to_text(why));
  REQUIRE(edits_of(why, "launch_bound") == "fused_optimizer");
  CHECK(milliseconds_of(why.budget.total() - why.after_fixes) == doctest::Approx(2.5).epsilon(0.15));
}

TEST_CASE("a loader gets as many workers as it needs, within the cores") {
  const auto workers_for = [](nanoseconds loading, std::uint32_t cores) {
    const auto step = [loading](simulated_loop& loop, int) {
      loop.in("train.py:7 main",
              [&] { loop.in("torch/utils/data/dataloader.py:700 __next__", [&] { loop.think(loading); }); });
      loop.in("train.py:8 main", [&] { loop.load(0us), loop.model(), loop.update(), loop.wait(); });
    };
    const auto why = in_pytorch(step, [cores](gpuguard::recording& run) { run.program.cores = cores; });
    REQUIRE(edits_of(why, "input_stall") == "workers");
    const std::string& fix = why.find("input_stall")->fix;
    return std::stoi(fix.substr(fix.find('=') + 1));
  };
  // The GPU takes 9 ms for a batch.
  CHECK(std::clamp(workers_for(8ms, 64), 2, 4) == workers_for(8ms, 64));
  CHECK(std::clamp(workers_for(44ms, 64), 5, 16) == workers_for(44ms, 64));
  CHECK(workers_for(44ms, 4) == 3);
}

TEST_CASE("advice on precision fits the card and what the program uses") {
  const auto with_kernel = [](const char* kernel, const char* card, gpuguard::compute_capability capability) {
    return in_pytorch(
        [kernel](simulated_loop& loop, int) { loop.model(1ms, kernel), loop.update(); },
        [&](gpuguard::recording& run) { run.gpus[0].name = card, run.gpus[0].capability = capability; });
  };
  // There, TF32 is no faster than float32, and 16 bits are twice as fast.
  const auto geforce = with_kernel("ampere_sgemm_128x64_tn", "NVIDIA GeForce RTX 4090", {8, 9});
  CHECK(edits_of(geforce, "precision") == "autocast");
  CHECK(milliseconds_of(geforce.after_fixes) == doctest::Approx(16).epsilon(0.1));
  CHECK(edits_of(with_kernel("volta_sgemm_128x64_nn", "Tesla V100", {7, 0}), "precision") ==
        "autocast_float16");
  CHECK(edits_of(with_kernel("convolve_common_engine_float_NHWC", "H100", {9, 0}), "precision") ==
        "autocast");
  CHECK(with_kernel("implicit_convolve_sgemm<__nv_bfloat16>", "H100", {9, 0}).findings.empty());
  CHECK(with_kernel("vision::ops::deformable_im2col_kernel<float>", "H100", {9, 0}).findings.empty());

  const auto in_tf32 = with_kernel("sm90_xmma_gemm_f32f32_tf32f32", "H100", {9, 0});
  CHECK(warnings_of(in_tf32) == "");
  CHECK(in_tf32.findings.at(0).is_trade_off);
  CHECK(to_text(in_tf32) == mentions("torch.bfloat16):` (this changes the numerics)"));
}

TEST_CASE("pinned memory is said to reach what the link can carry") {
  const auto evidence_on = [](int lanes) {
    const auto step = [](simulated_loop& loop, int) {
      loop.copy(gpuguard::work_kind::upload, 200'000'000, true), loop.model(), loop.update();
    };
    return in_pytorch(step,
                      [lanes](gpuguard::recording& run) {
                        run.gpus[0].pcie.max_generation = 5, run.gpus[0].pcie.width = lanes;
                      })
        .findings.at(0)
        .evidence;
  };
  CHECK(evidence_on(16) == mentions("should reach 50.4 GB/s"));
  CHECK(evidence_on(8) == mentions("should reach 25.2 GB/s"));
}

TEST_CASE("a simulation that is all in float64 means it, and JAX picks its own layouts") {
  CHECK(explained(9, [](simulated_loop& loop, int) {
          loop.launch("advect(double*)", 2ms), loop.launch("dgemm", 1ms);
          loop.launch("half_kick(int, double*)", 1ms), loop.launch("kick(double*, float)", 1ms);
        }).findings.empty());
  CHECK(in_pytorch([](simulated_loop& loop, int) { loop.launch("nchwToNhwcKernel", 9ms), loop.model(); },
                   [](gpuguard::recording& run) { run.framework = gpuguard::framework::jax; })
            .findings.empty());
}

TEST_SUITE_END();
