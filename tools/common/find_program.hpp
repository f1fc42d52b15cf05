#pragma once

#include <string>

namespace common {

/// Where the shell would find it; empty if nowhere.
std::string find_program(const std::string& name);

/// It goes by the name: python, python3.12, pypy3.
bool is_interpreter(const std::string& path);

/// The interpreter that runs `program`, such as torchrun's; empty if it is no Python program.
std::string interpreter_of(const std::string& program);

}  // namespace common
