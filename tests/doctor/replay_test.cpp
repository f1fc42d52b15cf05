#include <sys/stat.h>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/text.hpp>

#include "doctor/doctor.hpp"
#include "io/snapshot_reader.hpp"
#include "support/text.hpp"

using namespace support;
using nlohmann::json;
namespace detail = gpuguard::detail;

namespace {

const char* const healthy = FIXTURES "/snapshots/format-1-healthy-h200.json";

std::string as_utf16(const std::string& ascii, bool little_endian) {
  std::string wide;
  for (const char c : ascii) wide += little_endian ? std::string{c, '\0'} : std::string{'\0', c};
  return wide;
}

}  // namespace

TEST_SUITE_BEGIN("replay");

TEST_CASE("every case gives its expected status") {
  int cases = 0;
  for (const auto& file : std::filesystem::directory_iterator(FIXTURES "/cases")) {
    const json wanted = parse_json(read_file(file.path()));
    auto arguments = wanted.value("args", std::vector<std::string>{});
    arguments.insert(arguments.end(), {"--json", "--replay", file.path()});
    const outcome result = run_doctor(arguments);
    INFO(file.path().filename().string());
    std::string findings;
    for (const auto& expectation : wanted["expect"].items()) {
      const json finding = finding_of(expectation.key(), result);
      const json allowed =
          expectation.value().is_array() ? expectation.value() : json::array({expectation.value()});
      CHECK_MESSAGE(detail::holds(allowed, finding["status"]), json_text(finding));
      findings += detail::lower_case(json_text(finding));
    }
    for (const std::string& words : wanted.value("mentions", std::vector<std::string>{})) {
      CHECK(findings == mentions(detail::lower_case(words)));
    }
    ++cases;
  }
  CHECK(cases >= 60);
}

TEST_CASE("a real healthy host passes even strictly, in a few lines") {
  const outcome result = run_doctor({"--strict", "--require", "cudnn", "--replay", healthy});
  CHECK(result.status == 0);
  CHECK(occurrences(result.out, "\n") == 4);
}

TEST_CASE("a stored snapshot opens whole") {
  const json stored = parse_json(read_file(healthy));
  for (const json& change : json::diff(stored, parse_json(to_json(io::load_snapshot(healthy))))) {
    CHECK_MESSAGE(change["op"] == "add", json_text(change));
  }
}

TEST_CASE("it reads the same after an editor or a shell has re-saved it") {
  const std::string text = read_file(healthy);
  const std::string crlf = detail::replace_all(text, "\n", "\r\n");
  const std::string expected = run_doctor({"-v", "--replay", healthy}).out;
  scratch_directory scratch;
  for (const std::string& variant : {"\xEF\xBB\xBF" + text, crlf, "\xFF\xFE" + as_utf16(crlf, true),
                                     "\xFE\xFF" + as_utf16(text, false), as_utf16(text, true)}) {
    CHECK(run_doctor({"-v", "--replay", scratch.write("variant.json", variant)}).out == expected);
  }
  CHECK(run({"sh", "-c", R"(cat "$1" | "$0" -v --replay -)", DOCTOR, healthy}).out == expected);
}

TEST_CASE("bad snapshots are refused, with the cause") {
  scratch_directory scratch;
  const auto reason = [&](const std::string& content) {
    return refusal({"--replay", scratch.write("bad.json", content)});
  };
  CHECK(reason("") == mentions("bad.json: it is empty"));
  CHECK(reason("{\"format\": 1,\n\"devices\": [") == mentions("line 2"));
  CHECK(reason("[1]") == mentions("must be a JSON object"));
  CHECK(reason(R"({"name": "package.json"})") == mentions("not a snapshot"));
  CHECK(reason(R"({"format": 1, "ok": true, "findings": []})") == mentions("a report, not a snapshot"));
  CHECK(reason(R"({"format": 2})") == mentions("upgrade gpuguard"));
  CHECK(reason(R"({"devices": [{"samples": [{"temperature_c": "hot"}]}]})") ==
        mentions("devices[0].samples[0].temperature_c must be a whole number"));
  CHECK(reason(R"({"driver": {"init_error": 1e30}})") == mentions("driver.init_error"));
  CHECK(reason(R"({"devices": [{"compute_capability": "Hopper"}]})") == mentions("\"9.0\""));
  CHECK(reason(std::string(1'000'000, '[')) == mentions("32 levels"));
  CHECK(reason(std::string(17 << 20, ' ')) == mentions("16 MiB"));
  CHECK(reason(std::string("\xFF\xFE\0\0{\0\0\0", 8)) == mentions("save it as UTF-8"));
  CHECK(refusal({"--replay", "/dev/zero"}) == mentions("16 MiB"));
  CHECK(refusal({"--replay", scratch.path()}) == mentions("Is a directory"));
  REQUIRE(::mkfifo((scratch / "pipe").c_str(), 0600) == 0);
  CHECK(refusal({"--replay", scratch / "pipe"}) == mentions("empty"));
}

TEST_SUITE_END();
