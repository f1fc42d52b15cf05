// Runs loops in C++ by name. It takes the arguments of harness.py.

#pragma once

#include <functional>
#include <map>
#include <string>

using step_function = std::function<void()>;

/// A loop sets itself up, and returns its step. Its argument says whether it has the fault.
using loop_table = std::map<std::string, step_function (*)(bool)>;

/// The memory is freed once the loop has run.
void* bytes_on_gpu(std::size_t count);

template <class Value = float>
Value* on_gpu(std::size_t count) {
  return static_cast<Value*>(bytes_on_gpu(count * sizeof(Value)));
}

void run_loops(const loop_table& loops, int argc, char** argv);
