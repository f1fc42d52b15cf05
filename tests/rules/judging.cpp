#include "rules/judging.hpp"

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/text.hpp>

#include "io/snapshot_reader.hpp"

namespace support {

gpuguard::report judged(const std::string& members, const gpuguard::requirements& needs) {
  return judge(io::parse_snapshot(gpuguard::detail::replace_all("{'format': 1, " + members + "}", "'", "\"")),
               needs);
}

std::string verdict_of(const std::string& check, const std::string& members,
                       const gpuguard::requirements& needs) {
  const gpuguard::report result = judged(members, needs);
  for (const gpuguard::finding& each : result.findings) {
    if (each.status <= gpuguard::status::warn && !needs.strict) {
      CHECK_MESSAGE(!each.fix.empty(), "no fix for: ", each.summary);
    }
  }
  const gpuguard::finding* worst = result.find(check);
  REQUIRE(worst != nullptr);
  return gpuguard::detail::cat(to_string(worst->status), ": ", worst->subject, ": ", worst->summary, "; ",
                               worst->evidence, "; ", worst->fix);
}

}  // namespace support
