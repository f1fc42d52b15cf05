// Preflight and timings across the ranks of an MPI communicator. Link MPI.

#include <gpuguard/cluster/mpi_overloads.hpp>

#include <gpuguard/gpuguard.hpp>
