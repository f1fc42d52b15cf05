#pragma once

namespace inject {

/// Has gpuguard make way for any profiler in this process, whether its CUPTI is loaded now or later.
void watch_for_other_profilers() noexcept;

}  // namespace inject
