#include <gpuguard/cudnn.hpp>

#include "gpu/cpu_convolution.hpp"
#include "support/host.hpp"

using namespace support;

TEST_CASE("tuned and cached plans match a CPU reference" * doctest::test_suite("tuned_convolutions")) {
  const scratch_directory scratch;
  const stream work;
  const cudnn_handle cudnn(work);
  constexpr std::size_t limit = 64U << 20U;
  const device_array<char> workspace(limit);
  const float one = 1;
  const float zero = 0;

  for (const layer_size& size :
       {layer_size{4, 16, 14, 32, 3, 1}, layer_size{2, 3, 33, 16, 7, 2}, layer_size{8, 32, 8, 64, 1, 2}}) {
    const cpu_convolution cpu(size);
    const layer of(size);
    const device_array<float> x(cpu.x), w(cpu.w), dy(cpu.dy);
    for (const auto origin : {gpuguard::plan_origin::timed, gpuguard::plan_origin::cached}) {
      const device_array<float> y(std::vector<float>(size.results())), dx(std::vector<float>(size.inputs())),
          dw(std::vector<float>(size.weights()));
      gpuguard::tuner tuner({scratch / "plans", limit});
      const auto forward = tune_forward(tuner, cudnn, of);
      const auto data = tune_backward_data(tuner, cudnn, of);
      const auto filter = tune_backward_filter(tuner, cudnn, of);
      CHECK((forward.origin == origin && data.origin == origin && filter.origin == origin));
      CHECK((tuner.report().candidates_timed == 0) == (origin == gpuguard::plan_origin::cached));
      CHECK(cudaPeekAtLastError() == cudaSuccess);

      GPUGUARD_CHECK(cudnnConvolutionForward(cudnn, &one, of.input, x.get(), of.filter, w.get(),
                                             of.convolution, forward.algorithm, workspace.get(),
                                             forward.workspace_bytes, &zero, of.output, y.get()));
      GPUGUARD_CHECK(cudnnConvolutionBackwardData(cudnn, &one, of.filter, w.get(), of.output, dy.get(),
                                                  of.convolution, data.algorithm, workspace.get(),
                                                  data.workspace_bytes, &zero, of.input, dx.get()));
      GPUGUARD_CHECK(cudnnConvolutionBackwardFilter(cudnn, &one, of.input, x.get(), of.output, dy.get(),
                                                    of.convolution, filter.algorithm, workspace.get(),
                                                    filter.workspace_bytes, &zero, of.filter, dw.get()));
      work.finish();
      CHECK(relative_error(y.read(), cpu.y) < convolution_tolerance);
      CHECK(relative_error(dx.read(), cpu.dx) < convolution_tolerance);
      CHECK(relative_error(dw.read(), cpu.dw) < convolution_tolerance);
    }
  }
}
