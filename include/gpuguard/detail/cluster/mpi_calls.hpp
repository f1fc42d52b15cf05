// A `communicator` made from an MPI one.

#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <type_traits>

#include <gpuguard/cluster.hpp>

#include <gpuguard/detail/base/errors.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// MPI's overloads are templates so that `assert_ready({})` does not take its braces for a null
/// communicator.
template <class Comm>
using if_mpi_comm = std::enable_if_t<std::is_same_v<Comm, MPI_Comm>, int>;

inline void check_mpi(int code, const char* call, call_site where) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING + 1> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  raise_failed_call(error_source::mpi, code, call, text.data(), where);
}

inline communicator communicator_of(MPI_Comm comm, call_site where) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0)
    reject("MPI is not running: call this between MPI_Init and MPI_Finalize", where);
  int joins_two_groups = 0;
  if (comm != MPI_COMM_NULL)
    check_mpi(MPI_Comm_test_inter(comm, &joins_two_groups), "MPI_Comm_test_inter", where);
  if (comm == MPI_COMM_NULL || joins_two_groups != 0)
    reject("the communicator is null, or an intercommunicator", where);
  int rank = 0;
  int size = 0;
  check_mpi(MPI_Comm_rank(comm, &rank), "MPI_Comm_rank", where);
  check_mpi(MPI_Comm_size(comm, &size), "MPI_Comm_size", where);
  const auto gather = [comm, where](const void* mine, void* all, std::size_t bytes) {
    const int count = static_cast<int>(bytes);
    check_mpi(MPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, comm), "MPI_Allgather", where);
  };
  return {rank, size, gather, where.where};
}

GPUGUARD_DETAIL_END_INTERNAL
