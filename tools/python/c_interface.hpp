#pragma once

// What the Python package calls through ctypes. It is built with that package, and is no promise to anyone
// else.

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// An answer is JSON, which the caller gives to `gpuguard_free`. One with the key "error" is a failure.
void gpuguard_free(char* answer);

const char* gpuguard_version();

/// These two let a helper thread wait in the caller's place. The context is null if the thread has none.
void* gpuguard_current_context();
void gpuguard_adopt_context(void* context);

/// `needs` is a JSON object with members of `gpuguard::requirements`.
char* gpuguard_run_preflight(const char* needs);

struct gpuguard_scope;
enum gpuguard_scope_kind : int {
  gpuguard_async_timer,
  gpuguard_sync_timer,
  gpuguard_host_timer,
  gpuguard_range
};

struct gpuguard_flops {
  double count;
  /// As in `gpuguard::arithmetic`.
  int type;
};

/// `flops` may be null. `parent` is the scope that it lies in, or null. The result is null if Ctrl-C has cut
/// its wait short.
gpuguard_scope* gpuguard_begin(gpuguard_scope_kind kind, const char* name, void* stream, std::uint64_t items,
                               std::uint64_t bytes, const gpuguard_flops* flops,
                               const gpuguard_scope* parent);
/// Scopes may end on any thread, and in any order. `times` may be null; it gets the GPU's, the host's and the
/// backlog's nanoseconds, or -1.
void gpuguard_end(gpuguard_scope* scope, std::int64_t* times);
char* gpuguard_timings();
void gpuguard_reset_timings();

/// A recorder and what it has recorded, or the ranks that were read from files.
struct gpuguard_recording;

gpuguard_recording* gpuguard_new_recording();
void gpuguard_delete_recording(gpuguard_recording* own);
char* gpuguard_start_recording(gpuguard_recording* own);
char* gpuguard_stop_recording(gpuguard_recording* own);
/// `paths` ends with a null.
char* gpuguard_load_recording(gpuguard_recording* own, const char* const* paths);
char* gpuguard_save_recording(const gpuguard_recording* own, const char* path);
char* gpuguard_explain(const gpuguard_recording* own);
char* gpuguard_page(const gpuguard_recording* own);
/// `allowed` is a JSON list of checks.
char* gpuguard_assert_efficient(const gpuguard_recording* own, const char* allowed);
}
#pragma GCC visibility pop
