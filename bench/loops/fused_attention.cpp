#include "fused_attention.hpp"

#include <cudnn_frontend.h>

#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <vector>

namespace frontend = cudnn_frontend;

namespace {

void check(frontend::error_t status) {
  if (status.is_bad()) throw std::runtime_error(status.get_message());
}

}  // namespace

step_function fused_attention(void* input, void* output, int heads, int tokens, int head_size) {
  cudnnHandle_t cudnn = nullptr;
  cudnnCreate(&cudnn);
  const auto graph = std::make_shared<frontend::graph::Graph>();
  graph->set_io_data_type(frontend::DataType_t::BFLOAT16)
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);
  const std::vector<std::int64_t> sizes{1, heads, tokens, head_size};
  const std::vector<std::int64_t> strides{sizes[1] * tokens * head_size, sizes[2] * head_size, head_size, 1};
  const auto tensor = [&](int id) {
    return graph->tensor(frontend::graph::Tensor_attributes().set_uid(id).set_dim(sizes).set_stride(strides));
  };
  const auto options = frontend::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(1.0F);
  graph->sdpa(tensor(1), tensor(2), tensor(3), options)[0]
      ->set_output(true)
      .set_uid(4)
      .set_dim(sizes)
      .set_stride(strides);
  check(graph->build(cudnn, {frontend::HeurMode_t::A}));
  return [=, workspace = bytes_on_gpu(1 << 26)] {
    std::unordered_map<std::int64_t, void*> tensors{{1, input}, {2, input}, {3, input}, {4, output}};
    check(graph->execute(cudnn, tensors, workspace));
  };
}
