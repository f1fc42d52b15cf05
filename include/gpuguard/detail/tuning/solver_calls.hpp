#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <vector>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/detail/tuning/problem.hpp>
#include <gpuguard/tuning/tuning_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API std::shared_ptr<solver_handle> make_solver(tuner_options options);

GPUGUARD_DETAIL_API tuning_report report_of(const solver_handle& tuning);

GPUGUARD_DETAIL_API plan_origin solve(solver_handle& tuning, const tuning_key& key, cudaStream_t stream,
                                      tuning_problem& problem, call_site where);

GPUGUARD_DETAIL_API tuned_choice choose_among(solver_handle& tuning, tuning_key key,
                                              const std::vector<candidate>& candidates, cudaStream_t stream,
                                              call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/tuning/solver_calls_impl.hpp>
#endif
