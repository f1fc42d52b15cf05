#include <set>

#include <gpuguard/cudnn.hpp>

#include "stand_in/simulation.hpp"
#include "support/convolution.hpp"
#include "support/host.hpp"
#include "tuning/stand_in_cudnn.hpp"

using namespace std::chrono_literals;
using namespace support;
using gpuguard::plan_origin;

namespace {

struct session {
  ~session() { stand_in::state().device_room = {}; }

  support::stream stream;
  cudnnContext cudnn{stream, {{1, 9ms}, {0, 5ms, 100}, {3, 2500us, 200, false}, {2, 1ms, 1U << 20U}}};
  layer descriptors;

  auto forward(gpuguard::tuner& tuner) { return tune_forward(tuner, &cudnn, descriptors); }
};

}  // namespace

TEST_SUITE_BEGIN("convolutions");

TEST_CASE_FIXTURE(session, "each pass gets its fastest algorithm and its workspace, and no memory is kept") {
  gpuguard::tuner tuner;
  const std::size_t allocations = stand_in::api_call()->allocations.size();
  const auto plan = forward(tuner);
  CHECK(plan.algorithm == 2);
  CHECK(plan.workspace_bytes == 1U << 20U);
  CHECK(plan.origin == plan_origin::timed);
  CHECK(tune_backward_data(tuner, &cudnn, descriptors).algorithm == 2);
  CHECK(tune_backward_filter(tuner, &cudnn, descriptors).algorithm == 2);
  CHECK(cudnn.searches == 3);
  CHECK(stand_in::api_call()->allocations.size() == allocations);
  CHECK(tuner.report().problems.at(0).shape ==
        "f32 4x3x12x12 by 432x144x12x1 to f32 4x8x12x12 by 1152x144x12x1");

  const layer doubles({}, CUDNN_DATA_DOUBLE);
  CHECK(tune_forward(tuner, &cudnn, doubles).algorithm == 2);
  CHECK(cudnn.searches == 4);
}

TEST_CASE_FIXTURE(session, "the limits hold, whether it times or not") {
  gpuguard::tuner small({"", 200});
  gpuguard::tuner deterministic({"", 200, true});
  CHECK(forward(small).algorithm == 3);
  CHECK(forward(deterministic).algorithm == 0);

  std::reverse(cudnn.algorithms.begin(), cudnn.algorithms.end());
  cudnn.runs.clear();
  gpuguard::set_benchmark_mode(false);
  const auto guessed = forward(deterministic);
  CHECK(guessed.algorithm == 0);
  CHECK(guessed.origin == plan_origin::heuristic);
  CHECK(cudnn.runs.empty());
  cudnn.algorithms.resize(2);
  CHECK(thrown_by<gpuguard::error>([&] { forward(deterministic); }).what() ==
        mentions("workspace 200, deterministic"));
  gpuguard::set_benchmark_mode(true);
}

TEST_CASE_FIXTURE(session,
                  "entries for another math type neither crowd out the best, nor vouch for determinism") {
  cudnn.algorithms = {{1, 9ms}, {0, 8ms}, {3, 7ms}, {4, 6ms, 0, false}, {2, 1ms}};
  for (const int number : {0, 3, 4})
    cudnn.algorithms.push_back({number, 100us, 0, true, false, CUDNN_TENSOR_OP_MATH});
  gpuguard::tuner tuner;
  CHECK(forward(tuner).algorithm == 2);
  cudnn.algorithms.erase(cudnn.algorithms.begin() + 4);
  gpuguard::tuner deterministic({"", 200, true});
  CHECK(forward(deterministic).algorithm == 3);
}

TEST_CASE_FIXTURE(session, "only the search's finalists and the heuristic's choice are timed") {
  cudnn.algorithms.push_back({4, 6ms});
  cudnn.algorithms.push_back({5, 7ms});
  gpuguard::tuner tuner;
  forward(tuner);
  CHECK(std::set<int>(cudnn.runs.begin(), cudnn.runs.end()) == std::set<int>{0, 1, 2, 3});
}

TEST_CASE_FIXTURE(session, "it copes with what goes wrong") {
  gpuguard::tuner tuner;
  SUBCASE("cuDNN's search fails") {
    cudnn.search_status = CUDNN_STATUS_INTERNAL_ERROR;
    CHECK(forward(tuner).algorithm == 2);
  }
  SUBCASE("the best does not run") {
    cudnn.algorithms.back().broken = true;
    CHECK(forward(tuner).algorithm == 3);
  }
  SUBCASE("there is no room for the operands") {
    stand_in::state().device_room = 100;
    CHECK(capture_stderr([&] { CHECK(forward(tuner).origin == plan_origin::heuristic); }) ==
          mentions("too little free memory"));
    stand_in::state().device_room = {};
    CHECK(forward(tuner).algorithm == 2);
  }
}

TEST_CASE_FIXTURE(session, "a choice that was cramped by a full device is not cached") {
  const scratch_directory scratch;
  gpuguard::tuner cramped({scratch / "plans"});
  stand_in::state().device_room = 100'000;
  CHECK(forward(cramped).algorithm == 3);
  stand_in::state().device_room = {};
  gpuguard::tuner roomy({scratch / "plans"});
  CHECK(forward(roomy).algorithm == 2);
}

TEST_CASE_FIXTURE(session, "all that changes a convolution changes its key") {
  const auto key = [this] {
    const gpuguard::detail::convolution_facts facts(descriptors, gpuguard::detail::call_site());
    return facts.layer + facts.shape;
  };
  const auto operation = [this](int padding, int stride, int dilation, cudnnConvolutionMode_t mode,
                                cudnnDataType_t sum) {
    return cudnnSetConvolution2dDescriptor(descriptors.convolution, 1, padding, 1, stride, 1, dilation, mode,
                                           sum);
  };
  std::set<std::string> keys{key()};
  const auto is_new = [&](cudnnStatus_t changed) {
    return changed == CUDNN_STATUS_SUCCESS && keys.insert(key()).second;
  };
  CHECK(is_new(operation(2, 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)));
  CHECK(is_new(operation(1, 2, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)));
  CHECK(is_new(operation(1, 1, 2, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)));
  CHECK(is_new(operation(1, 1, 1, CUDNN_CONVOLUTION, CUDNN_DATA_FLOAT)));
  CHECK(is_new(operation(1, 1, 1, CUDNN_CONVOLUTION, CUDNN_DATA_HALF)));
  CHECK(is_new(cudnnSetConvolutionMathType(descriptors.convolution, CUDNN_FMA_MATH)));
  CHECK(is_new(cudnnSetConvolutionGroupCount(descriptors.convolution, 3)));
  CHECK(is_new(
      cudnnSetTensor4dDescriptor(descriptors.input, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 4, 3, 12, 12)));
  CHECK(is_new(
      cudnnSetTensor4dDescriptor(descriptors.output, CUDNN_TENSOR_NCHW, CUDNN_DATA_HALF, 4, 8, 12, 12)));
  CHECK(is_new(
      cudnnSetFilter4dDescriptor(descriptors.filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, 8, 3, 3, 3)));
  const std::array<int, 3> ones{1, 1, 1};
  CHECK(is_new(cudnnSetConvolutionNdDescriptor(descriptors.convolution, 3, ones.data(), ones.data(),
                                               ones.data(), CUDNN_CONVOLUTION, CUDNN_DATA_HALF)));
}

TEST_CASE_FIXTURE(
    session, "a cached plan needs no search, unless the GPU, the driver or its own support has changed") {
  const scratch_directory scratch;
  const auto in_new_run = [&] {
    gpuguard::tuner tuner({scratch / "plans"});
    cudnn.runs.clear();
    return forward(tuner);
  };
  in_new_run();
  CHECK(read_file(scratch / "plans") == mentions("Stand-in H100, 132 SMs"));
  CHECK(read_file(scratch / "plans") == mentions("cuDNN " + std::to_string(cudnnGetVersion())));
  const auto cached = in_new_run();
  CHECK(cached.origin == plan_origin::cached);
  CHECK(cached.workspace_bytes == 1U << 20U);
  CHECK(cudnn.runs.empty());
  CHECK(cudnn.searches == 1);

  cudnn.algorithms.pop_back();
  CHECK(capture_stderr([&] { CHECK(in_new_run().algorithm == 3); }) == mentions("'algorithm 2'"));
  CHECK(in_new_run().origin == plan_origin::cached);
  stand_in::state().driver_version += 10;
  CHECK(capture_stderr([&] { CHECK(in_new_run().origin == plan_origin::timed); }) ==
        mentions("was tuned for"));
  stand_in::state().cards[0].name = "Stand-in A100";
  CHECK(in_new_run().origin == plan_origin::timed);
  stand_in::state().cards[0] = {};
}

TEST_CASE_FIXTURE(session, "bad arguments are named, at the caller's line") {
  gpuguard::tuner tuner;
  const auto missing = thrown_by<gpuguard::error>([&] { tune_forward(tuner, &cudnn, {}); });
  CHECK(missing.what() == mentions("all four descriptors"));
  CHECK(missing.where().file == mentions("convolution_test.cpp"));
  CHECK(thrown_by<gpuguard::error>([&] { tune_forward(tuner, nullptr, descriptors); }).source() ==
        gpuguard::error_source::cudnn);
}

TEST_SUITE_END();
