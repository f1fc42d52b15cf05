#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/host.hpp"
#include "support/text.hpp"

namespace support {

inline outcome run_doctor(std::vector<std::string> arguments,
                          const std::vector<std::string>& variables = {}) {
  arguments.insert(arguments.begin(), DOCTOR);
  arguments.insert(arguments.begin(), variables.begin(), variables.end());
  return run(arguments);
}

/// The worst finding of one check, from `--json`.
inline nlohmann::json finding_of(const std::string& check, const outcome& result) {
  INFO(result.err);
  const auto report = parse_json(result.out);
  CHECK(report["format"] == 1);
  CHECK(result.status == (report["ok"] == true ? 0 : 1));
  for (const auto& finding : report["findings"]) {
    if (finding["check"] == check) return finding;
  }
  throw std::runtime_error("no finding for " + check);
}

/// The message of a run that must end with status 2 and no report.
inline std::string refusal(const std::vector<std::string>& arguments) {
  const outcome result = run_doctor(arguments);
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  return result.err;
}

}  // namespace support
