#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/base/text.hpp>

// After gpuguard, to show that the order does not matter.
#include <cuda.h>
#include <nvml.h>
#include <unistd.h>

#include "stand_in/machine.hpp"
#include "support/host.hpp"

using namespace support;
namespace detail = gpuguard::detail;

TEST_SUITE_BEGIN("core");

TEST_CASE("GPUGUARD_CHECK gives one error type, with the call and its position") {
  GPUGUARD_CHECK(cudaSuccess);
  const int line = __LINE__ + 1;
  const auto runtime = thrown_by<gpuguard::error>([] { GPUGUARD_CHECK(cudaSetDevice(99)); });
  static_cast<void>(cudaGetLastError());
  CHECK(runtime.source() == gpuguard::error_source::cuda);
  CHECK(runtime.code() == cudaErrorInvalidDevice);
  CHECK(std::string(runtime.call()) == "cudaSetDevice(99)");
  CHECK(runtime.what() == mentions("core_test.cpp:" + std::to_string(line) + ": cudaSetDevice(99) failed"));

  CHECK(thrown_by<gpuguard::error>([] { GPUGUARD_CHECK(CUDA_ERROR_INVALID_VALUE); }).source() ==
        gpuguard::error_source::cuda_driver);
  const auto nvml = thrown_by<gpuguard::error>([] { GPUGUARD_CHECK(NVML_ERROR_NO_PERMISSION); });
  CHECK(nvml.source() == gpuguard::error_source::nvml);
  CHECK(nvml.what() == mentions(nvmlErrorString(NVML_ERROR_NO_PERMISSION)));
}

TEST_CASE("GPUGUARD_CHECK says who holds the memory when an allocation fails") {
  constexpr unsigned long long gib = 1ULL << 30U;
  stand_in::reset();
  stand_in::state().device_room = 1;
  stand_in::state().host_alloc_error = CUDA_ERROR_OUT_OF_MEMORY;
  stand_in::card& card = stand_in::state().cards[0];
  card.free_bytes = 2 * gib;
  constexpr unsigned neighbour = 4'000'000'000;
  card.processes = {{static_cast<unsigned>(::getpid()), 18 * gib}, {neighbour, 50 * gib}};
  void* block = nullptr;
  const auto message = [&] {
    return std::string(thrown_by<gpuguard::error>([&] { GPUGUARD_CHECK(cudaMalloc(&block, 8)); }).what());
  };
  CHECK(message() == mentions("\nGPU 0: 2.00 GiB of 80.0 GiB is free; this process holds 18.0 GiB; process "
                              "4000000000 holds 50.0 GiB; "
                              "the driver and processes that are not listed hold 10.0 GiB"));
  CHECK(thrown_by<gpuguard::error>([&] { GPUGUARD_CHECK(cudaMallocHost(&block, 8)); }).what() !=
        mentions("is free"));

  // A container sees the host's ids.
  card.processes = {{neighbour, 18 * gib}};
  CHECK(message() == mentions("this process holds 18.0 GiB"));
  card.processes[neighbour + 1] = 50 * gib;
  CHECK(message() ==
        mentions("NVML does not say what this process holds; process 4000000001 holds 50.0 GiB"));
  static_cast<void>(cudaGetLastError());
  stand_in::reset();
}

TEST_CASE("numbers as text") {
  CHECK(detail::cat(-5, " ", INT64_MIN, " ", UINT64_MAX) == "-5 -9223372036854775808 18446744073709551615");
  CHECK(detail::fixed(0.0049, 2) == "0.00");
  CHECK(detail::fixed(-1.5, 3) == "-1.500");
  CHECK(detail::bytes_text(512) == "512 B");
  CHECK(detail::bytes_text(1536) == "1.50 KiB");
  CHECK(detail::bytes_text((1U << 20U) - 1) == "1.00 MiB");
}

TEST_CASE("invalid UTF-8 is replaced, and wide characters take two columns") {
  for (const char* bad : {"\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82"}) {
    CHECK(detail::printable(bad).substr(0, 3) == "\xEF\xBF\xBD");
  }
  CHECK(detail::printable("\xC2\x9B") == "\\x9b");
  CHECK(detail::display_width("a\xE5\xAD\xA6\xC3\xA9") == 4);
}

TEST_CASE("typing distance") {
  CHECK(detail::typing_distance("thermal", "thermal") == 0);
  CHECK(detail::typing_distance("themral", "thermal") == 1);
  CHECK(detail::typing_distance("termals", "thermal") == 2);
  CHECK(detail::typing_distance("power", "thermal") == 3);
}

TEST_CASE("compute capabilities") {
  for (const char* text : {"9.0", "90", "sm_90", " SM_90a ", "compute_90"}) {
    CHECK(gpuguard::parse_compute_capability(text) == gpuguard::compute_capability{9, 0});
  }
  CHECK(gpuguard::parse_compute_capability("12.1") == gpuguard::parse_compute_capability("121"));
  for (const char* text : {"", "9", "12", "9.00", "9,0", "-90", "hopper", "sm_"}) {
    CHECK_FALSE(gpuguard::parse_compute_capability(text));
  }
}

TEST_CASE("saving keeps links and permissions, and leaves no draft") {
  namespace fs = std::filesystem;
  scratch_directory scratch;
  const std::string file = scratch.write("file", "old");
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(file, scratch / "link");
  detail::save_text(scratch / "link", "new", detail::call_site());
  CHECK(read_file(file) == "new");
  CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(scratch.path()), {}) == 2);
  CHECK(thrown_by<gpuguard::error>([&] {
          detail::save_text(scratch / "missing/file", "", detail::call_site());
        }).what() == mentions("missing/file: No such file"));
}

TEST_SUITE_END();
