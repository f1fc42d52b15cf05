#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include <gpuguard/memory.hpp>

namespace convnet {

inline constexpr int image_side = 32;
inline constexpr int batch_images = 512;
inline constexpr std::size_t image_floats = std::size_t{image_side} * image_side;
/// A batch is its images followed by their labels, so that one copy uploads both.
inline constexpr std::size_t labels_offset = batch_images * image_floats;
inline constexpr std::size_t batch_floats = labels_offset + batch_images;

/// Stripes of random spacing and phase under heavy noise. An image's class is the stripes' direction.
class dataset {
 public:
  dataset(std::size_t images, unsigned seed);

  void draw_batch(gpuguard::span<float> batch);

 private:
  std::mt19937 random_;
  std::vector<float> pixels_;
  std::vector<float> labels_;
};

}  // namespace convnet
