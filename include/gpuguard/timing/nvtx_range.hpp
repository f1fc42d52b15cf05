#pragma once

#include <gpuguard/detail/timing/nvtx_backend.hpp>
#include <gpuguard/timing/scopes/nvtx_range.hpp>

namespace gpuguard { inline namespace v1 { namespace detail { inline namespace GPUGUARD_DETAIL_MODE {

template <class Tag>
bool range_engine<Tag>::attached() noexcept {
  return profiler_attached();
}

template <class Tag>
void* range_engine<Tag>::push(std::string_view name, bool is_literal,
                              const scope_settings& settings) noexcept {
  const nvtx_event event(name, is_literal, settings);
  event.push();
  return event.domain();
}

template <class Tag>
void range_engine<Tag>::pop(void* domain) noexcept {
  nvtx_event::pop(domain);
}

template <class Tag>
std::uint64_t range_engine<Tag>::start(scope_name name, const scope_settings& settings,
                                       void*& domain) noexcept {
  const nvtx_event event(name.text(), name.is_literal(), settings);
  domain = event.domain();
  return event.start();
}

template <class Tag>
void range_engine<Tag>::end(void* domain, std::uint64_t id) noexcept {
  nvtx_event::end(domain, id);
}

template <class Tag>
void range_engine<Tag>::mark(scope_name name, const scope_settings& settings) noexcept {
  nvtx_event(name.text(), name.is_literal(), settings).mark();
}

}}}}  // namespace gpuguard::v1::detail::GPUGUARD_DETAIL_MODE
