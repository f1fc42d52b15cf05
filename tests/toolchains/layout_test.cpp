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
bool is_definitions(const fs::path& header) { return header.filename() == "impl.hpp"; }

/// A feature is its documented headers and its folders under detail/.
std::string feature_of(const fs::path& header) {
  const std::map<std::string, std::string> owners{
      {"core", "base"},    {"preflight", "checks"}, {"snapshot", "checks"},   {"scopes", "timing"},
      {"cudnn", "tuning"}, {"mpi", "cluster"},      {"recording", "explain"}, {"record", "explain"}};
  const std::string name = is_internal(header) ? header.parent_path().filename() : header.stem();
  return owners.count(name) == 1 ? owners.at(name) : name;
}

/// Itself, and all of gpuguard that it includes in compiled mode.
names reached_from(const std::string& header) {
  static const auto includes = lines_like(R"(#include <gpuguard/(.+)>)");
  names reached;
  for (words left{header}; !left.empty();) {
    const std::string next = left.back();
    left.pop_back();
    if (is_definitions(next) || !reached.insert(next).second) continue;
    const auto [first, last] = includes.equal_range(next);
    for (auto each = first; each != last; ++each) left.push_back(each->second);
  }
  return reached;
}

}  // namespace

TEST_SUITE_BEGIN("layout");

TEST_CASE("includes point one way") {
  const std::map<std::string, names> may_include{{"base", {}},
                                                 {"checks", {"base"}},
                                                 {"timing", {"base"}},
                                                 {"memory", {"base"}},
                                                 {"tuning", {"base"}},
                                                 {"files", {"base", "checks"}},
                                                 {"cluster", {"base", "checks", "timing"}},
                                                 {"explain", {"base", "checks", "timing"}},
                                                 {"watch", {"base", "checks", "timing"}}};
  for (const auto& entry : lines_like(R"(#include <gpuguard/(.+)>)")) {
    const fs::path& header = entry.first;
    const bool gathers = header == "gpuguard.hpp" || header == "detail/base/implementation.hpp" ||
                         (!is_internal(header) && entry.second == "gpuguard.hpp");
    if (gathers || feature_of(entry.second) == feature_of(header)) continue;
    CHECK_MESSAGE(may_include.at(feature_of(header)).count(feature_of(entry.second)) == 1, header,
                  " includes ", entry.second);
  }
}

TEST_CASE("rules know data, and never probes") {
  // Whatever reads the world does so through one of these.
  const names impure{"detail/base/files.hpp", "detail/base/loader.hpp", "detail/base/threads.hpp",
                     "detail/base/environment.hpp"};
  int rules = 0;
  for (const auto& file : fs::recursive_directory_iterator(library)) {
    if (file.path().string() != mentions("_rules.hpp")) continue;
    ++rules;
    for (const std::string& reached : reached_from(file.path().lexically_relative(library)))
      CHECK_MESSAGE(impure.count(reached) == 0, file.path(), " reaches ", reached);
  }
  CHECK(rules >= 8);
}

TEST_CASE("recording timings knows nothing of printing them") {
  for (const char* header : {"detail/timing/timers.hpp", "detail/timing/merged_tree.hpp"}) {
    const names reached = reached_from(header);
    REQUIRE(reached.count("detail/timing/thread_log.hpp") == 1);
    for (const std::string format : {"report_format", "chrome_trace", "report_output"})
      CHECK_MESSAGE(reached.count("detail/timing/" + format + ".hpp") == 0, header, " reaches ", format);
  }
}

TEST_CASE("the namespace follows from the kind of file") {
  for (const auto& entry : lines_like(R"(.*\b(namespace gpuguard)\b)"))
    CHECK(entry.first == "detail/base/config.hpp");
  // These define a part of the interface, as an impl.hpp does.
  const names with_interface{"detail/timing/engines.hpp", "detail/tuning/cudnn_convolutions.hpp",
                             "detail/tuning/cudnn_graphs.hpp"};
  for (const auto& entry : lines_like(R"(GPUGUARD_DETAIL_BEGIN_(\w+))")) {
    const fs::path& header = entry.first;
    if (is_definitions(header) || with_interface.count(header) == 1) continue;
    CHECK_MESSAGE(entry.second == (is_internal(header) ? "INTERNAL" : "INTERFACE"), header);
  }
}

TEST_CASE("each feature's definitions are built in both modes") {
  names included;
  for (const auto& entry : lines_like(R"(#include <gpuguard/(.+/impl.hpp)>)")) {
    if (!is_internal(entry.first)) included.insert(entry.second);
  }
  for (const auto& entry : lines_like(R"((GPUGUARD_DETAIL_INLINE) )")) {
    const fs::path& header = entry.first;
    INFO(header);
    CHECK(included.count(header) == 1);
    CHECK(read_file(library / "detail/base/implementation.hpp") == mentions(header));
  }
}

TEST_CASE("in compiled mode, the one header brings in no definitions and no heavy standard header") {
  const outcome result = run(own_compiler + words{"-DGPUGUARD_COMPILED", "-M", "-x", "c++", "-include",
                                                  "gpuguard/gpuguard.hpp", "/dev/null"});
  REQUIRE(result.out == mentions("/memory.hpp"));
  for (const std::string header :
       {"/impl.hpp", "/nvToolsExt.h", "/cmath", "/deque", "/mutex", "/thread", "/dlfcn.h"})
    CHECK_MESSAGE(find_matches(result.out, header + "\\s").empty(), header);
}

TEST_CASE("nvcc's device pass skips the definitions, but sees every other header that the host's does") {
  for (const std::string header :
       {"gpuguard", "preflight", "timing", "memory", "tuning", "watch", "cluster", "explain", "files"}) {
    INFO(header);
    const auto read_by = [&header](const words& pass) {
      std::istringstream paths(
          run(own_compiler + pass +
              words{"-M", "-x", "c++", "-include", "gpuguard/" + header + ".hpp", "/dev/null"})
              .out);
      return names(std::istream_iterator<std::string>(paths), {});
    };
    const names on_host = read_by({"-D__NVCC__"});
    const names on_device = read_by({"-D__NVCC__", "-D__CUDA_ARCH__=900"});
    REQUIRE(on_host.count(library / "detail/base/impl.hpp") == 1);
    for (const std::string& path : on_host) {
      if (is_definitions(path)) CHECK_MESSAGE(on_device.count(path) == 0, path);
      if (path != mentions("/gpuguard/")) CHECK_MESSAGE(on_device.count(path) == 1, path);
    }
  }
}

TEST_SUITE_END();
