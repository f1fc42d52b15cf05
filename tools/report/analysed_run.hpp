#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>

#include "report/flame_graph.hpp"

namespace reporting {

/// A stretch in which the GPU stood idle, and the check that is blamed for most of it.
struct blamed_gap {
  gpuguard::time_span time;
  const char* cause;
};

struct phase_span {
  gpuguard::time_span time;
  const char* phase;
};

/// What a part of a mean step goes to.
struct time_use {
  /// "kernel", "copy" or "idle".
  std::string kind;
  std::string subject;
  std::chrono::nanoseconds time{0};
};

/// An explanation, with what lies behind it. Like its keys, this describes one GPU.
struct analysed_run {
  const gpuguard::recording& run;
  gpuguard::explanation why;
  /// Those that were judged, or the whole span as one. Empty if the GPU had no work.
  std::vector<gpuguard::time_span> steps = {};
  /// It includes those that were left out for a pause or for other work.
  std::vector<gpuguard::time_span> all_steps = {};
  /// The name of the ranges that mark the steps; empty if none do.
  std::string mark = {};
  /// Why the main loop may not have been recorded; empty if nothing says so.
  std::string doubt = {};
  std::vector<blamed_gap> gaps = {};
  std::vector<time_use> uses = {};
  /// Empty if the stacks and ranges show no phases.
  std::vector<phase_span> phases = {};
  std::vector<flame> flames = {};
};

/// `why` explains the first argument, which must not be empty, and must outlive the result.
analysed_run analyse(const gpuguard::recording& run, gpuguard::explanation why);
analysed_run analyse(const std::vector<gpuguard::recording>& ranks, gpuguard::explanation why);

/// A kernel's name, or words such as "upload from ordinary memory".
std::string name_of(const gpuguard::recording& run, const gpuguard::gpu_work& work);

}  // namespace reporting
