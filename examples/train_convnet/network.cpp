#include "network.hpp"

#include <gpuguard/timing.hpp>

namespace convnet {

network::network(const gpu_session& gpu, shape input) : gpu_(gpu) {
  GPUGUARD_CHECK(
      cudnnSetPooling2dDescriptor(pooling_.get(), CUDNN_POOLING_MAX, CUDNN_PROPAGATE_NAN, 2, 2, 0, 0, 2, 2));
  GPUGUARD_CHECK(cudnnSetActivationDescriptor(relu_.get(), CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0));
  std::mt19937 random(1);
  for (const int channels : {64, 128, 256}) {
    const shape halved{input.images, channels, input.side / 2};
    stages_.push_back({convolution(gpu, input, {channels, 3, 1}, random), tensor(halved), tensor(halved)});
    input = halved;
  }
  // A filter as large as its input is a fully connected layer.
  classifier_.emplace(gpu, input, convolution::filter{classes, input.side, 0}, random);
}

void network::forward(const float* images, const float* labels, score* total) {
  const float* input = images;
  for (auto& [layer, pooled, activated] : stages_) {
    GPUGUARD_RANGE("stage", gpuguard::scope_options().payload(pooled.size.channels));
    layer.forward(input);
    GPUGUARD_CHECK(cudnnPoolingForward(gpu_.cudnn.get(), pooling_.get(), &one, layer.output().layout.get(),
                                       layer.output().values.get(), &zero, pooled.layout.get(),
                                       pooled.values.get()));
    GPUGUARD_CHECK(cudnnActivationForward(gpu_.cudnn.get(), relu_.get(), &one, pooled.layout.get(),
                                          pooled.values.get(), &zero, activated.layout.get(),
                                          activated.values.get()));
    input = activated.values.get();
  }
  GPUGUARD_RANGE("loss");
  classifier_->forward(input);
  const tensor& logits = classifier_->output();
  cross_entropy(logits.values.get(), labels, logits.gradient.get(), total, logits.size.images,
                gpu_.stream.get());
}

void network::backward(const float* images) {
  convolution* above = &*classifier_;
  for (auto next = stages_.rbegin(); next != stages_.rend(); ++next) {
    auto& [layer, pooled, activated] = *next;
    GPUGUARD_RANGE("stage", gpuguard::scope_options().payload(pooled.size.channels));
    above->backward(activated.values.get(), activated.gradient.get());
    auto* const small = pooled.layout.get();
    auto* const large = layer.output().layout.get();
    GPUGUARD_CHECK(cudnnActivationBackward(gpu_.cudnn.get(), relu_.get(), &one, small, activated.values.get(),
                                           small, activated.gradient.get(), small, pooled.values.get(), &zero,
                                           small, pooled.gradient.get()));
    GPUGUARD_CHECK(cudnnPoolingBackward(gpu_.cudnn.get(), pooling_.get(), &one, small, pooled.values.get(),
                                        small, pooled.gradient.get(), large, layer.output().values.get(),
                                        &zero, large, layer.output().gradient.get()));
    above = &layer;
  }
  above->backward(images, nullptr);
}

void network::update() {
  for (stage& each : stages_) each.layer.update();
  classifier_->update();
}

}  // namespace convnet
