// The definitions for <gpuguard/tuning.hpp>.

#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/tuning.hpp>

#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/tuning/candidates.hpp>
#include <gpuguard/detail/tuning/solver.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE plan_origin solve(tuner& tuning, const tuning_key& key, cudaStream_t stream,
                                         tuning_problem& problem, call_site where) {
  return reinterpret_cast<solver&>(*tuning.impl_).solve(key, stream, problem, where);
}

}  // namespace detail

GPUGUARD_DETAIL_INLINE tuner::tuner(tuner_options options)
    : impl_(std::reinterpret_pointer_cast<impl>(
          detail::stdx::make_shared<detail::solver>(std::move(options)))) {}

GPUGUARD_DETAIL_INLINE const tuner_options& tuner::options() const noexcept {
  return reinterpret_cast<detail::solver&>(*impl_).options;
}

GPUGUARD_DETAIL_INLINE tuning_report tuner::report() const {
  return reinterpret_cast<detail::solver&>(*impl_).report();
}

GPUGUARD_DETAIL_INLINE tuned_choice tuner::choose_among(tuning_key key,
                                                        const std::vector<candidate>& candidates,
                                                        cudaStream_t stream, detail::call_site where) {
  detail::listed_problem problem(candidates, options(), where);
  detail::append_item(key.version, problem.version());
  const plan_origin origin = solve(*this, key, stream, problem, where);
  return {problem.chosen, origin};
}

GPUGUARD_DETAIL_INLINE std::string to_text(const tuning_report& report) {
  using detail::duration_text;
  using detail::printable;
  std::vector<detail::table_row> rows{
      {"plan", "from", "uses", "heuristic", "tuned", "gain", "search", "problem"}};
  for (const tuned_problem& each : report.problems) {
    rows.push_back({printable(each.plan), to_string(each.origin), detail::cat(each.uses),
                    duration_text(each.heuristic_time), duration_text(each.time),
                    detail::ratio_text(each.heuristic_time, each.time), duration_text(each.search_time),
                    printable(detail::cat(each.operation, ": ", each.shape))});
  }
  rows.push_back({"each once", "", "", duration_text(report.heuristic_time), duration_text(report.time),
                  detail::ratio_text(report.heuristic_time, report.time), duration_text(report.search_time),
                  detail::counted(report.candidates_timed, "candidate") + " timed"});
  std::string text = report.problems.empty() ? "gpuguard: nothing was tuned\n" : detail::aligned(rows, 2);
  if (report.heuristic_answers > 0)
    text += detail::counted(report.heuristic_answers, "answer") + " came from the heuristic alone\n";
  return text;
}

GPUGUARD_DETAIL_INLINE std::string to_json(const tuning_report& report) {
  detail::json_writer json;
  const auto write_times = [&json](const auto& timed) {
    json.key("time_ns").value(timed.time.count());
    json.key("heuristic_time_ns").value(timed.heuristic_time.count());
    json.key("search_time_ns").value(timed.search_time.count());
  };
  json.begin_object();
  json.key("format").value(1);
  json.key("candidates_timed").value(report.candidates_timed);
  json.key("heuristic_answers").value(report.heuristic_answers);
  write_times(report);
  json.key("problems").begin_array();
  for (const tuned_problem& each : report.problems) {
    json.begin_object();
    json.key("operation").value(each.operation);
    json.key("shape").value(each.shape);
    json.key("plan").value(each.plan);
    json.key("origin").value(to_string(each.origin));
    json.key("uses").value(each.uses);
    write_times(each);
    json.end_object();
  }
  json.end_array();
  json.end_object();
  return json.finish();
}

GPUGUARD_DETAIL_END_INTERFACE
