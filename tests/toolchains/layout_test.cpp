// The rules of docs/architecture.md that a header's text can be held to.

#include <iterator>
#include <set>
#include <sstream>

#include "toolchains/compiling.hpp"
#include "toolchains/library_text.hpp"

using namespace support;
namespace fs = std::filesystem;

namespace {

using names = std::set<std::string>;

bool is_internal(const fs::path& header) { return *header.begin() == "detail"; }
bool is_definitions(const fs::path& header) { return header.string() == mentions("_impl.hpp"); }

/// "timing" or "detail/timing"; for a header of no part, "" or "detail".
std::string part_of(const fs::path& header) {
  const fs::path directory = header.parent_path();
  if (directory.empty() || directory == "detail") return directory;
  return is_internal(header) ? "detail" / *std::next(header.begin()) : *header.begin();
}

/// Itself, and all of gpuguard that it includes in header-only mode.
names reached_from(const std::string& header) {
  static const auto includes = lines_like(R"(#include <gpuguard/(.+)>)");
  names reached;
  for (words left{header}; !left.empty();) {
    const std::string next = left.back();
    left.pop_back();
    if (next == "detail/implementation.hpp" || !reached.insert(next).second) continue;
    const auto [first, last] = includes.equal_range(next);
    for (auto each = first; each != last; ++each) left.push_back(each->second);
  }
  return reached;
}

}  // namespace

TEST_SUITE_BEGIN("layout");

TEST_CASE("includes point one way") {
  // A part is its interface and its directories under detail/.
  const std::map<std::string, std::string> part_holding{{"detail", "core"},
                                                        {"detail/text", "core"},
                                                        {"detail/errors", "core"},
                                                        {"detail/system", "core"},
                                                        {"detail/elf", "core"},
                                                        {"detail/process", "core"},
                                                        {"detail/driver", "core"},
                                                        {"detail/facts", "core"},
                                                        {"detail/binaries", "host"},
                                                        {"detail/rules", "preflight"},
                                                        {"detail/recorder", "explain"},
                                                        {"detail/step_rules", "explain"},
                                                        {"detail/progress", "watch"},
                                                        {"detail/scopes", "timing"},
                                                        {"detail/timing_formats", "timing"}};
  const std::map<std::string, names> may_include{{"core", {}},
                                                 {"host", {"core"}},
                                                 {"timing", {"core"}},
                                                 {"memory", {"core"}},
                                                 {"tuning", {"core"}},
                                                 {"preflight", {"core", "host"}},
                                                 {"files", {"core", "host", "preflight"}},
                                                 {"cudnn", {"core", "tuning"}},
                                                 {"cluster", {"core", "preflight", "timing"}},
                                                 {"torch", {"core", "preflight", "timing"}},
                                                 {"explain", {"core", "host", "preflight", "timing"}},
                                                 {"watch", {"core", "host", "preflight", "timing"}}};
  const auto part = [&](const fs::path& header) {
    const std::string directory = part_of(header);
    return part_holding.count(directory) == 1 ? part_holding.at(directory)
                                              : fs::path(directory).filename().string();
  };
  for (const auto& entry : lines_like(R"(#include <gpuguard/(.+)>)")) {
    const fs::path& header = entry.first;
    const bool only_gathers = part_of(header).empty() || part_of(header) == "detail" ||
                              read_file(library / header) == mentions("Kept for programs");
    if (only_gathers || part(entry.second) == part(header)) continue;
    CHECK_MESSAGE(may_include.at(part(header)).count(part(entry.second)) == 1, header, " includes ",
                  entry.second);
  }
}

TEST_CASE("rules know data and never probes, and recording timings knows nothing of printing them") {
  const std::map<std::string, names> must_not_reach{
      {"detail/rules", {"detail/binaries", "detail/driver", "detail/elf", "detail/process", "detail/system"}},
      {"detail/step_rules",
       {"detail/driver", "detail/elf", "detail/process", "detail/recorder", "detail/system"}},
      {"detail/timing", {"detail/timing_formats"}}};
  for (const auto& [directory, forbidden] : must_not_reach) {
    for (const auto& file : fs::directory_iterator(library / directory)) {
      for (const std::string& reached : reached_from(file.path().lexically_relative(library)))
        CHECK_MESSAGE(forbidden.count(part_of(reached)) == 0, file.path(), " reaches ", reached);
    }
  }
}

TEST_CASE("nothing outside detail/ is internal") {
  for (const auto& entry : lines_like(R"(.*\bnamespace ([\w:]*detail)\b)"))
    CHECK_MESSAGE(is_internal(entry.first), entry.first);
}

TEST_CASE("all code is in a namespace that is named after the release, but for the exceptions") {
  const names same_in_every_release{"detail/config.hpp", "core/error.hpp", "preflight/finding.hpp",
                                    "preflight/report.hpp", "preflight/preflight_error.hpp"};
  for (const auto& entry : lines_like(R"(namespace gpuguard\S* \{ ?(.*))")) {
    CHECK_MESSAGE((entry.second == mentions("inline namespace GPUGUARD_DETAIL_") ||
                   same_in_every_release.count(entry.first) == 1),
                  entry.first);
  }
}

TEST_CASE("what is declared is defined in both modes") {
  for (const auto& entry : lines_like(R"(namespace .*(GPUGUARD_DETAIL_LINKED))")) {
    const fs::path& header = entry.first;
    INFO(header);
    if (is_definitions(header)) {
      // The single file has neither <gpuguard/files.hpp> nor <gpuguard/explain.hpp>, so their code is listed
      // apart.
      const names opt_in{"detail/files", "detail/explain", "detail/recorder"};
      const std::string list =
          opt_in.count(part_of(header)) == 1 ? "detail/implementation.hpp" : "detail/definitions.hpp";
      CHECK(read_file(library / list) == mentions(header));
    } else {
      const std::string ending =
          "#if GPUGUARD_DETAIL_HEADER_ONLY\n#include <.*/" + header.stem().string() + "_impl.hpp>\n#endif\n$";
      CHECK(find_matches(read_file(library / header), ending).size() == 1);
    }
  }
}

TEST_CASE("in compiled mode, the one header brings in no definitions and no heavy standard header") {
  const outcome result = run(own_compiler + words{"-DGPUGUARD_COMPILED", "-M", "-x", "c++", "-include",
                                                  "gpuguard/gpuguard.hpp", "/dev/null"});
  REQUIRE(result.out == mentions("/pinned_buffer.hpp"));
  for (const std::string header :
       {"_impl.hpp", "/nvToolsExt.h", "/cmath", "/deque", "/mutex", "/thread", "/dlfcn.h"})
    CHECK_MESSAGE(find_matches(result.out, header + "\\s").empty(), header);
}

TEST_CASE("nvcc's device pass skips the definitions, but sees every other header that the host's does") {
  const auto read_by = [](const words& pass) {
    std::istringstream paths(
        run(own_compiler + pass + words{"-M", "-x", "c++", "-include", "gpuguard/gpuguard.hpp", "/dev/null"})
            .out);
    return names(std::istream_iterator<std::string>(paths), {});
  };
  const names on_host = read_by({"-D__NVCC__"});
  const names on_device = read_by({"-D__NVCC__", "-D__CUDA_ARCH__=900"});
  REQUIRE(on_host.count(library / "detail/preflight/run_impl.hpp") == 1);
  for (const std::string& path : on_host) {
    if (is_definitions(path)) CHECK_MESSAGE(on_device.count(path) == 0, path);
    if (path != mentions("/gpuguard/")) CHECK_MESSAGE(on_device.count(path) == 1, path);
  }
}

TEST_SUITE_END();
