// The one file of a program in compiled mode that holds gpuguard's code. gpuguard::compiled builds it.

#define GPUGUARD_IMPLEMENTATION
#include <gpuguard/gpuguard.hpp>
