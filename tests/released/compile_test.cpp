#include <set>

#include "released/lists.hpp"
#include "toolchains/compiling.hpp"

using namespace support;

namespace {

const std::string tests = PROJECT_DIR "/tests";
const words compiler = own_compiler + words{"-O0", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"};

void check_in_both_modes(const std::string& file) {
  const std::string path = tests + "/released/" + file;
  for (const char* mode : {"-UGPUGUARD_COMPILED", "-DGPUGUARD_COMPILED"}) {
    INFO(mode);
    check_compiles(compiler + strict_warnings +
                   words{mode, "-fsyntax-only", "-I", tests, "-isystem", NVML_INCLUDE_DIR, path});
  }
}

/// A line or so that compiles only if the word is there.
std::string probe(const std::string& kind, const std::string& word) {
  if (kind == "macros") return "#ifndef " + word + "\n#error " + word + " is missing\n#endif\n";
  if (kind == "types") return "static_assert(sizeof(gpuguard::" + word + ") > 0);\n";
  if (kind != "functions") throw std::runtime_error("headers.txt has an unknown kind: " + kind);
  const std::size_t open = word.find('(');
  if (open == std::string::npos) return "using gpuguard::" + word + ";\n";
  std::string call = "gpuguard::" + word.substr(0, open) + "(a<";
  for (const char c : word.substr(open + 1, word.size() - open - 2)) {
    call += c == ',' ? ">(), a<" : std::string(1, c);
  }
  return "static_assert(sizeof(decltype(" + call + ">()))*) > 0);\n";
}

class released_headers {
 public:
  [[nodiscard]] words paths() const {
    words all;
    for (const auto& header : list_) all.push_back(header.first);
    return all;
  }

  void check_alone(const std::string& path, const words& flags = {}) {
    INFO(path);
    std::set<std::string> seen;
    const std::string text = "#include <gpuguard/" + path +
                             ">\nnamespace gpuguard {}\nnamespace probes {\nusing namespace gpuguard;\n"
                             "template <class T> T& a();\n" +
                             probes(path, seen) + "}\n";
    check_compiles(compiler + flags +
                   words{"-DGPUGUARD_COMPILED", "-fsyntax-only", scratch_.write("alone.cpp", text)});
  }

  /// Flags that spare each compile the headers that are not ours. scripts/lint finds a missing include.
  words precompile_system_headers() {
    const std::string header =
        scratch_.write("system.hpp", include_lines({"algorithm",  "array",
                                                    "atomic",     "chrono",
                                                    "cmath",      "condition_variable",
                                                    "cstdio",     "filesystem",
                                                    "functional", "map",
                                                    "memory",     "memory_resource",
                                                    "mutex",      "optional",
                                                    "set",        "string",
                                                    "thread",     "unordered_map",
                                                    "vector",     "cuda_runtime_api.h"}));
    check_compiles(compiler +
                   words{"-DGPUGUARD_COMPILED", "-x", "c++-header", header, "-o", header + ".gch"});
    return {"-include", header};
  }

 private:
  std::string probes(const std::string& path, std::set<std::string>& seen) const {
    std::string text;
    if (!seen.insert(path).second) return text;
    for (const auto& [kind, listed] : list_.at(path)) {
      for (const std::string& word : listed)
        text += kind == "brings" ? probes(word, seen) : probe(kind, word);
    }
    return text;
  }

  std::map<std::string, list_entry> list_ = read_list("headers.txt");
  scratch_directory scratch_;
};

}  // namespace

TEST_CASE("released names, signatures and macros compile" * doctest::test_suite("interface")) {
  check_in_both_modes("interface.cpp");
}

TEST_CASE("each released header alone gives what it gave" * doctest::test_suite("headers")) {
  released_headers headers;
  const words flags = headers.precompile_system_headers();
  for (const std::string& path : headers.paths()) {
    if (path != "mpi.hpp" && path != "torch.hpp") headers.check_alone(path, flags);
  }
}

// Where this runs, interface.cpp holds the signatures too.
TEST_CASE("mpi.hpp gives what it gave" * doctest::test_suite("mpi")) {
  if (!has_header("mpi.h")) skip_suite("MPI was not found: scripts/test installs it");
  released_headers().check_alone("mpi.hpp");
}

TEST_CASE("torch.hpp gives what it gave" * doctest::test_suite("torch")) {
  if (!has_header("ATen/Context.h")) skip_suite("libtorch was not found: set libtorch_ROOT");
  check_in_both_modes("torch_interface.cpp");
  released_headers().check_alone("torch.hpp");
}
