#include <cudnn_frontend.h>

#include <gpuguard/cudnn.hpp>

#include "gpu/cpu_convolution.hpp"
#include "support/host.hpp"

using namespace support;
namespace fe = cudnn_frontend;

namespace {

enum uid : std::int64_t { input = 1, filter, output };

void describe(fe::graph::Graph& graph, const layer_size& size, cudnnHandle_t cudnn) {
  const auto packed = [](uid id, std::int64_t count, std::int64_t depth, std::int64_t side) {
    return fe::graph::Tensor_attributes()
        .set_uid(id)
        .set_dim({count, depth, side, side})
        .set_stride({depth * side * side, side * side, side, 1});
  };
  graph.set_io_data_type(fe::DataType_t::FLOAT).set_compute_data_type(fe::DataType_t::FLOAT);
  const auto result =
      graph.conv_fprop(graph.tensor(packed(input, size.images, size.channels, size.side)),
                       graph.tensor(packed(filter, size.outputs, size.channels, size.filter_side)),
                       fe::graph::Conv_fprop_attributes()
                           .set_padding({size.padding(), size.padding()})
                           .set_stride({size.stride, size.stride})
                           .set_dilation({1, 1}));
  const auto layout = packed(output, size.images, size.outputs, size.output_side());
  result->set_output(true).set_uid(output).set_dim(layout.get_dim()).set_stride(layout.get_stride());
  REQUIRE(graph.validate().is_good());
  REQUIRE(graph.build_operation_graph(cudnn).is_good());
  REQUIRE(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}).is_good());
}

}  // namespace

TEST_CASE("a tuned graph matches a CPU reference, and tuning leaves its output alone" *
          doctest::test_suite("tuned_graphs")) {
  const scratch_directory scratch;
  const stream work;
  const cudnn_handle cudnn(work);
  const cpu_convolution cpu({4, 16, 14, 32, 3, 1});
  const device_array<float> x(cpu.x), w(cpu.w);

  for (const auto origin : {gpuguard::plan_origin::timed, gpuguard::plan_origin::cached}) {
    const device_array<float> y(cpu.dy);
    fe::graph::Graph graph;
    describe(graph, cpu.size, cudnn);
    std::unordered_map<std::int64_t, void*> tensors{{input, x.get()}, {filter, w.get()}, {output, y.get()}};
    gpuguard::tuner tuner({scratch / "plans", 64U << 20U, true});
    const auto plan =
        tune_graph(tuner, cudnn, {"forward"}, graph, tensors, {{y.get(), cpu.y.size() * sizeof(float)}});
    CHECK(plan.origin == origin);
    work.finish();
    CHECK((y.read() == cpu.dy && w.read() == cpu.w));

    const device_array<char> workspace(plan.workspace_bytes + 1);
    REQUIRE(graph.execute_plan_at_index(cudnn, tensors, workspace.get(), plan.index).is_good());
    work.finish();
    CHECK(relative_error(y.read(), cpu.y) < convolution_tolerance);
  }
}
