#include <gpuguard/cluster.hpp>
#include <gpuguard/detail/cluster/merged_timings.hpp>

#include "support/host.hpp"
#include "support/text.hpp"

using namespace std::chrono_literals;
using namespace support;
using namespace gpuguard::detail;

namespace {

gpuguard::scope_timing scope(const std::string& name, gpuguard::scope_timing::duration mean,
                             std::vector<gpuguard::scope_timing> children = {}) {
  gpuguard::scope_timing made;
  made.name = name;
  made.mean = mean;
  made.children = std::move(children);
  return made;
}

gpuguard::rank_timings merged(const std::vector<gpuguard::timing_report>& reports) {
  std::vector<std::string> messages;
  messages.reserve(reports.size());
  for (const auto& report : reports)
    messages.push_back(timings_message(report, cat("node", messages.size()), 8192));
  return timings_merger().merge(messages);
}

}  // namespace

TEST_SUITE_BEGIN("timings");

TEST_CASE("each scope gets its min, median and max, and a straggler is named") {
  std::vector<gpuguard::timing_report> reports(5);
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    const auto spread = 10us * static_cast<int>(rank);
    reports[rank].scopes = {scope("step", 20ms + spread, {scope("a\"b\n", rank == 3 ? 8ms : 4ms + spread)})};
  }
  reports[3].throttling = {{0, 1s, 2s}};
  const gpuguard::rank_timings timed = merged(reports);
  REQUIRE(timed.scopes.size() == 2);
  CHECK_FALSE(timed.scopes[0].straggler);
  CHECK(timed.scopes[1].min == 4ms);
  CHECK(timed.scopes[1].median == 4020us);
  CHECK(timed.scopes[1].max == 8ms);
  CHECK(to_text(timed) == mentions("\n  a\"b\\n"));
  CHECK(to_text(timed) == mentions("straggler: rank 3 on node3, 1.99x the median, throttled"));
  CHECK(parse_json(to_json(timed))["scopes"][1]["path"] == std::vector<std::string>{"step", "a\"b\n"});
}

TEST_CASE("ranks need not have the same scopes, and what was not measured is not counted") {
  std::vector<gpuguard::timing_report> reports(3);
  reports[0].scopes = {scope("step", 1ms), scope("step", 3ms), scope("save", {})};
  reports[0].scopes[2].first = 2s;
  reports[1].scopes = {scope("step", {}, {scope("inner", 5us)})};
  reports[2].scopes = {scope("step", 2ms, {scope("inner", 9us)})};
  const gpuguard::rank_timings timed = merged(reports);
  REQUIRE(timed.scopes.size() == 3);
  CHECK(timed.scopes[0].ranks == 2);
  CHECK(timed.scopes[0].max == 3ms);
  CHECK(timed.scopes[0].straggler);
  CHECK(timed.scopes[1].path == std::vector<std::string>{"step", "inner"});
  CHECK_FALSE(timed.scopes[1].straggler);
  CHECK(timed.scopes[2].median == 2s);
}

TEST_CASE("scopes that do not fit, and messages that cannot be read, are counted") {
  gpuguard::timing_report large;
  for (int i = 0; i < 1000; ++i) large.scopes.push_back(scope(cat("scope ", i), 1ms));
  CHECK(timings_message(large, "node", 8192).size() <= 8192);
  CHECK(to_text(merged({large, {}})) == mentions("scopes are missing from 1 of 2 ranks"));
  CHECK(timings_merger()
            .merge({"junk", fields(timings_heading, "node", 0, 1, 5, "too deep", 0, 1, 1)})
            .incomplete_ranks == 2);
}

TEST_SUITE_END();
