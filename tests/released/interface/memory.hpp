#pragma once

#include <memory_resource>

#include "released/interface/checks.hpp"

namespace released {

static_assert(is_same_v<std::underlying_type_t<pinned_flags>, unsigned> &&
              !is_convertible_v<pinned_flags, unsigned>);
static_assert(pinned_flags::none == pinned_flags{0} && pinned_flags::mapped == pinned_flags{2} &&
              pinned_flags::write_combined == pinned_flags{4});
static_assert(is<pinned_flags(pinned_flags, pinned_flags) noexcept>(&gpuguard::operator|));
static_assert((pinned_flags::mapped | pinned_flags::write_combined) == pinned_flags{6});
static_assert(counts_from_zero({gpu_access::reads, gpu_access::writes}));

using floats = span<float>;
static_assert(is_same_v<span<const float>::element_type, const float> &&
              is_same_v<span<const float>::value_type, float>);
static_assert(std::is_trivially_copyable_v<floats> && copies<floats>);
static_assert(implicit_from<floats> && is_nothrow_constructible_v<floats>);
static_assert(implicit_from<floats, float*, size_t> && is_nothrow_constructible_v<floats, float*, size_t>);
static_assert(is_convertible_v<floats, span<const float>> && !is_constructible_v<floats, span<const float>>);
static_assert(is_convertible_v<floats, float*>);
static_assert(is<floats, float*() const noexcept>(&floats::data));
static_assert(is<floats, size_t() const noexcept>(&floats::size));
static_assert(is<floats, size_t() const noexcept>(&floats::size_bytes));
static_assert(is<floats, bool() const noexcept>(&floats::empty));
static_assert(is<floats, float*() const noexcept>(&floats::begin));
static_assert(is<floats, float*() const noexcept>(&floats::end));
static_assert(is<floats, float&(int) const noexcept>(&floats::operator[]));
static_assert(is<floats, float&(size_t) const noexcept>(&floats::operator[]));
static_assert(is<floats, float*() const noexcept>(&floats::operator float*));
constexpr span<const char> letters("ab", 2);
static_assert(floats().empty() && letters.size() == 2 && letters.size_bytes() == 2 && letters[1] == 'b' &&
              letters.end() - letters.begin() == 2 && *letters.data() == 'a');

using buffer = pinned_buffer<float>;
static_assert(is_same_v<buffer::value_type, float> && only_moves<buffer>);
static_assert(implicit_from<buffer> && is_nothrow_constructible_v<buffer>);
static_assert(explicit_from<buffer, size_t> && explicit_from<buffer, size_t, pinned_flags>);
static_assert(is<buffer, size_t() const noexcept>(&buffer::size));
static_assert(is<buffer, size_t() const noexcept>(&buffer::size_bytes));
static_assert(is<buffer, bool() const noexcept>(&buffer::empty));
static_assert(is<buffer, floats()>(&buffer::writable));
static_assert(is<buffer, span<const float>(source_location) const>(&buffer::readable));
static_assert(is<buffer, float*()>(&buffer::data));
static_assert(is<buffer, const float*() const>(&buffer::data));
static_assert(is<buffer, float*()>(&buffer::begin));
static_assert(is<buffer, const float*() const>(&buffer::begin));
static_assert(is<buffer, float*()>(&buffer::end));
static_assert(is<buffer, const float*() const>(&buffer::end));
static_assert(is<buffer, float&(size_t)>(&buffer::operator[]));
static_assert(is<buffer, const float&(size_t) const>(&buffer::operator[]));
static_assert(is<buffer, void(source_location) const>(&buffer::wait));
static_assert(is<buffer, bool() const noexcept>(&buffer::ready));
static_assert(is<buffer, void(float*, stream_ref, source_location) const>(&buffer::copy_to_device_async));
static_assert(is<buffer, void(void*, size_t, size_t, stream_ref, source_location) const>(
    &buffer::copy_to_device_async));
static_assert(is<buffer, void(const float*, stream_ref, source_location)>(&buffer::copy_from_device_async));
static_assert(is<buffer, void(const void*, size_t, size_t, stream_ref, source_location)>(
    &buffer::copy_from_device_async));
static_assert(is<buffer, void(stream_ref, gpu_access, source_location)>(&buffer::record_use));
static_assert(is<buffer, float*(source_location) const>(&buffer::device_pointer));
YIELDS(span<const float>, a<const buffer>().readable());
YIELDS(void, a<const buffer>().wait());
YIELDS(void, a<const buffer>().copy_to_device_async(a<float*>()));
YIELDS(void, a<const buffer>().copy_to_device_async(a<float*>(), 0, 1, a<cudaStream_t>()));
YIELDS(void, a<buffer>().copy_from_device_async(a<float*>()));
YIELDS(void, a<buffer>().copy_from_device_async(a<float*>(), 0, 1, a<cudaStream_t>()));
YIELDS(void, a<buffer>().record_use(a<cudaStream_t>()));
YIELDS(float*, a<const buffer>().device_pointer());

using allocator = pinned_allocator<float>;
static_assert(is_same_v<allocator::value_type, float> && copies<allocator>);
static_assert(std::allocator_traits<allocator>::is_always_equal::value);
static_assert(implicit_from<allocator> && is_nothrow_constructible_v<allocator>);
static_assert(is_convertible_v<pinned_allocator<int>, allocator> &&
              is_nothrow_constructible_v<allocator, pinned_allocator<int>>);
static_assert(is<allocator, float*(size_t)>(&allocator::allocate));
static_assert(is<allocator, void(float*, size_t) noexcept>(&allocator::deallocate));
static_assert(is<bool(const allocator&, const pinned_allocator<int>&) noexcept>(&gpuguard::operator==));
static_assert(is<bool(const allocator&, const pinned_allocator<int>&) noexcept>(&gpuguard::operator!=));
static_assert(is<std::pmr::memory_resource*()>(&pinned_resource));
static_assert(is<void(const void*, stream_ref, gpu_access, source_location)>(&record_use));
YIELDS(void, record_use(a<float*>(), a<cudaStream_t>()));

static_assert(only_moves<pinned_registration>);
static_assert(implicit_from<pinned_registration> && is_nothrow_constructible_v<pinned_registration>);
static_assert(implicit_from<pinned_registration, void*, size_t>);
static_assert(implicit_from<pinned_registration, void*, size_t, pinned_flags>);
static_assert(implicit_from<pinned_registration, void*, size_t, pinned_flags, source_location>);
static_assert(is<bool(const void*) noexcept>(&is_pinned));

static_assert(has_fields(
    field<size_t>(&pinned_statistics::reserved_bytes), field<size_t>(&pinned_statistics::in_use_bytes),
    field<size_t>(&pinned_statistics::draining_bytes), field<size_t>(&pinned_statistics::cached_bytes),
    field<size_t>(&pinned_statistics::peak_in_use_bytes), field<uint64_t>(&pinned_statistics::allocations),
    field<uint64_t>(&pinned_statistics::growths)));
constexpr pinned_statistics no_use;
static_assert(no_use.reserved_bytes == 0 && no_use.in_use_bytes == 0 && no_use.draining_bytes == 0 &&
              no_use.cached_bytes == 0 && no_use.peak_in_use_bytes == 0 && no_use.allocations == 0 &&
              no_use.growths == 0);
static_assert(is<pinned_statistics()>(&pinned_pool_statistics));
static_assert(is<void(optional<size_t>)>(&set_pinned_limit));
static_assert(is<size_t(size_t)>(&trim_pinned_pool));
YIELDS(size_t, trim_pinned_pool());

static_assert(is<void(void*, const void*, size_t, stream_ref, source_location)>(&copy_to_device));
static_assert(is<void(void*, const void*, size_t, stream_ref, source_location)>(&copy_to_host));
YIELDS(void, copy_to_device(a<float*>(), a<float*>(), 4));
YIELDS(void, copy_to_host(a<float*>(), a<float*>(), 4));
static_assert(is<void(unsigned)>(&set_copy_threads));
static_assert(is<unsigned()>(&copy_threads));

using batch = device_batch<float>;
static_assert(only_moves<batch> && implicit_from<batch> && is_nothrow_constructible_v<batch>);
static_assert(!is_convertible_v<batch, bool>);
static_assert(is<batch, bool() const noexcept>(&batch::operator bool));
static_assert(is<batch, float*() const noexcept>(&batch::data));
static_assert(is<batch, size_t() const noexcept>(&batch::size));
static_assert(is<batch, uint64_t() const noexcept>(&batch::index));

using ring = prefetch_ring<float>;
static_assert(is_same_v<ring::fill_function, std::function<size_t(floats, uint64_t)>> && stays_put<ring>);
static_assert(implicit_from<ring, size_t, ring::fill_function>);
static_assert(implicit_from<ring, size_t, ring::fill_function, size_t>);
static_assert(implicit_from<ring, size_t, ring::fill_function, size_t, source_location>);
static_assert(is<ring, batch(stream_ref, source_location)>(&ring::next));
static_assert(is<ring, cudaStream_t() const noexcept>(&ring::upload_stream));
YIELDS(batch, a<ring>().next());

}  // namespace released
