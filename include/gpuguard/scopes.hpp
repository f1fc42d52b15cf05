// Timers and ranges alone, for files that must compile quickly. Their code is not here: unless the program
// is in compiled mode, one of its files includes <gpuguard/timing.hpp> and says `GPUGUARD_DEFINE_SCOPES;`.

#include <gpuguard/timing/scopes/async_timer.hpp>
#include <gpuguard/timing/scopes/host_timer.hpp>
#include <gpuguard/timing/scopes/nvtx_range.hpp>
#include <gpuguard/timing/scopes/profiler_capture.hpp>
#include <gpuguard/timing/scopes/sync_timer.hpp>

#include <gpuguard/detail/implementation.hpp>
