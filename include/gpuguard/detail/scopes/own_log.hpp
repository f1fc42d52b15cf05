#pragma once

// The one place where recording meets printing: the first timer arranges the report at exit.

#include <gpuguard/detail/timing/registry.hpp>
#include <gpuguard/detail/timing_formats/report_keeper.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((noinline, cold)) inline thread_log& begin_recording() {
  shared<report_keeper>().arm();
  return registry().adopt_log();
}

inline thread_log& own_log() {
  thread_log* log = registry().own_log();
  return log != nullptr ? *log : begin_recording();
}

GPUGUARD_DETAIL_END_INTERNAL
