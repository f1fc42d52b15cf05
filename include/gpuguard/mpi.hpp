// The start-up checks and the timings across the ranks of an MPI communicator. Link MPI.

#include <mpi.h>

#include <gpuguard/gpuguard.hpp>

#ifndef GPUGUARD_DETAIL_MPI_HPP
#define GPUGUARD_DETAIL_MPI_HPP

#include <cstdio>

#include <gpuguard/detail/cluster/mpi_calls.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Throws `error` unless MPI is running and `comm` is an ordinary communicator.
[[nodiscard]] GPUGUARD_DETAIL_THROWS inline communicator mpi_communicator(
    MPI_Comm comm, source_location where = source_location::current()) {
  return detail::communicator_of(comm, detail::call_site(where));
}

/// These are the functions of the same names that take a `communicator`.
template <class Comm, detail::if_mpi_comm<Comm> = 0>
[[nodiscard]] GPUGUARD_DETAIL_THROWS report run_preflight(
    Comm comm, const requirements& needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE) {
  return run_preflight(mpi_communicator(comm), needs, caller);
}

template <class Comm, detail::if_mpi_comm<Comm> = 0>
GPUGUARD_DETAIL_THROWS report assert_ready(Comm comm, const requirements& needs = {},
                                           detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE) {
  return assert_ready(mpi_communicator(comm), needs, caller);
}

template <class Comm, detail::if_mpi_comm<Comm> = 0>
GPUGUARD_DETAIL_THROWS report ready_or_exit(Comm comm, const requirements& needs = {},
                                            detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE) {
  return ready_or_exit(mpi_communicator(comm), needs, caller);
}

template <class Comm, detail::if_mpi_comm<Comm> = 0>
[[nodiscard]] GPUGUARD_DETAIL_THROWS rank_timings gather_timings(Comm comm) {
  return gather_timings(mpi_communicator(comm));
}

template <class Comm, detail::if_mpi_comm<Comm> = 0>
GPUGUARD_DETAIL_THROWS void print_timings(Comm comm, std::FILE* stream = stdout) {
  print_timings(mpi_communicator(comm), stream);
}

GPUGUARD_DETAIL_END_INTERFACE

#endif  // GPUGUARD_DETAIL_MPI_HPP
