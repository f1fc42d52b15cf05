#include "rules/judging.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

std::string card(const std::string& members) {
  return "'driver': {'init_error': 0}, 'devices': [{'max_sm_clock_mhz': 2000, 'slowdown_temperature_c': "
         "89, " +
         members + "}]";
}

std::string sampled(const std::vector<int>& reasons, int celsius, int mhz, int step_ms = 500) {
  std::string samples;
  int at = 0;
  for (const int bits : reasons) {
    samples += std::string(at == 0 ? "" : ", ") + "{'at_ms': " + std::to_string(at) +
               ", 'clock_event_reasons': " + std::to_string(bits) +
               ", 'temperature_c': " + std::to_string(celsius) + ", 'sm_clock_mhz': " + std::to_string(mhz) +
               "}";
    at += step_ms;
  }
  return card("'samples': [" + samples + "]");
}

}  // namespace

TEST_SUITE_BEGIN("hardware");

TEST_CASE("only a lasting slowdown on a warm card with its clocks down fails") {
  CHECK(verdict_of("thermal", sampled({0x20, 0x20, 0x20}, 85, 900)) == is("fail", "85 C"));
  CHECK(verdict_of("thermal", sampled({0x20, 0x20, 0x20}, 85, 1900)) == is("warn", "little loss"));
  CHECK(verdict_of("thermal", sampled({0x20, 0x20, 0x20}, 38, 300)) == is("warn", "laptop"));
  CHECK(verdict_of("thermal", sampled({0x40, 0, 0x40, 0x40}, 85, 900)) == is("warn", "briefly"));
  CHECK(verdict_of("thermal", sampled({0x40, 0x40, 0x40}, 85, 900, 100)) == is("warn", "briefly"));
  CHECK(verdict_of("thermal", sampled({0x21, 0x21, 0x21}, 61, 210)) == is("warn"));
  CHECK(verdict_of("thermal", sampled({0x21, 0x21, 0x21}, 85, 210)) == is("fail"));
  CHECK(verdict_of("thermal", sampled({0x8, 0x8, 0x8}, 92, 500)) == is("fail"));
  CHECK(verdict_of("thermal", sampled({0}, 84, 2000)) == is("warn", "close"));
  CHECK(verdict_of("thermal", sampled({0x704}, 83, 1500)) == is("pass"));
  CHECK(verdict_of("thermal", sampled({0x1}, 30, 300)) == is("pass", "idle"));
  CHECK(verdict_of("thermal", card("'nvml_error': 4")) == is("unknown", "denied"));
}

TEST_CASE("clocks that the power cap or an idle desktop explains are no thermal failure") {
  CHECK(verdict_of("thermal", sampled({0x24, 0x24, 0x24}, 76, 1400)) == is("warn", "little loss"));
  CHECK(verdict_of("thermal", sampled({0x24, 0x24, 0x24}, 76, 900)) == is("fail"));
  CHECK(verdict_of("thermal", sampled({0x64, 0x64, 0x64}, 76, 1400)) == is("fail"));
  const std::string desktop =
      replace_matches(sampled({0x20, 0x20, 0x20}, 61, 210), "'at_ms'", "'utilization_percent': 3, $&");
  CHECK(verdict_of("thermal", desktop) == is("warn"));
}

TEST_CASE("a GPU that has died fails, and one that only cannot be looked up does not") {
  CHECK(verdict_of("driver", card("'nvml_error': 15, 'samples': [{}]")) == is("fail", "off the bus"));
  CHECK(verdict_of("driver", card("'nvml_error': 16, 'samples': [{}]")) == is("fail", "reset"));
  CHECK(verdict_of("driver", card("'nvml_error': 999, 'samples': [{}]")) == is("pass"));
  CHECK(verdict_of("driver", card("'nvml_error': 15")) == is("pass"));
}

TEST_CASE("power") {
  CHECK(verdict_of("power", sampled({0x88, 0x88, 0, 0x88, 0}, 45, 500)) == is("warn", "coming back"));
  CHECK(verdict_of("power", sampled({0x8, 0x8, 0x8}, 45, 500)) == is("fail", "hardware slowdown"));
  CHECK(verdict_of("power", sampled({0x48, 0x48, 0x48}, 90, 500)) == is("pass"));
  CHECK(verdict_of("power", sampled({0x8, 0}, 45, 2000)) == is("pass", "did not last"));
  CHECK(verdict_of("power", sampled({0x2}, 45, 600)) == is("warn", "locked"));
  CHECK(verdict_of("power", sampled({0x3}, 45, 300)) == is("pass"));
  CHECK(verdict_of("power", sampled({0x2}, 45, 1700)) == is("pass"));
  CHECK(verdict_of("power", card("'power_limit_w': 300, 'default_power_limit_w': 700")) ==
        is("warn", "-pl 700"));
  CHECK(verdict_of("power", card("'power_limit_w': 600, 'default_power_limit_w': 700")) == is("unknown"));
}

TEST_CASE("memory health") {
  CHECK(verdict_of("memory_health", card("'remap_pending': true, 'remap_failed': false")) == is("warn"));
  CHECK(verdict_of("memory_health", card("'remap_pending': false, 'remap_failed': false")) == is("pass"));
  CHECK(verdict_of("memory_health", card("'name': 'GeForce'")) == is("unknown"));
}

TEST_CASE("counts of memory errors never fail, and a card without them is skipped") {
  const auto memory = [](const std::string& members) { return verdict_of("memory_health", card(members)); };
  CHECK(memory("'retirement_pending': true") == is("warn", "retired"));
  CHECK(memory("'retirement_pending': false, 'retired_pages': 12") == is("pass"));
  CHECK(memory("'retirement_pending': false, 'retired_pages': 61") == is("warn", "61 pages"));
  CHECK(memory("'uncorrectable_errors': 900") == is("warn", "900 uncorrectable"));
  CHECK(memory("'uncorrectable_errors': 1, 'recovery_action': 0") == is("pass"));
  CHECK(memory("'uncorrectable_errors': 1, 'remap_pending': false, 'remap_failed': false") == is("pass"));
  CHECK(verdict_of("memory_health", sampled({0x1}, 30, 210)) == is("skipped"));
}

TEST_CASE("the driver's recovery action") {
  for (const auto& [action, wanted] : std::vector<std::pair<int, is>>{{0, is("pass")},
                                                                      {2, is("fail", "reboot")},
                                                                      {3, is("warn")},
                                                                      {4, is("fail", "reset")},
                                                                      {5, is("warn", "imex")},
                                                                      {6, is("fail", "reset")},
                                                                      {7, is("fail", "reboot")},
                                                                      {8, is("warn")}}) {
    const std::string verdict = verdict_of("driver", card("'recovery_action': " + std::to_string(action)));
    const bool is_right = verdict == wanted;
    INFO(verdict);
    CHECK(is_right);
  }
}

TEST_CASE("a busy card far under its clock warns, unless its power cap explains that") {
  const auto busy = [](int reasons, int mhz, int percent) {
    const std::string host = replace_matches(sampled({reasons, reasons, reasons}, 45, mhz), "'at_ms'",
                                             "'utilization_percent': " + std::to_string(percent) + ", $&");
    return verdict_of("power", replace_matches(host, "'samples'", "'default_sm_clock_mhz': 1800, $&"));
  };
  CHECK(busy(0, 800, 96) == is("warn", "800"));
  CHECK(busy(0, 1000, 96) == is("pass"));
  CHECK(busy(0, 800, 50) == is("pass"));
  CHECK(busy(0x4, 600, 100) == is("pass"));
  CHECK(busy(0x4, 210, 100) == is("warn", "210"));
}

TEST_CASE("heat is judged against the rated clock") {
  const auto rated = [](int mhz) {
    return verdict_of("thermal", replace_matches(sampled({0x20, 0x20, 0x20}, 85, mhz), "'samples'",
                                                 "'rated_sm_clock_mhz': 1550, $&"));
  };
  CHECK(rated(1500) == is("warn"));
  CHECK(rated(1100) == is("fail"));
}

TEST_CASE("eight lanes are normal in a virtual machine and in a slot that has no more") {
  const auto link = [](const std::string& outside, const std::string& inside) {
    return verdict_of(
        "pcie",
        card(outside + "'pcie': {'max_generation': 4, 'max_width': 16, 'under_load': true, " + inside + "}"));
  };
  CHECK(link("'in_virtual_machine': true, ", "'width': 8") == is("pass"));
  CHECK(link("'in_virtual_machine': true, ", "'width': 4") == is("warn", "x4"));
  CHECK(link("", "'width': 8, 'slot_max_width': 8") == is("pass", "x8"));
  CHECK(link("'name': 'RTX 5080 Laptop GPU', ",
             "'slot_max_width': 8, 'gpu_max_width': 16, 'gpu_max_generation': 5") == is("pass"));
}

TEST_CASE("the PCIe link") {
  const auto link = [](const std::string& members) {
    return verdict_of("pcie", card("'pcie': {" + members + "}"));
  };
  CHECK(link("'max_generation': 3, 'gpu_max_generation': 5, 'max_width': 16") == is("warn", "quarter"));
  CHECK(link("'max_generation': 3, 'gpu_max_generation': 4, 'max_width': 16") == is("pass"));
  CHECK(link("'max_generation': 4, 'max_width': 1") == is("warn"));
  CHECK(link("'max_generation': 4, 'max_width': 4, 'gpu_max_width': 4") == is("pass"));
  CHECK(link("'max_generation': 4, 'max_width': 1, 'bypassed': true") == is("skipped"));
  CHECK(link("'max_generation': 4, 'max_width': 16, 'width': 8") == is("pass"));
  CHECK(link("'max_generation': 4, 'max_width': 16, 'width': 1") == is("pass", "is now x1"));
  CHECK(link("'max_generation': 1, 'max_width': 16, 'width': 1") == is("unknown", "is now x1"));
  CHECK(link("'max_generation': 4, 'max_width': 16, 'width': 8, 'under_load': true") ==
        is("warn", "Gen 4 x8"));
  CHECK(link("'max_generation': 1, 'max_width': 16") == is("unknown"));
  CHECK(link("") == is("unknown"));
}

TEST_CASE("resources") {
  const std::string host = card("'free_memory_bytes': 1073741824, 'total_memory_bytes': 8589934592");
  gpuguard::requirements needs;
  CHECK(verdict_of("resources", host, needs) == is("skipped"));
  needs.min_gpus = 1;
  needs.min_free_memory_bytes = std::uint64_t{1} << 30U;
  CHECK(verdict_of("resources", host, needs) == is("pass"));
  needs.min_free_memory_bytes *= 2;
  CHECK(verdict_of("resources", host, needs) == is("fail", "stop the processes"));
  CHECK(verdict_of("resources", card("'free_memory_bytes': 1, 'pcie': {'bypassed': true}"), needs) ==
        is("warn", "page cache"));
  needs = {};
  needs.min_gpus = 2;
  CHECK(verdict_of("resources", host, needs) == is("fail", "2 required, 1 found"));
  needs = {};
  needs.devices = {3};
  CHECK(verdict_of("resources", host, needs) == is("fail", "no device 3"));
}

TEST_SUITE_END();
