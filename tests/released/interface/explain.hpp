#pragma once

#include <gpuguard/explain.hpp>

#include "released/interface/checks.hpp"

namespace released {

static_assert(has_fields(field<nanoseconds>(&time_span::start), field<nanoseconds>(&time_span::end)));
static_assert(has_fields(field<time_span>(&gpu_work::time), field<std::uint64_t>(&gpu_work::bytes),
                         field<text_id>(&gpu_work::name), field<std::uint32_t>(&gpu_work::call),
                         field<std::uint32_t>(&gpu_work::gpu), field<std::uint32_t>(&gpu_work::stream),
                         field<work_kind>(&gpu_work::kind), field<bool>(&gpu_work::pageable),
                         field<text_id>(&gpu_work::captured_in)));
static_assert(has_fields(field<time_span>(&host_call::time), field<text_id>(&host_call::name),
                         field<std::uint32_t>(&host_call::id), field<std::uint32_t>(&host_call::thread),
                         field<text_id>(&host_call::source)));
static_assert(has_fields(field<time_span>(&host_range::time), field<text_id>(&host_range::name),
                         field<std::uint32_t>(&host_range::thread)));
static_assert(has_fields(field<nanoseconds>(&cpu_sample::at),
                         field<nanoseconds>(&cpu_sample::waited_for_core),
                         field<nanoseconds>(&cpu_sample::over_quota)));
static_assert(has_fields(
    field<string>(&recording::host), field<std::optional<int>>(&recording::rank),
    field<framework>(&recording::framework), field<vector<string>>(&recording::texts),
    field<vector<gpu_work>>(&recording::work), field<vector<host_call>>(&recording::calls),
    field<vector<host_range>>(&recording::ranges), field<vector<device_snapshot>>(&recording::gpus),
    field<vector<cpu_sample>>(&recording::cpu), field<nanoseconds>(&recording::cost_per_launch),
    field<std::uint64_t>(&recording::lost_records), field<std::uint64_t>(&recording::dropped_records),
    field<string>(&recording::problem), field<recorded_software>(&recording::software)));
static_assert(has_fields(field<string>(&recorded_software::driver),
                         field<std::optional<int>>(&recorded_software::driver_cuda_version),
                         field<std::optional<int>>(&recorded_software::cudnn_version),
                         field<std::optional<bool>>(&recorded_software::benchmark_mode)));

static_assert(has_fields(field<nanoseconds>(&step_budget::compute),
                         field<nanoseconds>(&step_budget::communication),
                         field<nanoseconds>(&step_budget::copy), field<nanoseconds>(&step_budget::idle)));
static_assert(has_fields(field<string>(&kernel_total::name), field<std::uint64_t>(&kernel_total::calls),
                         field<nanoseconds>(&kernel_total::time)));
static_assert(has_fields(field<string>(&scope_total::name), field<int>(&scope_total::depth),
                         field<std::uint64_t>(&scope_total::calls),
                         field<nanoseconds>(&scope_total::kernel_time),
                         field<nanoseconds>(&scope_total::gpu_time), field<nanoseconds>(&scope_total::idle)));
static_assert(has_fields(field<string>(&start_up_cost::what), field<nanoseconds>(&start_up_cost::time)));
static_assert(has_fields(
    field<string>(&explanation::host), field<std::optional<int>>(&explanation::rank),
    field<std::optional<int>>(&explanation::gpu), field<string>(&explanation::gpu_name),
    field<std::uint64_t>(&explanation::steps), field<nanoseconds>(&explanation::step),
    field<step_budget>(&explanation::budget), field<vector<step_finding>>(&explanation::findings),
    field<vector<kernel_total>>(&explanation::kernels), field<vector<scope_total>>(&explanation::scopes),
    field<vector<start_up_cost>>(&explanation::start_up), field<nanoseconds>(&explanation::own_cost),
    field<std::uint64_t>(&explanation::lost_records), field<vector<string>>(&explanation::not_measured),
    field<vector<string>>(&explanation::notes), field<vector<explanation>>(&explanation::others)));
static_assert(std::is_base_of_v<finding, step_finding> &&
              std::is_same_v<decltype(step_finding::saving), nanoseconds>);

static_assert(has_fields(field<stack_id>(&gpu_work::captured_at), field<launch_shape>(&gpu_work::shape)));
static_assert(has_fields(field<std::uint32_t>(&launch_shape::blocks),
                         field<std::uint32_t>(&launch_shape::shared_bytes),
                         field<std::uint16_t>(&launch_shape::threads),
                         field<std::uint16_t>(&launch_shape::registers)));
static_assert(has_fields(field<stack_id>(&host_call::stack), field<std::uint32_t>(&host_call::stream),
                         field<std::uint32_t>(&host_call::event)));
static_assert(has_fields(field<stack_id>(&stack_frame::caller), field<frame_kind>(&stack_frame::kind),
                         field<text_id>(&stack_frame::name), field<text_id>(&stack_frame::file),
                         field<std::uint32_t>(&stack_frame::line)));
static_assert(has_fields(field<time_span>(&stack_sample::time), field<stack_id>(&stack_sample::stack),
                         field<std::uint32_t>(&stack_sample::thread)));
static_assert(has_fields(field<recorded_program>(&recording::program),
                         field<vector<stack_frame>>(&recording::frames),
                         field<vector<stack_sample>>(&recording::samples)));
static_assert(has_fields(field<vector<string>>(&recorded_program::debug_modes),
                         field<bool>(&recorded_program::has_optimizer),
                         field<vector<recompiled_function>>(&recorded_program::recompiled),
                         field<bool>(&recorded_program::has_first_lines)));
static_assert(has_fields(field<string>(&recompiled_function::name),
                         field<std::uint64_t>(&recompiled_function::times),
                         field<string>(&recompiled_function::reason)));
static_assert(has_fields(field<string>(&step_finding::source), field<string>(&step_finding::place)));
static_assert(has_fields(field<nanoseconds>(&step_phases::data), field<nanoseconds>(&step_phases::forward),
                         field<nanoseconds>(&step_phases::backward),
                         field<nanoseconds>(&step_phases::optimizer),
                         field<nanoseconds>(&step_phases::other)));
static_assert(has_fields(field<string>(&line_total::file), field<string>(&line_total::path),
                         field<std::uint32_t>(&line_total::line), field<string>(&line_total::function),
                         field<string>(&line_total::through), field<string>(&line_total::module),
                         field<nanoseconds>(&line_total::gpu_time),
                         field<nanoseconds>(&line_total::backward_time),
                         field<nanoseconds>(&line_total::idle), field<string>(&line_total::text)));
static_assert(has_fields(field<string>(&named_total::name), field<nanoseconds>(&named_total::gpu_time),
                         field<nanoseconds>(&named_total::backward_time)));
static_assert(has_fields(field<step_kind>(&explanation::step_kind), field<step_phases>(&explanation::phases),
                         field<vector<line_total>>(&explanation::lines),
                         field<vector<named_total>>(&explanation::modules),
                         field<vector<named_total>>(&explanation::operators),
                         field<nanoseconds>(&explanation::after_fixes),
                         field<double>(&explanation::replay_error)));
static_assert(has_fields(field<string>(&step_edit::id), field<string>(&step_edit::text),
                         field<bool>(&step_edit::changes_numerics)));
static_assert(has_fields(field<vector<step_edit>>(&step_finding::edits),
                         field<bool>(&step_finding::is_trade_off)));
static_assert(has_fields(field<string>(&named_total::shapes),
                         field<std::optional<double>>(&named_total::flops),
                         field<std::optional<double>>(&named_total::bytes),
                         field<std::optional<double>>(&named_total::share_of_peak)));
static_assert(has_fields(field<vector<named_total>>(&explanation::kinds),
                         field<gpu_utilisation>(&explanation::utilisation),
                         field<bool>(&explanation::shapes_vary)));
static_assert(has_fields(field<std::optional<double>>(&gpu_utilisation::mfu),
                         field<double>(&gpu_utilisation::counted_share)));

YIELDS(recording, recorder().stop());
YIELDS(explanation, explain(recording()));
YIELDS(explanation, explain(vector<recording>()));
YIELDS(void, assert_efficient(explanation(), {"precision"}));
YIELDS(void, print_explanation(explanation(), stdout, true));
YIELDS(void, save_recording(recording(), "run.json"));
YIELDS(string, to_text(explanation(), text_style()));
YIELDS(string, to_json(explanation()));
YIELDS(string, to_json(recording()));
YIELDS(bool, explanation().ok());
YIELDS(double, explanation().gpu_busy());
YIELDS(const step_finding*, explanation().find("jit"));
YIELDS(nanoseconds, step_budget().total());
YIELDS(nanoseconds, time_span().length());
YIELDS(const string&, recording().text(text_id::none));

}  // namespace released
