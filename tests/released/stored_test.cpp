#include <nlohmann/json.hpp>

#include <gpuguard/cudnn.hpp>

#include "io/snapshot_reader.hpp"
#include "support/host.hpp"
#include "support/text.hpp"
#include "tuning/stand_in_cudnn.hpp"

using namespace std::chrono_literals;
using namespace support;
using nlohmann::json;

namespace {

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
/// What format-1-every-key.json was written from. It leaves out fields that came later.
gpuguard::snapshot snapshot_of_format_1() {
  const gpuguard::driver_snapshot driver{
      803, false, true, "cannot open", "/lib/libcuda.so.1", 13000, 12080, "580.65.06", true, 8, 4, 9, true};
  const gpuguard::pcie_snapshot link{3, 4, 5, 2, 8, 16, true, true, 2.5e10, 1.25e10};
  const gpuguard::device_snapshot gpu{2,
                                      "NVIDIA H200",
                                      "GPU-1234",
                                      "0000:1B:00.0",
                                      gpuguard::compute_capability{8, 6},
                                      true,
                                      3,
                                      1980,
                                      1755,
                                      89,
                                      350.5,
                                      700.25,
                                      true,
                                      true,
                                      70ULL << 30U,
                                      140ULL << 30U,
                                      link,
                                      {{250ms, 96, 88, 1200, 97}},
                                      2500ms,
                                      "out of memory",
                                      true};
  const gpuguard::container_group group{{"sm_80", "compute_90"}, 7, "8.7", 123456, true, true, true};
  const gpuguard::module_snapshot module{"/opt/train", true, {group}, 12040, "truncated"};
  const gpuguard::cudnn_library library{"libcudnn_ops.so.9", "/lib/libcudnn_ops.so.9", 91200,
                                        "damaged",           "cudnnMissing",           true};
  const gpuguard::cudnn_snapshot cudnn{true,  true,      91400,    91300,        "/lib/libcudnn.so.9",
                                       91100, {library}, {"/lib"}, "/opt/train", "PyTorch"};
  gpuguard::snapshot host{
      "node7", 5, true, driver, {gpu}, {{module}}, cudnn, {cudnn}, {false, "libtorch", true, true}};
  host.other_cudnn[0].path = "/other/libcudnn.so.9";
  host.environment.emplace()["CUDA_VISIBLE_DEVICES"] = "0,1,2,3";
  host.libtorch = {true, true, true, true, true};
  return host;
}
#pragma GCC diagnostic pop

void check_only_added(const json& stored, const gpuguard::snapshot& host) {
  for (const json& change : json::diff(stored, parse_json(to_json(host)))) {
    if (change.at("op") != "add") FAIL_CHECK(json_text(change));
  }
}

/// Asks about one problem of each kind.
void tune_everything(const gpuguard::tuner_options& options) {
  gpuguard::convolution_descriptors layer;
  GPUGUARD_CHECK(cudnnCreateTensorDescriptor(&layer.input));
  GPUGUARD_CHECK(cudnnCreateTensorDescriptor(&layer.output));
  GPUGUARD_CHECK(cudnnCreateFilterDescriptor(&layer.filter));
  GPUGUARD_CHECK(cudnnCreateConvolutionDescriptor(&layer.convolution));
  GPUGUARD_CHECK(cudnnSetTensor4dDescriptor(layer.input, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 4, 3, 12, 12));
  GPUGUARD_CHECK(cudnnSetTensor4dDescriptor(layer.output, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 4, 8, 12, 12));
  GPUGUARD_CHECK(cudnnSetFilter4dDescriptor(layer.filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 8, 3, 3, 3));
  GPUGUARD_CHECK(cudnnSetConvolution2dDescriptor(layer.convolution, 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                                 CUDNN_DATA_FLOAT));
  cudnnContext cudnn{nullptr, {{2, 1ms}}};
  gpuguard::tuner tuner(options);
  tuner.choose({"own work", "8x8", "kernels 3"}, {{"only", [] { return true; }}});
  tune_forward(tuner, &cudnn, layer);
  tune_backward_data(tuner, &cudnn, layer);
  tune_backward_filter(tuner, &cudnn, layer);
  cudnnDestroyTensorDescriptor(layer.input);
  cudnnDestroyTensorDescriptor(layer.output);
  cudnnDestroyFilterDescriptor(layer.filter);
  cudnnDestroyConvolutionDescriptor(layer.convolution);
}

/// A cache's lines without their times and checksums, and without the versions that this host has installed.
std::string keys_and_plans(const std::string& path) {
  std::string text = replace_matches(read_file(path), R"(\t\d+\t\d+\t\w+\n)", "\n");
  text = replace_matches(text, R"(driver [\d.]+ for)", "driver for");
  return replace_matches(text, R"(cuDNN \d+ for CUDA \d+)", "cuDNN");
}

}  // namespace

TEST_SUITE_BEGIN("stored");

TEST_CASE("every key of snapshot format 1 is read, and written from its own field") {
  const char* const path = FIXTURES "/snapshots/format-1-every-key.json";
  json stored = parse_json(read_file(path));
  CHECK(stored.at("format") == 1);
  // A later release may write a later format.
  stored.erase("format");
  check_only_added(stored, io::load_snapshot(path));
  check_only_added(stored, snapshot_of_format_1());
}

// tests/tuning holds the syntax. A stored plan is still lost if its problem is spelt another way.
TEST_CASE("problems and plans are spelt as in a tuning cache of format 1") {
  const scratch_directory scratch;
  const scoped_variable tf32("NVIDIA_TF32_OVERRIDE", nullptr);
  tune_everything({scratch / "plans"});
  tune_everything({scratch / "plans", 4096, true});
  CHECK(keys_and_plans(scratch / "plans") == keys_and_plans(FIXTURES "/tuning/format-1-every-pass.cache"));
}

TEST_SUITE_END();
