// Built with default visibility, once for each of libstdc++'s two ABIs.

#include <gpuguard/timing.hpp>

extern "C" void time_something() { GPUGUARD_HOST_TIMER("in a plugin"); }
