#pragma once

namespace inject {

/// Records this process on the schedule that `gpuguard run` has set, and hands it each recording.
void begin_windows() noexcept;

}  // namespace inject
