#pragma once

#include <gpuguard/cudnn.hpp>

#include "released/interface/checks.hpp"

// Outside `released`, where a using-directive would find the names whatever their arguments.
namespace released_lookup {

using released::a;
using std::string;

YIELDS(string, to_text(a<gpuguard::report>()));
YIELDS(string, to_text(a<gpuguard::timing_report>()));
YIELDS(string, to_text(a<gpuguard::tuning_report>()));
YIELDS(string, to_text(a<gpuguard::rank_timings>()));
YIELDS(string, to_json(a<gpuguard::report>()));
YIELDS(string, to_json(a<gpuguard::snapshot>()));
YIELDS(string, to_json(a<gpuguard::timing_report>()));
YIELDS(string, to_json(a<gpuguard::tuning_report>()));
YIELDS(string, to_json(a<gpuguard::rank_timings>()));
YIELDS(string, to_csv(a<gpuguard::timing_report>()));
YIELDS(string, to_string(gpuguard::compute_capability()));
YIELDS(const char*, to_string(gpuguard::status::pass));
YIELDS(const char*, to_string(gpuguard::timer_kind::host));
YIELDS(const char*, to_string(gpuguard::plan_origin::timed));
YIELDS(void, print_report(a<gpuguard::report>()));
YIELDS(void, save_snapshot(a<gpuguard::snapshot>(), "path"));
YIELDS(void, save_timings("path", gpuguard::timing_format::csv));
YIELDS(void, declare_benchmark_mode(gpuguard::algorithm_choice::timed));
YIELDS(gpuguard::timing_report, timings(gpuguard::pending_work::leave));
YIELDS(gpuguard::report, judge(a<gpuguard::snapshot>()));
YIELDS(gpuguard::snapshot, take_snapshot(a<gpuguard::requirements>()));
YIELDS(gpuguard::report, run_preflight(a<gpuguard::requirements>()));
YIELDS(gpuguard::report, assert_ready(a<gpuguard::requirements>()));
YIELDS(gpuguard::report, ready_or_exit(a<gpuguard::requirements>()));
YIELDS(gpuguard::report, run_preflight(a<gpuguard::communicator>()));
YIELDS(gpuguard::report, assert_ready(a<gpuguard::communicator>()));
YIELDS(gpuguard::report, ready_or_exit(a<gpuguard::communicator>()));
YIELDS(gpuguard::rank_timings, gather_timings(a<gpuguard::communicator>()));
YIELDS(void, print_timings(a<gpuguard::communicator>()));
YIELDS(void, nvtx_mark("name", gpuguard::scope_options()));
YIELDS(void, name_stream(gpuguard::stream_ref(), "name"));
YIELDS(void, copy_to_device(nullptr, nullptr, 0, gpuguard::stream_ref()));
YIELDS(gpuguard::pinned_flags, gpuguard::pinned_flags::none | gpuguard::pinned_flags::mapped);
YIELDS(bool, gpuguard::pinned_allocator<int>() == gpuguard::pinned_allocator<char>());
YIELDS(bool, gpuguard::pinned_allocator<int>() != gpuguard::pinned_allocator<char>());
YIELDS(std::size_t, tune_forward(a<gpuguard::tuner>(), nullptr, {}).workspace_bytes);
YIELDS(std::size_t, tune_backward_data(a<gpuguard::tuner>(), nullptr, {}).workspace_bytes);
YIELDS(std::size_t, tune_backward_filter(a<gpuguard::tuner>(), nullptr, {}).workspace_bytes);
YIELDS(gpuguard::graph_plan, tune_graph(a<gpuguard::tuner>(), nullptr, {}, a<int>(), a<int>(), {}));

}  // namespace released_lookup
