#pragma once

#include <string>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/symbols.hpp>

namespace stacks {

/// A `gpuguard::detail::symbolizer` that reads each file once. One thread may use it at a time.
void look_up_lines(const std::string& file, gpuguard::detail::lines_by_offset& lines);

}  // namespace stacks
