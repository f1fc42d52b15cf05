#pragma once

#include <cstddef>
#include <functional>
#include <utility>

#include <gpuguard/detail/cluster/check_communicator.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// The ranks of a job, and a way for them to talk.
class communicator {
 public:
  /// Every rank passes `bytes` bytes at `mine`, and gets all ranks' at `all`, in the order of rank. Both are
  /// ordinary host memory. It must have finished when it returns, and throw if it fails.
  using all_gather = std::function<void(const void* mine, void* all, std::size_t bytes)>;

  /// Throws `error` unless `rank` is one of `size`.
  GPUGUARD_DETAIL_THROWS communicator(int rank, int size, all_gather gather,
                                      source_location where = source_location::current())
      : rank_(rank), size_(size), gather_(std::move(gather)) {
    detail::check_communicator(rank, size, static_cast<bool>(gather_), detail::call_site(where));
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] const all_gather& gather() const noexcept { return gather_; }

 private:
  int rank_;
  int size_;
  all_gather gather_;
};

GPUGUARD_DETAIL_END_INTERFACE
