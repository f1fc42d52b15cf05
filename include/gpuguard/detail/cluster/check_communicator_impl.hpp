#pragma once

#include <gpuguard/detail/cluster/check_communicator.hpp>
#include <gpuguard/detail/errors/raise.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void check_communicator(int rank, int size, bool can_gather, call_site where) {
  if (rank < 0 || rank >= size) reject(cat("there is no rank ", rank, " in a job of ", size), where);
  if (!can_gather) reject("a communicator needs an all-gather function", where);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
