#pragma once

#include <gpuguard/detail/timing/open_scope.hpp>
#include <gpuguard/timing/nvtx_range.hpp>
#include <gpuguard/timing/scopes/host_timer.hpp>

namespace gpuguard { inline namespace v1 { namespace detail {

struct host_pass {
  open_scope place;
  measurement work;
};

inline namespace GPUGUARD_DETAIL_MODE {

template <class Tag>
bool host_engine<Tag>::begin(scope_room& room, std::string_view name,
                             const scope_settings& settings) noexcept {
  if (!timing_enabled()) return false;
  auto& [place, work] = room.make<host_pass>();
  if (scope_site* site = place.find_site(name, timer_kind::host)) place.enter(*site, no_device);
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

}  // namespace GPUGUARD_DETAIL_MODE
}}}  // namespace gpuguard::v1::detail
