#pragma once

#include "released/interface/checks.hpp"

namespace released {

static_assert(counts_from_zero({error_source::cuda, error_source::cuda_driver, error_source::cudnn,
                                error_source::nvml, error_source::host, error_source::usage,
                                error_source::preflight, error_source::mpi}));

static_assert(has_fields(field<const char*>(&source_location::file), field<int>(&source_location::line)));
static_assert(source_location().line == 0 && *source_location().file == 0);
static_assert(is<source_location(const char*, int) noexcept>(&source_location::current));
static_assert(source_location::current().line == __LINE__ && source_location::current("a").file[0] == 'a');

static_assert(is_convertible_v<error*, std::runtime_error*>);
static_assert(copies<error> && std::is_nothrow_copy_constructible_v<error>);
static_assert(implicit_from<error, string, error_source>);
static_assert(implicit_from<error, string, error_source, int>);
static_assert(implicit_from<error, string, error_source, int, string>);
static_assert(implicit_from<error, string, error_source, int, string, source_location>);
static_assert(is<error, error_source() const noexcept>(&error::source));
static_assert(is<error, int() const noexcept>(&error::code));
static_assert(is<error, const char*() const noexcept>(&error::call));
static_assert(is<error, source_location() const noexcept>(&error::where));

struct stream_wrapper {
  operator cudaStream_t() const;
};
static_assert(std::is_trivially_copyable_v<stream_ref> && copies<stream_ref>);
static_assert(implicit_from<stream_ref> && is_nothrow_constructible_v<stream_ref>);
static_assert(is_convertible_v<cudaStream_t, stream_ref> &&
              is_nothrow_constructible_v<stream_ref, cudaStream_t>);
static_assert(is_convertible_v<std::nullptr_t, stream_ref> && is_convertible_v<stream_wrapper, stream_ref>);
static_assert(implicit_from<stream_ref, cudaStream_t, cudaStream_t> &&
              is_nothrow_constructible_v<stream_ref, cudaStream_t, cudaStream_t>);
static_assert(implicit_from<stream_ref, stream_wrapper, cudaStream_t>);
static_assert(is<stream_ref, cudaStream_t() const noexcept>(&stream_ref::get));

static_assert(counts_from_zero({algorithm_choice::heuristic, algorithm_choice::timed,
                                algorithm_choice::deterministic}));
static_assert(is<void(std::function<algorithm_choice()>)>(&declare_benchmark_mode));
static_assert(is<void(algorithm_choice)>(&declare_benchmark_mode));
static_assert(is<bool(bool)>(&set_benchmark_mode));

static_assert(has_fields(field<int>(&throttled_time::device), field<nanoseconds>(&throttled_time::throttled),
                         field<nanoseconds>(&throttled_time::watched)));
constexpr throttled_time no_throttling;
static_assert(no_throttling.device == 0 && no_throttling.throttled.count() == 0 &&
              no_throttling.watched.count() == 0);

}  // namespace released
