#include <thread>

#include "support/timings.hpp"

using namespace support;

TEST_SUITE_BEGIN("flat_memory");

TEST_CASE_FIXTURE(fresh_timings,
                  "ten million scopes, ten thousand threads and a million names take no more memory") {
  const auto scopes = [&](int pairs) {
    for (int i = 0; i < pairs; ++i) {
      GPUGUARD_HOST_TIMER("host");
      GPUGUARD_ASYNC_TIMER("gpu", work);
    }
  };
  const auto names = [](int first, int last) {
    for (int i = first; i < last; ++i) {
      GPUGUARD_HOST_TIMER("name " + std::to_string(i));
    }
  };
  const auto threads = [](int count) {
    for (int i = 0; i < count; ++i) std::thread([] { GPUGUARD_HOST_TIMER("thread"); }).join();
  };
  scopes(1000);
  threads(10);
  names(0, 5000);
  const std::size_t before = resident_bytes();
  scopes(5'000'000 - 1000);
  threads(10'000 - 10);
  names(5000, 1'000'000);
  CHECK(resident_bytes() < before + (1U << 20U));

  const gpuguard::timing_report report = gpuguard::timings();
  CHECK(report.find({"host", "gpu"})->measured == 5'000'000);
  CHECK(report.find({"thread"})->measured == 10'000);
  CHECK(report.gaps.too_many_scopes == 1'000'000 - 4094);
  CHECK(to_text(report) == mentions("995906 calls dropped"));
  CHECK(to_csv(report) == mentions(",dropped,,995906,"));
}

TEST_SUITE_END();
