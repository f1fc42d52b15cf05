// Ends each top-level header. Neither it nor they have a guard, so GPUGUARD_IMPLEMENTATION also works in a
// file that has seen them before, as through a precompiled header.

#ifdef GPUGUARD_IMPLEMENTATION
#include <gpuguard/detail/definitions.hpp>
#include <gpuguard/detail/explain/explain_impl.hpp>
#include <gpuguard/detail/explain/explanation_formats_impl.hpp>
#include <gpuguard/detail/explain/recording_json_impl.hpp>
#include <gpuguard/detail/explain/recording_name_impl.hpp>
#include <gpuguard/detail/files/probe_files_impl.hpp>
#include <gpuguard/detail/recorder/recorder_calls_impl.hpp>
#endif
