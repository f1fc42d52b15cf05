// What the kernels are, and how near they come to the GPU's limits.

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/work_costs.hpp>

#include "explain/simulated_loop.hpp"
#include "support/host.hpp"

using namespace support;

namespace {

simulated_loop on_an_h100() {
  simulated_loop loop;
  loop.run.framework = gpuguard::framework::pytorch;
  loop.run.gpus[0].processors = 132;
  loop.run.gpus[0].rated_sm_clock_mhz = 1980;
  loop.run.gpus[0].memory_bytes_per_second = 3.35e12;
  return loop;
}

/// Only the first steps have shapes, as in a real recording.
void multiply_and_add(simulated_loop& loop, int step) {
  loop.operate(step < 3 ? "aten::mm(bfloat16[10000,10000]; bfloat16[10000,10000])" : "", "nvjet_tst_128",
               4ms);
  loop.operate(step < 3 ? "aten::add(float32[10000,10000]; float32[10000]; )" : "", "elementwise_kernel<add>",
               500us);
  loop.launch("my_own_kernel", 500us);
}

}  // namespace

TEST_SUITE_BEGIN("utilisation");

TEST_CASE("a kernel's name tells its kind") {
  for (const auto& [kernel, kind] : std::vector<std::pair<std::string, std::string>>{
           {"nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", "products"},
           {"gemv2T_kernel_val", "products"},
           {"pytorch_flash::flash_fwd_kernel", "attention"},
           {"cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16", "attention"},
           {"sm90_xmma_fprop_implicit_gemm_bf16bf16", "convolutions"},
           {"vision::ops::deformable_im2col_kernel<float, int>", "convolutions"},
           {"vectorized_layer_norm_kernel<float>", "normalisation"},
           {"triton_poi_fused_addmm_gelu_3", "elementwise"},
           {"cupy_multiply__float32_float32_float32", "elementwise"},
           {"unrolled_elementwise_kernel<direct_copy_kernel_cuda>", "casts and copies"},
           {"multi_tensor_apply_kernel<FusedAdamMathFunctor>", "optimizer"},
           {"ncclDevKernel_AllReduce_Sum_f32_RING_LL", "collectives"},
           {"advect(float*, int)", "unknown"}}) {
    const auto why = explained(5, [name = kernel](simulated_loop& loop, int) { loop.launch(name, 1ms); });
    INFO(to_text(why));
    CHECK(why.kinds.at(0).name == kind);
  }
}

// The counts are those of PyTorch's FlopCounterMode.
TEST_CASE("an operator's shapes give its FLOPs") {
  const std::string heads = "bfloat16[2,4,16,8]; bfloat16[2,4,16,8]; bfloat16[2,4,16,8])";
  for (const auto& [text, flops] : std::vector<std::pair<std::string, double>>{
           {"aten::mm(float32[8,3]; float32[3,5])", 240},
           {"aten::addmm(float32[5]; float32[8,3]; float32[3,5]; ; )", 240},
           {"aten::bmm(float32[7,8,3]; float32[7,3,5])", 1680},
           {"aten::convolution(float32[2,6,9,9]; float32[4,3,3,3]; ; [2,2]; [1,1]; [1,1]; false; [0,0]; 2)",
            10800},
           {"aten::convolution(float32[2,6,9]; float32[6,4,3]; ; [2]; [0]; [1]; true; [0]; 1)", 2592},
           {"aten::convolution_backward(float32[2,4,5,5]; float32[2,6,9,9]; float32[4,6,3,3]; [0]; [2,2]; "
            "[1,1]; [1,1]; false; [0,0]; 1; [false,true,false])",
            21600},
           {"aten::_scaled_dot_product_flash_attention(" + heads, 65536},
           {"aten::_scaled_dot_product_flash_attention_backward(bfloat16[2,4,16,8]; " + heads, 163840},
           {"aten::relu(float32[8,3])", 0},
           {"aten::mm(", 0},
           {"aten::convolution(float32[1,1,1]; float32[1,1,1]; ; [0])", 0}})
    CHECK(std::pair(text, gpuguard::detail::operation(text).flops()) == std::pair(text, flops));
}

TEST_CASE("the peaks are those of NVIDIA's data sheets") {
  struct card {
    const char* name;
    int capability;
    int processors;
    int boost_mhz;
    /// In TFLOP/s, without sparsity, and summing in float32.
    double float32;
    double tf32;
    double half;
  };
  for (const card& each :
       {card{"Tesla V100-SXM2-32GB", 70, 80, 1530, 15.7, 0, 125}, card{"Tesla T4", 75, 40, 1590, 8.1, 0, 65},
        card{"NVIDIA A100-SXM4-80GB", 80, 108, 1410, 19.5, 156, 312},
        card{"NVIDIA A10", 86, 72, 1695, 31.2, 62.5, 125},
        card{"NVIDIA GeForce RTX 3090", 86, 82, 1695, 35.6, 35.6, 71},
        card{"NVIDIA GeForce RTX 4090", 89, 128, 2520, 82.6, 82.6, 165.2},
        card{"NVIDIA L40S", 89, 142, 2520, 91.6, 183, 362},
        card{"NVIDIA H100 80GB HBM3", 90, 132, 1980, 67, 495, 989},
        card{"NVIDIA B200", 100, 148, 1965, 75, 1125, 2250},
        card{"NVIDIA GeForce RTX 5090", 120, 170, 2407, 104.8, 104.8, 209.5}}) {
    INFO(each.name);
    const gpuguard::detail::gpu_peaks peaks{gpuguard::detail::cycle_rates_of(each.capability, each.name),
                                            each.processors, each.boost_mhz};
    for (const auto& [type, expected] :
         {std::pair(gpuguard::arithmetic::float32, each.float32),
          std::pair(gpuguard::arithmetic::tf32, each.tf32), std::pair(gpuguard::arithmetic::half, each.half)})
      CHECK(peaks.flops_per_second(type) / 1e12 == doctest::Approx(expected).epsilon(0.015));
  }
}

TEST_CASE("the shapes of a few steps give every step's rates, and the count says what it covers") {
  simulated_loop loop = on_an_h100().repeat(60, multiply_and_add);
  for (int i = 0; i < 4; ++i) {
    gpuguard::device_sample& sample = loop.run.gpus[0].samples.emplace_back();
    sample.at = i * 100ms;
    // The first figure also covers the time before the steady steps.
    sample.tensor_percent = i == 1 ? 90 : 40;
  }
  const auto why = gpuguard::explain(loop.run);
  CHECK(to_text(why) == mentions("GPU work: products 80%, elementwise 10%, unknown 10%\n"
                                 "GPU use: 400 TFLOP/s, an MFU of 40% of the 16-bit peak (the count covers "
                                 "90% of the GPU's time); active: tensor cores 40%\n"));
  CHECK(why.operators.at(0).share_of_peak.value() == doctest::Approx(500 / 989.0).epsilon(0.005));
  CHECK(why.operators.at(1).bytes.value() == doctest::Approx(8e8).epsilon(0.001));
  CHECK(why.operators.at(1).share_of_peak.value() == doctest::Approx(1.6 / 3.35).epsilon(0.005));

  loop.run.gpus[0].capability = {15, 0};
  CHECK(to_text(gpuguard::explain(loop.run)) == mentions("400 TFLOP/s, on a GPU whose peak is not known"));
}

TEST_CASE("absurd figures give a report, and no tensor is kept as a setting") {
  simulated_loop loop = on_an_h100().repeat(9, multiply_and_add);
  loop.run.gpus[0].memory_bytes_per_second = 1e-300;
  CHECK_FALSE(gpuguard::explain(loop.run).utilisation.peak_bytes_per_second);
  CHECK(gpuguard::detail::fixed(HUGE_VAL, 0) == "?");
  CHECK(gpuguard::detail::operation("aten::mm(" + std::string(100'000, ';')).inputs.size() == 16);
  CHECK(gpuguard::detail::operation_text("aten::convolution", {"short unsigned int", "Bool"}, {{4}, {}},
                                         [](std::size_t) { return "1"; }) == "aten::convolution(; 1)");
}

TEST_CASE("an operator whose shapes vary has one row") {
  const auto why =
      gpuguard::explain(on_an_h100()
                            .repeat(20,
                                    [](simulated_loop& loop, int step) {
                                      loop.blocks = 1000 + static_cast<std::uint32_t>(step);
                                      loop.operate("aten::mm(bfloat16[" + std::to_string(loop.blocks) +
                                                       ",64]; bfloat16[64,64])",
                                                   "nvjet_tst", 1ms);
                                      loop.update();
                                    })
                            .run);
  CHECK(why.shapes_vary);
  REQUIRE(why.operators.size() == 2);
  CHECK(why.operators[0].shapes == mentions("bfloat16[64,64] and the like"));
}

TEST_CASE("the cost of noting shapes is not taken for the program's") {
  const auto with_shapes = [](bool has_shapes) {
    return explained(10, [has_shapes](simulated_loop& loop, int) {
      for (int i = 0; i < 50; ++i) {
        loop.think(has_shapes ? 40us : 30us);
        loop.operate(has_shapes ? "aten::mm(bfloat16[64,64]; bfloat16[64,64])" : "", "nvjet_tst", 36us);
      }
      loop.update();
    });
  };
  CHECK(warnings_of(with_shapes(false)) == "");
  CHECK(warnings_of(with_shapes(true)) == "");
  CHECK(with_shapes(true).own_cost > 300us);
}

TEST_SUITE_END();
