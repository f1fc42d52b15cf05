#pragma once

#include "released/interface/checks.hpp"

namespace released {

static_assert(std::is_trivially_copyable_v<scope_name> && copies<scope_name>);
template <class... Texts>
constexpr bool name_scopes = ((is_convertible_v<Texts, scope_name> &&
                               is_nothrow_constructible_v<scope_name, Texts>)&&...);
static_assert(name_scopes<decltype("literal"), char (&)[8], const char*, string, const string&, string_view>);
static_assert(is<scope_name, string_view() const noexcept>(&scope_name::text));
static_assert(is<scope_name, bool() const noexcept>(&scope_name::is_literal));

static_assert(implicit_from<scope_options> && copies<scope_options> &&
              std::is_trivially_copyable_v<scope_options>);
static_assert(is<scope_options, scope_options(uint64_t) const noexcept>(&scope_options::bytes));
static_assert(is<scope_options, scope_options(uint64_t) const noexcept>(&scope_options::items));
static_assert(is<scope_options, scope_options(unsigned) const noexcept>(&scope_options::sample_every));
static_assert(is<scope_options, scope_options(bool) const noexcept>(&scope_options::measure_replays));
static_assert(is<scope_options, scope_options(bool) const noexcept>(&scope_options::whole_device));
static_assert(is<scope_options, scope_options(string_view) const noexcept>(&scope_options::domain));
static_assert(is<scope_options, scope_options(string_view) const noexcept>(&scope_options::category));
static_assert(is<scope_options, scope_options(std::uint32_t) const noexcept>(&scope_options::color));
static_assert(is<scope_options, scope_options(int64_t) const noexcept>(&scope_options::payload));
YIELDS(scope_options, scope_options().measure_replays().whole_device());
[[maybe_unused]] constexpr scope_options every_option = scope_options()
                                                            .bytes(1)
                                                            .items(1)
                                                            .sample_every(1)
                                                            .measure_replays()
                                                            .whole_device()
                                                            .domain("d")
                                                            .category("c")
                                                            .color(1)
                                                            .payload(1);

template <class Void, class Scope, class... Arguments>
constexpr bool goes_on_heap = false;
template <class Scope, class... Arguments>
constexpr bool goes_on_heap<std::void_t<decltype(new Scope(a<Arguments>()...))>, Scope, Arguments...> = true;
template <class Scope, class... Arguments>
constexpr bool stays_on_stack = stays_put<Scope> && !goes_on_heap<void, Scope, Arguments...>;

template <class Scope, class... More>
constexpr bool starts_explicitly = (explicit_from<Scope, scope_name, More...> &&
                                    is_nothrow_constructible_v<Scope, scope_name, More...>);
template <class Scope, class... More>
constexpr bool starts_implicitly = (implicit_from<Scope, scope_name, More...> &&
                                    is_nothrow_constructible_v<Scope, scope_name, More...>);

static_assert(stays_on_stack<nvtx_range, scope_name>);
static_assert(starts_explicitly<nvtx_range> && starts_implicitly<nvtx_range, scope_options>);
static_assert(is<nvtx_range, void() noexcept>(&nvtx_range::stop));
static_assert(is<nvtx_range, void(scope_name, const scope_options&) noexcept>(&nvtx_range::next));
YIELDS(void, a<nvtx_range>().next("name"));

static_assert(only_moves<nvtx_span> && goes_on_heap<void, nvtx_span, scope_name>);
static_assert(implicit_from<nvtx_span> && is_nothrow_constructible_v<nvtx_span>);
static_assert(starts_explicitly<nvtx_span> && starts_explicitly<nvtx_span, scope_options>);
static_assert(is<nvtx_span, void() noexcept>(&nvtx_span::stop));
static_assert(is<void(scope_name, const scope_options&) noexcept>(&nvtx_mark));
YIELDS(void, nvtx_mark("name"));

static_assert(stays_on_stack<async_timer, scope_name>);
static_assert(starts_explicitly<async_timer> && starts_explicitly<async_timer, stream_ref>);
static_assert(starts_implicitly<async_timer, stream_ref, scope_options>);
static_assert(is<async_timer, void(scope_name, const scope_options&) noexcept>(&async_timer::next));
static_assert(is<async_timer, void() noexcept>(&async_timer::stop));
YIELDS(void, a<async_timer>().next("name"));

static_assert(has_fields(field<optional<nanoseconds>>(&sync_result::gpu),
                         field<optional<nanoseconds>>(&sync_result::host),
                         field<optional<nanoseconds>>(&sync_result::backlog)));
static_assert(!sync_result().gpu && !sync_result().host && !sync_result().backlog);
using sync_callback = std::function<void(const sync_result&)>;
static_assert(stays_on_stack<sync_timer, scope_name>);
static_assert(starts_explicitly<sync_timer> && starts_explicitly<sync_timer, stream_ref>);
static_assert(starts_explicitly<sync_timer, stream_ref, scope_options>);
static_assert(starts_implicitly<sync_timer, stream_ref, sync_result&>);
static_assert(starts_implicitly<sync_timer, stream_ref, sync_result&, scope_options>);
static_assert(implicit_from<sync_timer, scope_name, stream_ref, sync_callback>);
static_assert(implicit_from<sync_timer, scope_name, stream_ref, sync_callback, scope_options>);
static_assert(is<sync_timer, sync_result() noexcept>(&sync_timer::stop));

static_assert(stays_on_stack<host_timer, scope_name>);
static_assert(starts_explicitly<host_timer> && starts_explicitly<host_timer, scope_options>);
static_assert(is<host_timer, optional<nanoseconds>() noexcept>(&host_timer::stop));

static_assert(stays_on_stack<profiler_capture, int, int, int>);
static_assert(implicit_from<profiler_capture, int, int64_t, int64_t>);
static_assert(implicit_from<profiler_capture, size_t, int64_t, int64_t, stream_ref>);
static_assert(is_nothrow_constructible_v<profiler_capture, int, int64_t, int64_t>);

static_assert(is<void(bool) noexcept>(&set_timing_enabled));
static_assert(is<bool() noexcept>(&timing_enabled));
static_assert(is<void(unsigned) noexcept>(&set_sample_every));
static_assert(is<void(bool) noexcept>(&set_tracing));
static_assert(is<void(string_view) noexcept>(&name_thread));
static_assert(is<void(stream_ref, string_view) noexcept>(&name_stream));

static_assert(counts_from_zero({timer_kind::async, timer_kind::sync, timer_kind::host}));
static_assert(is<const char*(timer_kind) noexcept>(&to_string));
static_assert(string_view(to_string(timer_kind::async)) == "async" &&
              string_view(to_string(timer_kind::sync)) == "sync" &&
              string_view(to_string(timer_kind::host)) == "host");

static_assert(is_same_v<scope_timing::duration, optional<nanoseconds>>);
static_assert(has_fields(
    field<string>(&scope_timing::name), field<timer_kind>(&scope_timing::kind),
    field<optional<int>>(&scope_timing::device), field<uint64_t>(&scope_timing::calls),
    field<uint64_t>(&scope_timing::measured), field<uint64_t>(&scope_timing::sampled_out),
    field<uint64_t>(&scope_timing::pending), field<uint64_t>(&scope_timing::not_measured),
    field<uint64_t>(&scope_timing::replays), field<optional<nanoseconds>>(&scope_timing::total),
    field<optional<nanoseconds>>(&scope_timing::self), field<optional<nanoseconds>>(&scope_timing::first),
    field<optional<nanoseconds>>(&scope_timing::mean), field<optional<nanoseconds>>(&scope_timing::min),
    field<optional<nanoseconds>>(&scope_timing::max), field<optional<nanoseconds>>(&scope_timing::p50),
    field<optional<nanoseconds>>(&scope_timing::p99), field<optional<nanoseconds>>(&scope_timing::host),
    field<optional<nanoseconds>>(&scope_timing::backlog),
    field<optional<double>>(&scope_timing::bytes_per_second),
    field<optional<double>>(&scope_timing::items_per_second),
    field<vector<scope_timing>>(&scope_timing::children)));

static_assert(has_fields(field<uint64_t>(&timing_gaps::too_many_scopes),
                         field<uint64_t>(&timing_gaps::too_many_pending),
                         field<uint64_t>(&timing_gaps::in_capture),
                         field<uint64_t>(&timing_gaps::context_lost),
                         field<uint64_t>(&timing_gaps::cuda_error), field<uint64_t>(&timing_gaps::pending)));
constexpr timing_gaps no_gaps;
static_assert(no_gaps.too_many_scopes == 0 && no_gaps.too_many_pending == 0 && no_gaps.in_capture == 0 &&
              no_gaps.context_lost == 0 && no_gaps.cuda_error == 0 && no_gaps.pending == 0);

static_assert(has_fields(field<vector<scope_timing>>(&timing_report::scopes),
                         field<timing_gaps>(&timing_report::gaps),
                         field<vector<throttled_time>>(&timing_report::throttling)));
static_assert(is<timing_report, const scope_timing*(std::initializer_list<string_view>, optional<int>)
                                    const noexcept>(&timing_report::find));
YIELDS(const scope_timing*, a<const timing_report>().find({"step", "forward"}));

static_assert(counts_from_zero({pending_work::wait, pending_work::leave}));
static_assert(is<void() noexcept>(&collect_timings));
static_assert(is<void() noexcept>(&reset_timings));
static_assert(is<timing_report(pending_work)>(&timings));
YIELDS(timing_report, timings());

static_assert(counts_from_zero({timing_format::table, timing_format::json, timing_format::csv,
                                timing_format::trace}));
static_assert(is<string(const timing_report&)>(&to_text));
static_assert(is<string(const timing_report&)>(&to_json));
static_assert(is<string(const timing_report&)>(&to_csv));
static_assert(is<void(const string&, timing_format)>(&save_timings));
static_assert(is<void(std::FILE*)>(&print_timings));
YIELDS(void, print_timings());

}  // namespace released
