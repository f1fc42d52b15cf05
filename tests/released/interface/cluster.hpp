#pragma once

#include "released/interface/checks.hpp"

namespace released {

static_assert(is_same_v<communicator::all_gather, std::function<void(const void*, void*, size_t)>>);
static_assert(copies<communicator> && implicit_from<communicator, int, int, communicator::all_gather>);
static_assert(implicit_from<communicator, int, int, communicator::all_gather, source_location>);
static_assert(is<communicator, int() const noexcept>(&communicator::rank));
static_assert(is<communicator, int() const noexcept>(&communicator::size));
static_assert(is<communicator, const communicator::all_gather&() const noexcept>(&communicator::gather));

YIELDS(report, run_preflight(a<const communicator>()));
YIELDS(report, run_preflight(a<const communicator>(), a<const requirements>()));
YIELDS(report, assert_ready(a<const communicator>()));
YIELDS(report, assert_ready(a<const communicator>(), a<const requirements>()));
YIELDS(report, ready_or_exit(a<const communicator>()));
YIELDS(report, ready_or_exit(a<const communicator>(), a<const requirements>()));

static_assert(has_fields(
    field<vector<string>>(&scope_across_ranks::path), field<timer_kind>(&scope_across_ranks::kind),
    field<int>(&scope_across_ranks::ranks), field<nanoseconds>(&scope_across_ranks::min),
    field<nanoseconds>(&scope_across_ranks::median), field<nanoseconds>(&scope_across_ranks::max),
    field<int>(&scope_across_ranks::slowest_rank), field<string>(&scope_across_ranks::slowest_host),
    field<bool>(&scope_across_ranks::straggler), field<bool>(&scope_across_ranks::slowest_was_throttled)));
static_assert(has_fields(field<int>(&rank_timings::ranks),
                         field<vector<scope_across_ranks>>(&rank_timings::scopes),
                         field<int>(&rank_timings::incomplete_ranks)));
static_assert(is<rank_timings(const communicator&)>(&gather_timings));
static_assert(is<string(const rank_timings&)>(&to_text));
static_assert(is<string(const rank_timings&)>(&to_json));
static_assert(is<void(const communicator&, std::FILE*)>(&print_timings));
YIELDS(void, print_timings(a<const communicator>()));

}  // namespace released
