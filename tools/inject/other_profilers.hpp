#pragma once

namespace inject {

/// Has `make_way` called before any library that is loaded now takes CUPTI for itself. Call it again to cover
/// the libraries that have been loaded since.
void on_other_profiler(void (*make_way)());

}  // namespace inject
