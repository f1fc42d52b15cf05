#pragma once

#include <array>
#include <optional>

#include <gpuguard/detail/step_rules/allocation.hpp>
#include <gpuguard/detail/step_rules/communication.hpp>
#include <gpuguard/detail/step_rules/cudnn_fallback.hpp>
#include <gpuguard/detail/step_rules/host_state.hpp>
#include <gpuguard/detail/step_rules/host_sync.hpp>
#include <gpuguard/detail/step_rules/input_stall.hpp>
#include <gpuguard/detail/step_rules/jit.hpp>
#include <gpuguard/detail/step_rules/launch_bound.hpp>
#include <gpuguard/detail/step_rules/layout.hpp>
#include <gpuguard/detail/step_rules/pageable_copy.hpp>
#include <gpuguard/detail/step_rules/precision.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Some losses are start-up unless they come again.
enum class judges { any_span, steps_only };

struct step_check {
  const char* id;
  std::optional<loss> (*rule)(const step_facts&);
  judges subject = judges::any_span;
};

inline constexpr std::array step_checks{
    step_check{"input_stall", judge_input_stall, judges::steps_only},
    step_check{"launch_bound", judge_launch_bound},
    step_check{"host_sync", judge_host_sync},
    step_check{"pageable_copy", judge_pageable_copy},
    step_check{"allocation", judge_allocation, judges::steps_only},
    step_check{"jit", judge_jit, judges::steps_only},
    step_check{"cudnn_fallback", judge_cudnn_fallback},
    step_check{"precision", judge_precision},
    step_check{"layout", judge_layout},
    step_check{"communication", judge_communication},
    step_check{"throttled", judge_throttled},
    step_check{"shared_gpu", judge_shared_gpu},
    step_check{"cpu_starved", judge_cpu_starved},
};

/// Shares of a mean step as it is without the recorder. Under the first, a loss is within the error of its
/// estimate.
inline constexpr double least_worth_telling = 0.03;
inline constexpr double least_worth_a_warning = 0.1;

GPUGUARD_DETAIL_END_INTERNAL
