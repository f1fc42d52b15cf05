#pragma once

#include <string>

namespace command {

/// Where the shell would find it; empty if nowhere.
std::string find_program(const std::string& name);

/// The interpreter that runs `program`, such as torchrun's; empty if it is no Python program.
std::string interpreter_of(const std::string& program);

}  // namespace command
