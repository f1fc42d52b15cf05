#pragma once

#include <gpuguard/files.hpp>

#include "released/interface/checks.hpp"

namespace released {

static_assert(has_fields(field<vector<string>>(&file_selection::paths),
                         field<vector<compute_capability>>(&file_selection::targets),
                         field<std::function<void(const string&)>>(&file_selection::progress)));
static_assert(is<snapshot(const file_selection&, const requirements&)>(&take_snapshot_of));
YIELDS(snapshot, take_snapshot_of({}));

}  // namespace released
