// Recordings from real GPUs, cut to their last steps.

#include <fstream>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/kinds.hpp>

#include "explain/simulated_loop.hpp"
#include "io/recording_reader.hpp"
#include "support/host.hpp"

using namespace support;

namespace {

gpuguard::explanation explain_fixture(const std::string& name) {
  return gpuguard::explain(io::load_recording(FIXTURES "/recordings/" + name + ".json.gz"));
}

double unrecorded_ms(const gpuguard::explanation& why) {
  return milliseconds_of(why.budget.total() - why.own_cost);
}

double share_saved(const gpuguard::explanation& why, const std::string& check) {
  return milliseconds_of(why.find(check)->saving) / unrecorded_ms(why);
}

/// How far the saving may be from the gain. A kernel's new length is a rough guess, and a compile may find
/// its cache warm.
double tolerance_for(const std::string& check) {
  using gpuguard::detail::is_any_of;
  if (is_any_of(check, {"input_stall", "launch_bound", "host_sync", "pageable_copy"})) return 0.1;
  return check == "cudnn_fallback" ? 0.25 : 0.15;
}

}  // namespace

TEST_SUITE_BEGIN("recorded_loops");

// These are the loops of bench/loops on an H200, without stacks. gains.txt has their steps without gpuguard.
TEST_CASE("the planted cause is the only warning, with about its true cost, and the mended loop has none") {
  std::ifstream gains(FIXTURES "/recordings/gains.txt");
  int count = 0;
  std::string name;
  std::string check;
  for (double before = 0, after = 0; gains >> name >> check >> before >> after; ++count) {
    const auto faulty = explain_fixture(name + "-faulty");
    const auto mended = explain_fixture(name + "-mended");
    INFO(name, "\n", to_text(faulty), to_text(mended));
    // These loops also have chains of elementwise kernels, with their fault and without.
    const bool has_chains =
        gpuguard::detail::is_any_of(name, {"pytorch-jit_tuning", "pytorch-cudnn_fallback", "pytorch-layout",
                                           "cupy-host_sync", "cupy-pageable_copy", "cupy-allocation"});
    CHECK(warnings_of(mended) == (has_chains ? "fusion" : ""));
    REQUIRE((has_chains ? replace_matches(warnings_of(faulty), " fusion|fusion ", "")
                        : warnings_of(faulty)) == check);
    CHECK(std::abs(share_saved(faulty, check) - (1 - after / before)) <= tolerance_for(check));
    CHECK(unrecorded_ms(mended) == doctest::Approx(after).epsilon(0.1).scale(0));
  }
  CHECK(count == 24);
}

// These are the loops of bench/loops that keep an H200 busy, with stacks and shapes.
TEST_CASE("what a busy GPU wastes has its line, its edit and about its true cost, and is gone once mended") {
  std::ifstream gains(FIXTURES "/recordings/loops/gains.txt");
  int count = 0;
  std::string name;
  std::string check;
  std::string edit;
  for (double points = 0, before = 0, after = 0; gains >> name >> check >> edit >> points >> before >> after;
       ++count) {
    const auto faulty = explain_fixture("loops/" + name + "-faulty");
    const auto mended = explain_fixture("loops/" + name + "-mended");
    INFO(name, "\n", to_text(faulty), to_text(mended));
    REQUIRE(warnings_of(faulty) == mentions(check));
    CHECK(warnings_of(mended) != mentions(check));
    CHECK(edits_of(faulty, check) == mentions(edit));
    CHECK_FALSE(faulty.find(check)->source.empty());
    CHECK(std::abs(100 * (share_saved(faulty, check) - (1 - after / before))) < points + 0.5);
  }
  CHECK(count == 29);
}

TEST_CASE("names and launch shapes alone show what a busy GPU wastes") {
  for (const auto& [name, check] :
       {std::pair("attention", "attention"), std::pair("alignment", "alignment"),
        std::pair("fusion", "fusion"), std::pair("upsampling", "underfilled"),
        std::pair("indexing", "slow_operator"), std::pair("float64", "precision")}) {
    gpuguard::recording run =
        io::load_recording(FIXTURES "/recordings/loops/busy-" + std::string(name) + "-faulty.json.gz");
    for (gpuguard::host_call& call : run.calls) call = {call.time, call.name, call.id, call.thread};
    run.frames.clear();
    run.samples.clear();
    CHECK(warnings_of(gpuguard::explain(run)) == mentions(check));
  }
}

// nanogpt is a GPT-2 on an H200, before its advice is followed, and after each round.
TEST_CASE("two rounds of advice leave a GPT-2 with no warning") {
  const auto first = explain_fixture("nanogpt");
  CHECK(edits_of(first, "precision") + " " + edits_of(first, "attention") == "autocast sdpa");
  // Six FLOPs for each weight and token, and twelve for each score and width of a head.
  const double tokens = 8 * 1024;
  const double flops = 6 * tokens * (12 * 12 * 768.0 * 768 + 768.0 * 50257) + 12 * 12 * tokens * 1024 * 768;
  CHECK(first.utilisation.flops.value() == doctest::Approx(flops).epsilon(0.01));
  const auto second = explain_fixture("nanogpt-round-1");
  CHECK(edits_of(second, "alignment") + " " + edits_of(second, "fusion") ==
        "pad_size compile fused_optimizer");
  CHECK(warnings_of(explain_fixture("nanogpt-round-2")) == "");
}

// These are from tests/programs, on an H100. Each step is the one that the program printed.
TEST_CASE("a real program has its step, its causes and its lines") {
  struct program {
    std::string name;
    double step_ms;
    gpuguard::step_kind kind;
    std::string warnings;
    std::string source;
  };
  using kind = gpuguard::step_kind;
  const std::vector<program> programs{
      {"flax_lm", 23.2, kind::repetition, "host_sync attention", "flax_lm.py:53"},
      {"gc_each_step", 322, kind::update, "host_work allocation", "gc_each_step.py:34"},
      {"moe_masks", 88.5, kind::update, "host_sync launch_bound", "moe_masks.py:26"},
      // It accumulates four batches, and recomputes its layers.
      {"gpt_finetune", 341, kind::update, "attention", ""},
      {"sdpa_math", 181, kind::update, "attention", "sdpa_math.py:25"},
      {"cupy_small_grid", 0.355, kind::repetition, "underfilled", "cupy_small_grid.py:33"},
      // Events order its two streams.
      {"stream_logreg", 7.85, kind::repetition, "pageable_copy", "stream_logreg.cu:91"},
      // It has a collective, and a range around each of its four batches.
      {"two_ranks", 23.1, kind::update, "shared_gpu", ""}};
  for (const program& each : programs) {
    const auto why = explain_fixture(each.name);
    INFO(each.name, "\n", to_text(why));
    CHECK(milliseconds_of(why.step) == doctest::Approx(each.step_ms).epsilon(0.05).scale(0));
    CHECK(why.step_kind == each.kind);
    CHECK(warnings_of(why) == each.warnings);
    if (!each.source.empty()) CHECK(why.findings.at(0).source == each.source);
    nanoseconds with_lines{0};
    for (const gpuguard::line_total& line : why.lines) with_lines += line.gpu_time + line.idle;
    CHECK(with_lines >= why.budget.total() * 99 / 100);
  }
  const auto two_ranks = explain_fixture("two_ranks");
  CHECK(two_ranks.budget.communication > 1ms);
  CHECK(two_ranks.scopes.at(0).calls == 4 * two_ranks.steps);
}

TEST_SUITE_END();
