// What <gpuguard/torch.hpp> released. It only has to compile.

#include <gpuguard/torch.hpp>

#include "released/interface/checks.hpp"

namespace released {

static_assert(is<libtorch_state()>(&read_libtorch_state));
static_assert(is<requirements(requirements)>(&with_libtorch));
static_assert(is<stream_ref()>(&libtorch_stream));
YIELDS(requirements, with_libtorch());

template <class Timer, class Ours = on_libtorch_stream<Timer>>
constexpr bool extends = (is_convertible_v<Ours*, Timer*> && stays_put<Ours> &&
                          explicit_from<Ours, scope_name> && explicit_from<Ours, scope_name, scope_options>);
static_assert(extends<async_timer> && is_same_v<libtorch_async_timer, on_libtorch_stream<async_timer>>);
static_assert(extends<sync_timer> && is_same_v<libtorch_sync_timer, on_libtorch_stream<sync_timer>>);

}  // namespace released

void open_torch_scopes(const std::string& name) {
  GPUGUARD_TORCH_ASYNC_TIMER("async");
  GPUGUARD_TORCH_ASYNC_TIMER(name, gpuguard::scope_options().items(1));
  GPUGUARD_TORCH_SYNC_TIMER("sync");
  GPUGUARD_TORCH_SYNC_TIMER(name, gpuguard::scope_options().items(1));
}
