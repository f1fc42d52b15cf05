#pragma once

namespace inject {

/// Has `last_words` called when this process leaves through `exit` or `_exit`, perhaps more than once. The
/// second may be called from a signal handler. Call this again to get ahead of the exit handlers that CUDA
/// has registered since.
void call_at_ending(void (*last_words)());

}  // namespace inject
