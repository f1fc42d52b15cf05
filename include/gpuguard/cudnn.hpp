// The tuner for cuDNN's convolutions and for cudnn-frontend graphs. Link cuDNN.

// First, so that the checks learn which cuDNN this file is built against.
#include <gpuguard/cudnn/convolution.hpp>
#include <gpuguard/cudnn/graph.hpp>

#include <gpuguard/gpuguard.hpp>
