#pragma once

#include <gpuguard/explain.hpp>

namespace reporting {

/// Gives each of the lines its text, where its file is on this machine.
void add_source_text(gpuguard::explanation& why);

}  // namespace reporting
