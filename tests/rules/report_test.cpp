#include <gpuguard/preflight.hpp>

#include "rules/judging.hpp"
#include "support/text.hpp"

using namespace support;
using gpuguard::status;

namespace {

const char* const faulty =
    "'host': 'node7', 'rank': 3, 'driver': {'init_error': 0}, 'devices': [{'name': 'H100', 'uuid': "
    "'GPU-abc', 'remap_failed': true}], 'environment': {'CUDA_LAUNCH_BLOCKING': '1'}";

}  // namespace

TEST_SUITE_BEGIN("report");

TEST_CASE("the text names the host, rank and GPU, puts failures first, and names the switches") {
  const std::string text = to_text(judged(faulty));
  CHECK(text ==
        mentions("1 check failed, 1 warning on node7, rank 3\n  H100 GPU-abc\nFAIL    memory_health"));
  CHECK(text == mentions("GPUGUARD_SKIP=memory_health"));
  CHECK(text != mentions("\x1b"));
  CHECK(to_text(judged(faulty), {true, false}) == mentions("\x1b[1;31mFAIL"));
}

TEST_CASE("the operator's switches") {
  SUBCASE("skip") {
    const scoped_variable skip("GPUGUARD_SKIP", " thermal, Memory_Health ");
    CHECK(verdict_of("memory_health", faulty) == is("skipped", "GPUGUARD_SKIP"));
    CHECK(judged(faulty).ok());
  }
  SUBCASE("strict fails warnings and unknowns, but not what is to be a warning") {
    const scoped_variable strict("GPUGUARD_STRICT", "1");
    const scoped_variable warn("GPUGUARD_WARN", "memory_health");
    CHECK(judged(faulty).status_of("memory_health") == status::warn);
    CHECK(judged(faulty).status_of("environment") == status::fail);
    CHECK(judged(faulty).status_of("thermal") == status::fail);
    CHECK(judged(faulty).status_of("resources") == status::skipped);
  }
  SUBCASE("a misspelt id is reported, even with the environment check off") {
    const scoped_variable skip("GPUGUARD_SKIP", "environment,thermals");
    CHECK(verdict_of("environment", faulty) == is("warn", "did you mean 'thermal'?"));
  }
  SUBCASE("a switch that is neither on nor off is reported") {
    const scoped_variable strict("GPUGUARD_STRICT", "maybe");
    CHECK(capture_stderr([] { judged(faulty); }) == mentions("GPUGUARD_STRICT=maybe is ignored"));
  }
}

TEST_CASE("an application's own checks join the report") {
  gpuguard::requirements needs;
  needs.custom_checks.push_back(
      {"dataset", [](const gpuguard::snapshot& host) {
         return gpuguard::finding{{}, status::fail, "/data", "not mounted on " + host.host, {}, "mount it"};
       }});
  needs.custom_checks.push_back({"licence", [](const gpuguard::snapshot&) -> gpuguard::finding {
                                   throw std::runtime_error("server is down");
                                 }});
  CHECK(verdict_of("dataset", faulty, needs) == is("fail", "not mounted on node7"));
  CHECK(verdict_of("licence", faulty, needs) == is("fail", "server is down"));
  const scoped_variable skip("GPUGUARD_SKIP", "dataset");
  CHECK(verdict_of("dataset", faulty, needs) == is("skipped"));
  CHECK(to_text(judged(faulty, needs)) != mentions("names no check"));
}

TEST_CASE("users' text stays text") {
  gpuguard::report result;
  const std::string hostile = "a\"b\\c\nFAIL \x1b[2J caf\xC3\xA9";
  result.findings.push_back({"arch", status::warn, hostile, "bad \xFF byte", {}, {}});
  CHECK(to_text(result) == mentions("a\"b\\c\\nFAIL \\x1b[2J caf\xC3\xA9"));
  const auto json = parse_json(to_json(result));
  CHECK(json["findings"][0]["subject"] == hostile);
  CHECK(json["findings"][0]["summary"] == "bad \xEF\xBF\xBD byte");
  CHECK(json["ok"] == true);
}

TEST_SUITE_END();
