#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <utility>

#include <gpuguard/detail/timing/scope_tree.hpp>
#include <gpuguard/detail/timing/timing_switches.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct marker_lane;

/// Leaves markers on the streams of GPU scopes, for a watch with `hang_after`. Timers know only this much of
/// it.
class marker_writer {
 public:
  /// Null if the scope could not be marked. A phase begins at the marker that ended the one before, `after`.
  virtual marker_lane* enter(scope_site& site, cudaStream_t stream, std::uint64_t after,
                             std::uint64_t& number) noexcept = 0;
  /// Returns the number of the marker that ends the scope.
  virtual std::uint64_t leave(marker_lane& lane, std::uint64_t number) noexcept = 0;

 protected:
  ~marker_writer() = default;
};

/// A timer's two markers. Without such a watch, it only tests a pointer.
class marked_scope {
 public:
  void enter(const timing_switches& switches, scope_site& site, cudaStream_t stream,
             std::uint64_t after = 0) {
    if (marker_writer* writer = switches.markers.load(std::memory_order_acquire))
      lane_ = (writer_ = writer)->enter(site, stream, after, number_);
  }

  /// Returns the number of its last marker, or 0.
  std::uint64_t leave() {
    return lane_ != nullptr ? writer_->leave(*std::exchange(lane_, nullptr), number_) : 0;
  }

 private:
  marker_writer* writer_ = nullptr;
  marker_lane* lane_ = nullptr;
  std::uint64_t number_ = 0;
};

GPUGUARD_DETAIL_END_INTERNAL
