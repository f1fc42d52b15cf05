#include <gpuguard/preflight.hpp>

#include "cli/options.hpp"
#include "common/input.hpp"
#include "doctor/doctor.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

const char* const healthy_host = FIXTURES "/snapshots/format-1-healthy-h200.json";

std::string targets_in(const char* text) {
  std::string all;
  for (const gpuguard::compute_capability target : doctor::target_option({text}))
    all += to_string(target) + " ";
  return all;
}

}  // namespace

TEST_SUITE_BEGIN("options");

TEST_CASE("--target takes what people paste") {
  for (const char* text : {"8.0;9.0", "8.0 9.0+PTX", "80-real;90a-virtual;90", "\"8.0; 9.0\"", "A100;h100",
                           "NVIDIA A100-SXM4-80GB;NVIDIA H100 80GB HBM3"})
    CHECK_MESSAGE(targets_in(text) == "8.0 9.0 ", text);
  CHECK(targets_in("GeForce RTX4090") == "8.9 ");
  for (const char* text : {"900", "9.0;nonsense", "RTX 6000", "80GB", ";"})
    CHECK_THROWS_AS(targets_in(text), common::input_error);
}

TEST_CASE("a size needs its unit, unless it is plainly bytes") {
  const auto size = [](const char* text) { return doctor::size_option("--size", text); };
  CHECK(
      std::vector{size("1.5G"), size("1.5 GiB"), size("40gb"), size("42949672960"), size("0"), size("5B")} ==
      std::vector<std::uint64_t>{1'500'000'000, 3ULL << 29U, 40'000'000'000, 40ULL << 30U, 0, 5});
  CHECK_THROWS_WITH(size("40"), "--size 40 needs a unit, as in 40GiB");
  for (const char* text : {"-1", "-1GiB", "GiB", "1ib", "nan", "99EB", "4 bananas"})
    CHECK_THROWS_AS(size(text), common::input_error);
}

TEST_CASE("a misspelt variable of gpuguard's own is pointed out") {
  const auto summary = [](const char* variable) {
    return finding_of("environment", run_doctor({"--json", "--replay", healthy_host}, {variable}))["summary"]
        .get<std::string>();
  };
  CHECK(summary("GPUGUARD_STRIKT=1") == mentions("misspelt GPUGUARD_STRICT"));
  CHECK(summary("GPU_GUARD_SKIP=arch") == mentions("misspelt GPUGUARD_SKIP"));
  CHECK(summary("GPUGUARD_ROOT=/opt") != mentions("GPUGUARD"));
}

TEST_CASE("--save - writes to standard output, and one failed output costs no other") {
  const scratch_directory scratch;
  const outcome piped = run_doctor({"--target", "H100", "--save", "-", LIBRARY_FOR_SM80});
  CHECK(parse_json(piped.out)["devices"][0]["compute_capability"] == "9.0");
  CHECK(piped.err == mentions("FAIL    arch"));

  const outcome failed =
      run_doctor({"--save", scratch / "absent/host.json", "--prometheus", scratch / "gpu.prom"});
  CHECK(failed.status == 2);
  CHECK(read_file(scratch / "gpu.prom") == mentions("gpuguard_ok"));
}

TEST_CASE("a snapshot of 21,000 modules on eight GPUs replays" * doctest::test_suite("large_snapshots")) {
  gpuguard::snapshot host;
  host.files_only = true;
  host.devices.resize(8);
  for (gpuguard::device_snapshot& gpu : host.devices) gpu.capability = {9, 0};
  host.modules.emplace(
      21'000,
      gpuguard::module_snapshot{"/lib/libk.so", false, {{{"sm_90"}, 1, "", 0, false, false, false}}, {}, ""});
  scratch_directory scratch;
  CHECK(run_doctor({"--replay", scratch.write("many.json", to_json(host))}).status == 0);
}

TEST_CASE("too little memory is an error and no crash" * doctest::test_suite("large_snapshots")) {
  std::string text = R"({"format": 1, "later": [{})";
  while (text.size() < 15'000'000) text += ",{}";
  scratch_directory scratch;
  const outcome result = run({"sh", "-c", R"(ulimit -v 200000; "$0" --replay "$1")", DOCTOR,
                              scratch.write("big.json", text + "]}")});
  CHECK(result.status == 2);
  CHECK(result.err == mentions("not enough memory"));
}

TEST_SUITE_END();
