#include <nlohmann/json.hpp>
#include <random>

#include <gpuguard/cluster.hpp>
#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/cluster/merged_report.hpp>

#include "support/host.hpp"
#include "support/simulated_job.hpp"
#include "support/text.hpp"

using namespace support;
using namespace gpuguard::detail;
using gpuguard::status;

namespace {

gpuguard::report merged(const std::vector<rank_report>& ranks) {
  return report_merger(messages_of(ranks)).merge();
}

}  // namespace

TEST_SUITE_BEGIN("merge");

TEST_CASE("a healthy job is two lines") {
  const std::string text = to_text(merged(healthy_ranks(16)));
  CHECK(text == mentions("no check failed among 16 ranks on 2 hosts\npass    driver, arch"));
  CHECK(occurrences(text, "\n") == 2);
}

TEST_CASE("one bad rank is named with its host and GPU") {
  auto ranks = healthy_ranks(16);
  add_fault(ranks[11], "thermal", "too hot");
  const gpuguard::report result = merged(ranks);
  CHECK_FALSE(result.ok());
  CHECK(to_text(result) == mentions("FAIL    thermal: rank 11 on node1: GPU 3 (H200): too hot"));
  CHECK(result.gpus.at(0).uuid == "GPU-11");
  const auto json = parse_json(to_json(result));
  CHECK(json["job"]["hosts"] == 2);
  CHECK(json["findings"][0]["ranks"] == nlohmann::json{11});
}

TEST_CASE("equal findings on different GPUs are one, and those about different files are not") {
  auto ranks = healthy_ranks(32);
  for (const int rank : {8, 9, 10, 20})
    add_fault(ranks[static_cast<std::size_t>(rank)], "thermal", "too hot");
  for (const std::size_t rank : {0U, 1U}) {
    add_fault(ranks[rank], "arch", "no code", status::warn);
    ranks[rank].own.findings[0].subject = cat("lib", rank, ".so");
  }
  const gpuguard::report result = merged(ranks);
  CHECK(result.findings[0].subject == "ranks 8-10, 20 on node1, node2");
  CHECK(result.findings[0].evidence == "first rank 8 on node1, GPU 0 (H200): seen on GPU-8");
  CHECK(result.findings[1].subject == "rank 0 on node0: lib0.so");
  CHECK(result.findings[2].subject == "rank 1 on node0: lib1.so");
}

TEST_CASE("ranks that differ, or share a GPU, warn") {
  auto ranks = healthy_ranks(16);
  std::string expected;
  SUBCASE("driver") {
    ranks[0].driver = "575.51";
    expected =
        "rank 0 on node0: the ranks differ in driver\n        evidence: 580.65: ranks 1-15 on node0, node1; "
        "575.51: rank 0";
  }
  SUBCASE("cuDNN") {
    ranks[9].cudnn = "9.1.0";
    expected = "rank 9 on node1: the ranks differ in cuDNN";
  }
  SUBCASE("NCCL") {
    for (auto& rank : ranks) rank.nccl = "2.28.3";
    ranks[8].nccl = "2.21.5";
    expected = "rank 8 on node1: the ranks differ in NCCL";
  }
  SUBCASE("model") {
    ranks[15].gpu_model = "A100";
    expected = "rank 15 on node1: the ranks differ in GPU model";
  }
  SUBCASE("sharing") {
    ranks[5].gpu_uuid = ranks[4].gpu_uuid;
    expected = "ranks 4-5 on node0: several ranks use one GPU";
  }
  CHECK(to_text(merged(ranks)) == mentions("WARN    ranks: " + expected));
  CHECK(merged(ranks).ok());
  ranks[0].difference = status::fail;
  CHECK_FALSE(merged(ranks).ok());
  ranks[0].difference = status::skipped;
  CHECK(merged(ranks).status_of("ranks") == status::skipped);
}

TEST_CASE("what a rank does not know is no difference") {
  auto ranks = healthy_ranks(4);
  for (const std::size_t rank : {1U, 2U}) ranks[rank].cudnn = ranks[rank].gpu_uuid = "";
  CHECK(merged(ranks).status_of("ranks") == status::pass);
}

TEST_CASE("ten thousand ranks with every kind of trouble fit a screen, and lose nothing") {
  auto ranks = healthy_ranks(10'000);
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (rank % 7 == 0) add_fault(ranks[rank], "thermal", "too hot");
    if (rank % 3 == 0) add_fault(ranks[rank], "resources", cat("only ", rank, " MiB are free"));
    ranks[rank].driver = cat("580.", rank % 50);
  }
  const gpuguard::report result = merged(ranks);
  const std::string text = to_text(result);
  INFO(text);
  CHECK(occurrences(text, "\n") <= 24);
  for (const std::string& line : split(text, "\n")) CHECK(line.size() < 160);
  CHECK(text == mentions("too hot"));
  CHECK(result.find("thermal")->ranks.size() == 1429);
  CHECK(occurrences(to_text(result, {false, true}), "MiB are free") == 3334);
}

TEST_CASE("a rank with more to say than fits still fails, and its text stays text") {
  auto ranks = healthy_ranks(2);
  for (int i = 0; i < 500; ++i) add_fault(ranks[1], "build", std::string(5000, 'x'), status::warn);
  const std::string odd("3:a\n\0\x1b[2J", 9);
  add_fault(ranks[1], "custom", odd);
  CHECK(messages_of(ranks)[1].size() <= 8192);
  CHECK(merged(ranks).findings[0].summary == odd);
  CHECK(to_text(merged(ranks)) != mentions("\x1b"));
}

TEST_CASE("a message that cannot be read fails its rank, and never crashes") {
  std::vector<std::string> messages = messages_of(healthy_ranks(2));
  const std::string whole = messages[1];
  std::mt19937 random(7);
  for (int trial = 0; trial < 2000; ++trial) {
    messages[1] = whole;
    messages[1][random() % whole.size()] = "0123456789:-x"[random() % 13];
    REQUIRE(report_merger(messages).merge().job->ranks == 2);
  }
  for (const std::string& bad :
       {std::string(), whole.substr(0, whole.size() - 1), std::string("99999999999999999999:")}) {
    messages[1] = bad;
    CHECK(to_text(report_merger(messages).merge()) ==
          mentions("FAIL    rank_error: rank 1: its report could not be read"));
  }
}

TEST_SUITE_END();
