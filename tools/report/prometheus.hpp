#pragma once

#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>

#include "pulse/saved_pulse.hpp"

namespace reporting {

/// Replaces the file in one step, with the text that node_exporter's textfile collector reads. `result` must
/// be the report on `host`. Throws `gpuguard::error`.
void save_metrics(const gpuguard::snapshot& host, const gpuguard::report& result, const std::string& path);

/// The same for the processes of jobs.
void save_metrics(const std::vector<pulse::observed_pulse>& pulses, const std::string& path);

/// Throws `input_error` if the path holds anything but an earlier run's metrics.
void require_own_metrics(const std::string& path);

}  // namespace reporting
