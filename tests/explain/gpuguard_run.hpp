#pragma once

#include <string>
#include <vector>

#include "support/host.hpp"

namespace support {

/// `gpuguard run` on the stand-in driver and CUPTI, with its last report. `before` goes in front of it.
inline outcome gpuguard_run(const std::vector<std::string>& arguments, std::vector<std::string> before = {}) {
  before.insert(before.begin(), "LD_LIBRARY_PATH=" STAND_INS);
  before.insert(before.end(), {GPUGUARD, "run"});
  before.insert(before.end(), arguments.begin(), arguments.end());
  return run_until_quiet(before);
}

}  // namespace support
