// The loops of bench/loops as an H200 ran them, cut to their last steps. gains.txt has what mending each one
// gained.

#include <fstream>

#include "explain/simulated_loop.hpp"
#include "io/recording_reader.hpp"
#include "support/host.hpp"

using namespace support;

TEST_CASE("the planted cause comes first with about its true cost, and the mended loop has no warning" *
          doctest::test_suite("recorded_loops")) {
  const std::string directory = FIXTURES "/recordings/";
  std::ifstream gains(directory + "gains.txt");
  int count = 0;
  std::string name;
  std::string check;
  for (double gain = 0, tolerance = 0; gains >> name >> check >> gain >> tolerance; ++count) {
    const auto faulty = gpuguard::explain(io::load_recording(directory + name + "-faulty.json.gz"));
    const auto mended = gpuguard::explain(io::load_recording(directory + name + "-mended.json.gz"));
    INFO(name, "\n", to_text(faulty), to_text(mended));
    CHECK(warnings_of(mended) == "");
    REQUIRE(warnings_of(faulty).rfind(check, 0) == 0);
    const double said = milliseconds_of(faulty.findings.front().saving) /
                        milliseconds_of(faulty.budget.total() - faulty.own_cost);
    CHECK(std::abs(said - gain) <= tolerance);
  }
  CHECK(count >= 20);
}
