// The convolutions of ResNet-18 at batch 64, all three passes. Prints JSON, with an entry for each pass.
//
// usage: convolution_bench cifar|imagenet heuristic|search|gpuguard [CACHE]   picks the algorithms
//        convolution_bench cifar|imagenet all                                 times every algorithm
//
// One way to a process: cuDNN remembers kernels, which would flatter whichever came second. But one process
// times them all, since the host's share of a call differs by a tenth from one process to the next.

#include <algorithm>
#include <cstdio>
#include <map>
#include <string_view>

#include <nlohmann/json.hpp>

#include <gpuguard/cudnn.hpp>

#include "stopwatch.hpp"
#include "support/convolution.hpp"
#include "support/random_floats.hpp"

namespace {

using namespace support;
using nlohmann::json;
namespace detail = gpuguard::detail;

constexpr std::size_t workspace_bytes = std::size_t{4} << 30U;

struct repeated_layer {
  layer_size size;
  int times;
};

std::vector<repeated_layer> resnet18(bool imagenet) {
  constexpr int batch = 64;
  int side = imagenet ? 56 : 32;
  std::vector<repeated_layer> layers{
      {imagenet ? layer_size{batch, 3, 224, 64, 7, 2} : layer_size{batch, 3, 32, 64, 3, 1}, 1},
      {{batch, 64, side, 64, 3, 1}, 4}};
  for (int channels = 64; channels < 512; channels *= 2, side /= 2) {
    layers.push_back({{batch, channels, side, 2 * channels, 3, 2}, 1});
    layers.push_back({{batch, channels, side, 2 * channels, 1, 2}, 1});
    layers.push_back({{batch, 2 * channels, side / 2, 2 * channels, 3, 1}, 3});
  }
  return layers;
}

class measurement {
 public:
  measurement(std::string_view way, const char* cache) : way_(way), tuner_({cache, workspace_bytes}) {}

  void add(const repeated_layer& each) {
    const layer descriptors(each.size);
    const device_array<float> input(random_floats(each.size.inputs(), 1));
    const device_array<float> filter(random_floats(each.size.weights(), 2));
    const device_array<float> output(random_floats(each.size.results(), 3));
    const device_array<float> written(
        std::max({each.size.inputs(), each.size.weights(), each.size.results()}));
    const float one = 1;
    const float zero = 0;
    const auto call = [&](float* x, float* w, float* y) {
      return detail::convolution_call{cudnn_,           descriptors,     x,    w,    y,
                                      workspace_.get(), workspace_bytes, &one, &zero};
    };
    add_pass<detail::forward_pass>(call(input.get(), filter.get(), written.get()), gpuguard::tune_forward,
                                   each.times);
    add_pass<detail::backward_data_pass>(call(written.get(), filter.get(), output.get()),
                                         gpuguard::tune_backward_data, each.times);
    add_pass<detail::backward_filter_pass>(call(input.get(), written.get(), output.get()),
                                           gpuguard::tune_backward_filter, each.times);
  }

  void print() const {
    std::puts(
        json{{"passes", passes_}, {"candidates_timed", tuner_.report().candidates_timed}}.dump().c_str());
  }

 private:
  template <class Pass>
  typename Pass::algorithm cudnns_choice(const detail::convolution_call& call) const {
    std::array<typename Pass::ranking, detail::most_rankings> ranked{};
    int count = 0;
    GPUGUARD_CHECK((way_ == "search" ? Pass::find : Pass::guess)(call, &count, ranked.data()));
    const auto usable = std::find_if(ranked.begin(), ranked.begin() + count, [](const auto& entry) {
      return entry.status == CUDNN_STATUS_SUCCESS && entry.memory <= workspace_bytes;
    });
    if (usable == ranked.begin() + count) throw std::runtime_error("cuDNN has no algorithm");
    return usable->algo;
  }

  /// The median seconds of each algorithm that runs. They take turns, so that drift meets all alike.
  template <class Pass>
  std::map<int, double> time_all(detail::convolution_call call) {
    constexpr int rounds = 9;
    constexpr int runs = 10;
    std::map<int, std::vector<double>> seconds;
    for (int round = 0; round < rounds; ++round) {
      for (int number = 0; number < Pass::algorithms; ++number) {
        const auto algorithm = static_cast<typename Pass::algorithm>(number);
        if (Pass::workspace(call, algorithm, &call.workspace_bytes) != CUDNN_STATUS_SUCCESS ||
            call.workspace_bytes > workspace_bytes || Pass::run(call, algorithm) != CUDNN_STATUS_SUCCESS) {
          continue;
        }
        gpuguard::sync_timer timer("pass", stream_);
        for (int run = 0; run < runs; ++run) GPUGUARD_CHECK(Pass::run(call, algorithm));
        seconds[number].push_back(std::chrono::duration<double>(timer.stop().gpu.value()).count() / runs);
      }
    }
    std::map<int, double> medians;
    for (auto& [number, each] : seconds) medians[number] = median(std::move(each));
    return medians;
  }

  template <class Pass, class Tune>
  void add_pass(const detail::convolution_call& call, Tune tune, int times) {
    if (way_ == "all") return passes_.push_back({{"times", times}, {"seconds", time_all<Pass>(call)}});
    typename Pass::algorithm algorithm{};
    const double planning = seconds_for([&] {
      algorithm =
          way_ == "gpuguard" ? tune(tuner_, cudnn_, call.of, {}).algorithm : cudnns_choice<Pass>(call);
    });
    passes_.push_back({{"algorithm", algorithm}, {"planning_seconds", planning}});
  }

  std::string_view way_;
  gpuguard::tuner tuner_;
  stream stream_;
  cudnn_handle cudnn_{stream_};
  device_array<char> workspace_{workspace_bytes};
  json passes_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3)
    throw std::runtime_error("usage: convolution_bench cifar|imagenet heuristic|search|gpuguard|all [CACHE]");
  measurement total(argv[2], argc > 3 ? argv[3] : "");
  for (const repeated_layer& each : resnet18(std::string_view(argv[1]) == "imagenet")) total.add(each);
  total.print();
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
