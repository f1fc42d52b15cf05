#include <nlohmann/json.hpp>

#include "explain/simulated_loop.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

gpuguard::recording stalling_loop(const std::string& name = "gemm") {
  return simulated_loop()
      .repeat(10,
              [&](simulated_loop& loop, int) {
                loop.range(name, [&] { loop.load(9ms), loop.model(300us, name), loop.wait(); });
              })
      .run;
}

}  // namespace

TEST_SUITE_BEGIN("report");

// Released keys: add to these, and change none.
TEST_CASE("the JSON has its keys") {
  const auto keys_of = [](const nlohmann::json& object) {
    std::string keys;
    for (const auto& item : object.items()) keys += item.key() + " ";
    return keys;
  };
  const auto json = parse_json(to_json(gpuguard::explain(stalling_loop())));
  CHECK(
      keys_of(json) ==
      "after_fixes_ns budget findings format gpu gpu_busy gpu_name host kernels kinds lines lost_records "
      "memory modules not_measured notes ok operators others own_cost_ns phases rank replay_error run scopes "
      "shapes_vary start_up step_kind step_ns steps utilisation ");
  CHECK(keys_of(json["utilisation"]) ==
        "counted_share dram_active flops flops_in mfu peak_bytes_per_second peak_flops_per_second sm_active "
        "tensor_active ");
  CHECK(keys_of(json["findings"][0]["edits"][0]) == "changes_numerics id text ");
  CHECK(keys_of(json["phases"]) == "backward_ns data_ns forward_ns optimizer_ns other_ns ");
  CHECK(keys_of(json["budget"]) == "communication_ns compute_ns copy_ns idle_ns ");
  CHECK(keys_of(json["findings"][0]) ==
        "check edits evidence fix is_trade_off place saving_ns source status subject summary ");
  CHECK(keys_of(json["memory"]) == "capacity_bytes growth_bytes held_bytes holders limit_bytes peak_bytes ");
  CHECK(json["memory"]["peak_bytes"].is_null());
  CHECK(keys_of(json["kernels"][0]) == "calls name ns ");
  CHECK(keys_of(json["scopes"][0]) == "allocated_bytes calls depth gpu_ns idle_ns kernel_ns name ");
  CHECK(json["ok"] == true);
  CHECK(json["gpu_busy"] == doctest::Approx(0.5).epsilon(0.01));
  CHECK(json["not_measured"] ==
        nlohmann::json{"throttled", "cpu_starved", "headroom", "underfilled", "memory_growth"});
}

TEST_CASE("a fix is in the words of the framework") {
  using gpuguard::framework;
  gpuguard::recording run = stalling_loop();
  for (const auto& [used, word] :
       {std::pair(framework::cuda, "prefetch_ring"), std::pair(framework::pytorch, "num_workers"),
        std::pair(framework::jax, "ThreadPoolExecutor")}) {
    run.framework = used;
    CHECK(gpuguard::explain(run).findings.at(0).fix.find(word) != std::string::npos);
  }
}

TEST_CASE("a kernel of CUTLASS is shown without its wrapper") {
  for (const auto& [name, shown] :
       {std::pair("void cutlass::Kernel2<cutlass_80_sgemm>(cutlass_80_sgemm::Params)",
                  "  cutlass_80_sgemm\n"),
        std::pair("void cutlass::device_kernel<Gemm<4, (Op)1> >(Gemm<4, (Op)1>::Params)",
                  "  Gemm<4, (Op)1>\n"),
        std::pair("void cutlass_wrapper<float>(float*)", "  cutlass_wrapper<float>(float*)\n")})
    CHECK(to_text(gpuguard::explain(stalling_loop(name))) == mentions(shown));
}

TEST_CASE("a long kernel name keeps the part that tells it apart, and none stays mangled") {
  const std::string name =
      "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::native::(anonymous "
      "namespace)::"
      "masked_fill_kernel(at::TensorIterator&, c10::Scalar const&)::{lambda()#1}::operator()() "
      "const::{lambda(float, bool)#1}> >(int)";
  CHECK(to_text(gpuguard::explain(stalling_loop(name))) ==
        mentions("  elementwise_kernel<masked_fill_kernel, Scalar, float>\n"));
  CHECK(to_text(
            gpuguard::explain(stalling_loop("_ZN7cutlass13device_kernelIN5flash8FlashFwdILi128ELi64ES2_"))) ==
        mentions("  cutlass device_kernel flash FlashFwd\n"));
}

TEST_CASE("where the recorder costs much, a finding says which step its share is of") {
  simulated_loop loop;
  loop.run.cost_per_launch = 10us;
  loop.launch_time = 10us;
  loop.repeat(20, [](simulated_loop& own, int) { own.launch("gemm", 2us, 98), own.launch("adam", 2us, 2); });
  CHECK(to_text(gpuguard::explain(loop.run)) == mentions("step 2.00 ms"));
  CHECK(to_text(gpuguard::explain(loop.run)) == mentions("800 us (80% of 1.00 ms)"));
}

TEST_CASE("names stay text") {
  const std::string name = "\x1b[2J\"\\\nWARN %s\xff";
  const auto why = gpuguard::explain(stalling_loop(name));
  CHECK(to_text(why) != mentions("\x1b"));
  CHECK(occurrences(to_text(why), "\nWARN") == 1);
  CHECK(parse_json(to_json(why))["kernels"][0]["name"] == "\x1b[2J\"\\\nWARN %s\xEF\xBF\xBD");
}

TEST_CASE("assert_efficient throws on a warning that is not allowed, and when nothing was recorded") {
  const auto why = gpuguard::explain(stalling_loop());
  const auto thrown = thrown_by<gpuguard::preflight_error>([&] { gpuguard::assert_efficient(why); });
  CHECK(thrown.what() == mentions("input_stall: the GPU starves"));
  CHECK(thrown.report().status_of("input_stall") == gpuguard::status::fail);
  CHECK_NOTHROW(gpuguard::assert_efficient(why, {"input_stall"}));

  const auto nothing = gpuguard::explain(gpuguard::recording());
  CHECK(thrown_by<gpuguard::preflight_error>([&] { gpuguard::assert_efficient(nothing); }).what() ==
        mentions("no GPU work was recorded"));
  CHECK(parse_json(to_json(nothing))["gpu_busy"].is_null());
}

TEST_SUITE_END();
