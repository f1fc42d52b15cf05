#include <set>
#include <unordered_map>

#include <gpuguard/cudnn.hpp>

#include "support/gpu.hpp"
#include "support/host.hpp"
#include "tuning/stand_in_cudnn.hpp"

using namespace std::chrono_literals;
using namespace support;
using gpuguard::plan_origin;

namespace {

using variant_pack = std::unordered_map<std::int64_t, void*>;

/// The members of cudnn-frontend's graph that gpuguard calls. tests/gpu compiles the same calls against the
/// real one.
struct stand_in_graph {
  enum class note { NONDETERMINISTIC };
  struct outcome {
    bool good;
    [[nodiscard]] bool is_good() const { return good; }
  };

  struct settings {
    bool dynamic = false;
    [[nodiscard]] bool get_dynamic_shape_enabled() const { return dynamic; }
  };

  settings context;
  std::vector<cudnnContext::algorithm> plans{
      {7, 9ms, 0, true, true}, {1, 6ms}, {2, 3ms, 100, false}, {3, 1ms, 4096}};
  std::set<std::int64_t> built;
  bool only_deterministic = false;
  std::size_t hash = 0xABCD;
  int runs = 0;

  [[nodiscard]] const cudnnContext::algorithm& at(std::int64_t index) const {
    return plans.at(static_cast<std::size_t>(index));
  }

  [[nodiscard]] std::size_t key() const { return hash; }
  [[nodiscard]] std::int64_t get_execution_plan_count() const {
    return static_cast<std::int64_t>(plans.size());
  }
  stand_in_graph& deselect_numeric_notes(const std::vector<note>& notes) {
    only_deterministic = !notes.empty();
    return *this;
  }
  outcome get_plan_name_at_index(std::int64_t index, std::string& name) const {
    name = "eng" + std::to_string(at(index).number);
    return {true};
  }
  outcome build_plan_at_index(cudnnHandle_t, std::int64_t index) {
    if (at(index).broken || (only_deterministic && !at(index).deterministic)) return {false};
    built.insert(index);
    return {true};
  }
  outcome get_workspace_size_plan_at_index(std::int64_t index, std::int64_t& bytes) const {
    bytes = static_cast<std::int64_t>(at(index).workspace_bytes);
    return {built.count(index) == 1};
  }
  /// Copies tensor 1 over tensor 2.
  outcome execute_plan_at_index(cudnnHandle_t handle, variant_pack& tensors, void*, std::int64_t index) {
    ++runs;
    keep_busy(handle->stream, at(index).time);
    return {built.count(index) == 1 && cudaMemcpyAsync(tensors.at(2), tensors.at(1), sizeof(int),
                                                       cudaMemcpyDefault, handle->stream) == cudaSuccess};
  }
};

struct graph_session {
  support::stream stream;
  cudnnContext cudnn{stream};
  device_array<int> weights{std::vector{11}};
  device_array<int> gradients{std::vector{22}};
  variant_pack tensors{{1, weights.get()}, {2, gradients.get()}};
  std::vector<gpuguard::graph_output> outputs{{gradients.get(), sizeof(int)}};
  stand_in_graph graph;

  gpuguard::graph_plan tune(const gpuguard::tuner_options& options = {}) {
    gpuguard::tuner tuner(options);
    return tune_graph(tuner, &cudnn, {"layer"}, graph, tensors, outputs);
  }
};

}  // namespace

TEST_SUITE_BEGIN("graphs");

TEST_CASE_FIXTURE(graph_session, "it builds the fastest plan, and leaves the outputs as they were") {
  const gpuguard::graph_plan plan = tune();
  CHECK(plan.index == 3);
  CHECK(plan.workspace_bytes == 4096);
  stream.finish();
  CHECK(gradients.read() == std::vector{22});

  REQUIRE(graph.execute_plan_at_index(&cudnn, tensors, nullptr, plan.index).is_good());
  stream.finish();
  CHECK(gradients.read() == std::vector{11});
}

TEST_CASE_FIXTURE(graph_session, "a tensor in the middle of an output is left alone too") {
  const device_array<int> packed{std::vector{1, 2, 3}};
  tensors[2] = packed.get() + 1;
  tensors[3] = packed.get();
  outputs = {{packed.get(), 3 * sizeof(int)}};
  tune();
  stream.finish();
  CHECK(packed.read() == std::vector{1, 2, 3});
}

TEST_CASE_FIXTURE(graph_session, "a choice among fewer plans does not stand for one among more") {
  const scratch_directory scratch;
  graph.plans.resize(2);
  CHECK(tune({scratch / "plans"}).index == 1);
  graph = {};
  CHECK(tune({scratch / "plans"}).index == 3);
}

TEST_CASE_FIXTURE(graph_session, "the limits hold") {
  CHECK(tune({"", 100}).index == 2);
  CHECK(tune({"", 100, true}).index == 1);
}

TEST_CASE_FIXTURE(graph_session,
                  "with benchmark mode off it builds the first plan that can be, and runs none") {
  gpuguard::set_benchmark_mode(false);
  CHECK(tune().index == 1);
  CHECK(graph.built.size() == 1);
  CHECK(graph.runs == 0);
  gpuguard::set_benchmark_mode(true);
}

TEST_CASE_FIXTURE(graph_session,
                  "a cached plan is found by name wherever it stands, and is the only one built") {
  const scratch_directory scratch;
  tune({scratch / "plans"});
  graph = {};
  std::reverse(graph.plans.begin(), graph.plans.end());
  const gpuguard::graph_plan cached = tune({scratch / "plans"});
  CHECK(cached.origin == plan_origin::cached);
  CHECK(graph.built == std::set<std::int64_t>{0});
  CHECK(graph.runs == 0);
  ++graph.hash;
  CHECK(tune({scratch / "plans"}).origin == plan_origin::timed);
}

TEST_CASE_FIXTURE(graph_session, "what cannot be tuned safely is rejected") {
  const auto message = [this] { return std::string(thrown_by<gpuguard::error>([this] { tune(); }).what()); };
  graph.plans.clear();
  CHECK(message() == mentions("create_execution_plans"));
  graph.context.dynamic = true;
  CHECK(message() == mentions("key.shape"));
  graph = {};
  graph.hash = 1;
  CHECK(message() == mentions("key.shape"));
  outputs[0].memory = gradients.get() + 1;
  CHECK(message() == mentions("the address that the variant pack has"));
  outputs.clear();
  CHECK(message() == mentions("list what the graph writes"));
}

TEST_SUITE_END();
