#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>
#include <vector>

#include <gpuguard/detail/new_shared.hpp>
#include <gpuguard/detail/tuning/listed_problem.hpp>
#include <gpuguard/detail/tuning/solver.hpp>
#include <gpuguard/detail/tuning/solver_calls.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE std::shared_ptr<solver_handle> make_solver(tuner_options options) {
  return new_shared<solver>(std::move(options));
}

GPUGUARD_DETAIL_INLINE tuning_report report_of(const solver_handle& tuning) {
  return static_cast<const solver&>(tuning).report();
}

GPUGUARD_DETAIL_INLINE plan_origin solve(solver_handle& tuning, const tuning_key& key, cudaStream_t stream,
                                         tuning_problem& problem, call_site where) {
  return static_cast<solver&>(tuning).solve(key, stream, problem, where);
}

GPUGUARD_DETAIL_INLINE tuned_choice choose_among(solver_handle& tuning, tuning_key key,
                                                 const std::vector<candidate>& candidates,
                                                 cudaStream_t stream, call_site where) {
  listed_problem problem(candidates, tuning.options, where);
  append_item(key.version, problem.version());
  const plan_origin origin = solve(tuning, key, stream, problem, where);
  return {problem.chosen, origin};
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
