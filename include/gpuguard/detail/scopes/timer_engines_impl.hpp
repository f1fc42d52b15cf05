#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <string_view>

#include <gpuguard/detail/scopes/engines.hpp>
#include <gpuguard/detail/scopes/own_log.hpp>
#include <gpuguard/detail/timing/async_pass.hpp>
#include <gpuguard/detail/timing/sync_scope.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct host_pass {
  open_scope place;
  measurement work;
};

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

template <class Tag>
const std::atomic<bool>& async_engine<Tag>::find_switch() noexcept {
  return shared<timing_switches>().enabled;
}

template <class Tag>
void async_engine<Tag>::begin(scope_room& room, std::string_view name, cudaStream_t stream,
                              const scope_settings& settings) noexcept {
  room.make<async_pass>().begin(own_log(), name, stream, settings);
}

template <class Tag>
void async_engine<Tag>::end(scope_room& room) noexcept {
  room.as<async_pass>().end();
}

template <class Tag>
void async_engine<Tag>::end_phase(scope_room* room, scope_room& boundary) noexcept {
  auto& left = boundary.make<phase_boundary>();
  if (room != nullptr) room->as<async_pass>().end(&left);
}

template <class Tag>
bool async_engine<Tag>::begin_phase(scope_room& room, scope_room& boundary, std::string_view name,
                                    cudaStream_t stream, const scope_settings& settings) noexcept {
  const bool on = timers_are_on();
  if (on) room.make<async_pass>().begin(own_log(), name, stream, settings, &boundary.as<phase_boundary>());
  boundary.as<phase_boundary>().~phase_boundary();
  return on;
}

template <class Tag>
bool sync_engine<Tag>::prepare(scope_room& room, std::string_view name, cudaStream_t stream,
                               const scope_settings& settings) noexcept {
  if (!timers_are_on()) return false;
  room.make<sync_scope>(&own_log(), name, stream, settings);
  return true;
}

template <class Tag>
void sync_engine<Tag>::start(scope_room& room) noexcept {
  room.as<sync_scope>().start();
}

template <class Tag>
sync_result sync_engine<Tag>::finish(scope_room& room) noexcept {
  const sync_result result = room.as<sync_scope>().finish();
  room.as<sync_scope>().~sync_scope();
  return result;
}

template <class Tag>
void sync_engine<Tag>::warn_of_callback(const char* reason) {
  warn_once("callback", cat("a sync_timer's callback threw: ", reason));
}

template <class Tag>
bool host_engine<Tag>::begin(scope_room& room, std::string_view name,
                             const scope_settings& settings) noexcept {
  if (!timers_are_on()) return false;
  auto& [place, work] = room.make<host_pass>();
  if (scope_site* site = place.find_site(own_log(), name, timer_kind::host)) place.enter(*site, no_device);
  work = work_of(settings);
  work.issued = host_clock::now();
  return true;
}

template <class Tag>
std::optional<std::chrono::nanoseconds> host_engine<Tag>::end(scope_room& room) noexcept {
  auto& [place, work] = room.as<host_pass>();
  if (!place.is_open()) return std::nullopt;
  work.time = host_clock::now() - work.issued;
  if (place.has_node()) place.count(work);
  if (place.has_node() && is_tracing()) shared_until_fork<trace_log>().add_host_span(place.node(), work);
  place.leave();
  return work.time;
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
