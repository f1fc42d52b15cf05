// The one file that holds gpuguard's code, for a program in compiled mode that is built without CMake.

#define GPUGUARD_IMPLEMENTATION
#include <gpuguard/gpuguard.hpp>
