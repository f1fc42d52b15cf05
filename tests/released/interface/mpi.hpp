#pragma once

#include <gpuguard/mpi.hpp>

#include "released/interface/checks.hpp"

namespace released {

static_assert(is<communicator(MPI_Comm, source_location)>(&mpi_communicator));
YIELDS(communicator, mpi_communicator(a<MPI_Comm>()));

YIELDS(report, run_preflight(a<MPI_Comm>()));
YIELDS(report, run_preflight(a<MPI_Comm>(), a<const requirements>()));
YIELDS(report, assert_ready(a<MPI_Comm>()));
YIELDS(report, assert_ready(a<MPI_Comm>(), a<const requirements>()));
YIELDS(report, ready_or_exit(a<MPI_Comm>()));
YIELDS(report, ready_or_exit(a<MPI_Comm>(), a<const requirements>()));
// Empty braces are requirements, and not a null communicator.
YIELDS(report, assert_ready({}));

static_assert(is<rank_timings(MPI_Comm)>(&gather_timings));
static_assert(is<void(MPI_Comm, std::FILE*)>(&print_timings));
YIELDS(void, print_timings(a<MPI_Comm>()));

}  // namespace released
