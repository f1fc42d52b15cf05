// Everything that needs only the CUDA runtime.

#include <gpuguard/cluster.hpp>
#include <gpuguard/memory.hpp>
#include <gpuguard/preflight.hpp>
#include <gpuguard/timing.hpp>
#include <gpuguard/tuning.hpp>
#include <gpuguard/watch.hpp>
