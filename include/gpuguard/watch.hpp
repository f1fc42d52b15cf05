// The watch alone.

#include <gpuguard/watch/watch.hpp>

#include <gpuguard/detail/implementation.hpp>
