#pragma once

#include "released/interface/checks.hpp"

namespace released {

static_assert(counts_from_zero({plan_origin::heuristic, plan_origin::timed, plan_origin::cached}));
static_assert(is<const char*(plan_origin) noexcept>(&to_string));
static_assert(string_view(to_string(plan_origin::heuristic)) == "heuristic" &&
              string_view(to_string(plan_origin::timed)) == "timed" &&
              string_view(to_string(plan_origin::cached)) == "cached");

static_assert(has_fields(field<string>(&tuning_key::operation), field<string>(&tuning_key::shape),
                         field<string>(&tuning_key::version)));
static_assert(has_fields(field<string>(&candidate::name), field<std::function<bool()>>(&candidate::run),
                         field<size_t>(&candidate::workspace_bytes), field<bool>(&candidate::deterministic)));
static_assert(has_fields(field<string>(&tuner_options::cache_path),
                         field<size_t>(&tuner_options::workspace_limit_bytes),
                         field<bool>(&tuner_options::deterministic)));
static_assert(has_fields(field<size_t>(&tuned_choice::index), field<plan_origin>(&tuned_choice::origin)));
static_assert(tuned_choice().index == 0 && tuned_choice().origin == plan_origin::heuristic);

static_assert(stays_put<tuner> && std::is_default_constructible_v<tuner> &&
              explicit_from<tuner, tuner_options>);
static_assert(is<tuner, tuned_choice(tuning_key, const vector<candidate>&, stream_ref, source_location)>(
    &tuner::choose));
static_assert(is<tuner, const tuner_options&() const noexcept>(&tuner::options));
static_assert(is<tuner, tuning_report() const>(&tuner::report));
YIELDS(tuned_choice, a<tuner>().choose({"operation"}, {}));

static_assert(has_fields(field<string>(&tuned_problem::operation), field<string>(&tuned_problem::shape),
                         field<string>(&tuned_problem::plan), field<plan_origin>(&tuned_problem::origin),
                         field<nanoseconds>(&tuned_problem::time),
                         field<nanoseconds>(&tuned_problem::heuristic_time),
                         field<nanoseconds>(&tuned_problem::search_time),
                         field<uint64_t>(&tuned_problem::uses)));
static_assert(has_fields(
    field<vector<tuned_problem>>(&tuning_report::problems), field<uint64_t>(&tuning_report::candidates_timed),
    field<uint64_t>(&tuning_report::heuristic_answers), field<nanoseconds>(&tuning_report::time),
    field<nanoseconds>(&tuning_report::heuristic_time), field<nanoseconds>(&tuning_report::search_time)));
static_assert(is<string(const tuning_report&)>(&to_text));
static_assert(is<string(const tuning_report&)>(&to_json));

}  // namespace released
