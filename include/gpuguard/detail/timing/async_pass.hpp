#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include <gpuguard/detail/timing/engaged_scope.hpp>
#include <gpuguard/detail/timing/gpu_scope.hpp>
#include <gpuguard/detail/timing/marked_scope.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What one phase leaves for the next to begin with.
struct phase_boundary {
  gpu_interval events;
  std::uint64_t marker = 0;
};

/// One pass through an async timer. A pass that is sampled out touches only `place_`.
class async_pass {
 public:
  __attribute__((noinline)) void begin(thread_log& log, std::string_view name, cudaStream_t stream,
                                       const scope_settings& settings,
                                       phase_boundary* boundary = nullptr) noexcept {
    scope_site* site = place_.find_site(log, name, timer_kind::async);
    if (site == nullptr) return;
    const timing_switches& switches = shared<timing_switches>();
    marks_.enter(switches, *site, stream, boundary != nullptr ? boundary->marker : 0);
    const unsigned every = settings.sample_every != 0 ? settings.sample_every
                                                      : switches.sample_every.load(std::memory_order_relaxed);
    // A capture happens once and must not be the pass that is left out.
    scope_node* node =
        site->sampler.picks(every) || settings.measure_replays ? nullptr : known_node(*site, stream);
    if (node == nullptr || node->passes_owed.load(std::memory_order_relaxed) > 0) {
      return start_measuring(*site, stream, settings, boundary);
    }
    place_.enter(*node);
    node->sampled_out.increment();
  }

  __attribute__((noinline)) void end(phase_boundary* boundary = nullptr) noexcept {
    if (gpu_) stop_measuring(boundary);
    const std::uint64_t marker = marks_.leave();
    if (boundary != nullptr) boundary->marker = marker;
    place_.leave();
  }

 private:
  /// The site's node for the stream's device, found as cheaply as may be; null if it has none yet.
  __attribute__((always_inline)) static scope_node* known_node(scope_site& site, cudaStream_t stream) {
    const bool is_default = is_default_stream(stream);
    if (!is_default && site.last_used != nullptr &&
        site.last_used->stream_tag == reinterpret_cast<std::uintptr_t>(stream)) {
      return site.last_used;
    }
    CUctx_st* owner = nullptr;
    if (may_call_cuda()) {
      is_default ? driver().context_current(&owner) : context_of_stream(stream, owner);
    }
    const auto found = std::find_if(site.nodes.begin(), site.nodes.end(),
                                    [owner](const scope_node* node) { return node->context == owner; });
    return found != site.nodes.end() ? *found : nullptr;
  }

  __attribute__((noinline)) void start_measuring(scope_site& site, cudaStream_t stream,
                                                 const scope_settings& settings, phase_boundary* boundary) {
    gpu_.emplace(place_, settings);
    if (boundary != nullptr) gpu_->events = std::move(boundary->events);
    if (!gpu_->prepare(site, stream, settings.measure_replays) || !gpu_->record_start()) gpu_.reset();
    if (place_.node().passes_owed.load(std::memory_order_relaxed) > 0) --place_.node().passes_owed;
  }

  __attribute__((noinline)) void stop_measuring(phase_boundary* boundary) {
    if (place_.is_open() && gpu_->can_finish() && gpu_->record_stop()) {
      if (boundary != nullptr && !gpu_->in_graph()) {
        boundary->events.pool = gpu_->events.pool;
        boundary->events.start = gpu_->events.stop;
        boundary->events.issued = gpu_->events.issued;
      }
      gpu_->hand_over();
    }
    gpu_.reset();
  }

  open_scope place_;
  marked_scope marks_;
  engaged_scope<gpu_scope> gpu_;
};

GPUGUARD_DETAIL_END_INTERNAL
