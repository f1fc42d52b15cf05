#include <gpuguard/detail/text/text.hpp>

#include "doctor/doctor.hpp"

using namespace support;
namespace fs = std::filesystem;
namespace detail = gpuguard::detail;

namespace {

/// Runs a program with `directory` as its only source of cuDNN.
outcome run_with_only(const std::string& directory, std::vector<std::string> command,
                      const std::string& variable = "UNUSED=") {
  const std::string maps = read_file("/proc/self/maps");
  const std::size_t name = maps.find("/ld-linux");
  const std::size_t start = maps.rfind(' ', name) + 1;
  const std::string loader = maps.substr(start, maps.find('\n', name) - start);
  const char* inherited = std::getenv("LD_LIBRARY_PATH");
  std::string path = directory;
  for (const std::string& other : detail::split(inherited != nullptr ? inherited : "", ":")) {
    if (!fs::exists(other + "/libcudnn.so.9")) path += ":" + other;
  }
  command.insert(command.begin(), {variable, loader, "--inhibit-cache", "--library-path", path});
  return run(command);
}

/// Small libraries laid out like a cuDNN, of any version.
class imitation {
 public:
  void add(const std::string& name, const std::string& source = "",
           const std::vector<std::string>& flags = {}) {
    std::vector<std::string> command{CXX_COMPILER,
                                     "-shared",
                                     "-fPIC",
                                     "-x",
                                     "c",
                                     scratch_.write("source.c", source),
                                     "-x",
                                     "none",
                                     "-o",
                                     scratch_ / name,
                                     "-Wl,-rpath,$ORIGIN",
                                     "-Wl,-soname," + name};
    command.insert(command.end(), flags.begin(), flags.end());
    const outcome built = run(command);
    REQUIRE_MESSAGE(built.status == 0, built.err);
  }

  void add_cudnn_8() {
    add("libcudnn.so.8");
    for (const std::string part :
         {"ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"}) {
      add("libcudnn_" + part + ".so.8", "int cudnn_" + part + "_version = 0x080907;");
    }
  }

  [[nodiscard]] std::string verdict(const std::string& subject = "",
                                    const std::vector<std::string>& flags = {}) const {
    std::vector<std::string> arguments{"--json", "--target", "8.0", scratch_ / subject};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    const auto finding = finding_of("cudnn", doctor(arguments));
    return detail::cat(finding["status"].get<std::string>(), ": ", finding["summary"].get<std::string>(),
                       "; ", finding["evidence"].get<std::string>());
  }

  [[nodiscard]] std::string path(const std::string& name) const { return scratch_ / name; }

 private:
  scratch_directory scratch_;
};

/// Links to the real cuDNN 9's libraries, but for those in `without`.
void link_real_cudnn(const scratch_directory& into, const std::vector<std::string>& without = {}) {
  for (const auto& file : fs::directory_iterator(fs::canonical(REAL_CUDNN).parent_path())) {
    const std::string name = file.path().filename();
    const bool wanted = detail::starts_with(name, "libcudnn") && name.substr(name.size() - 5) == ".so.9";
    if (wanted && !detail::holds(without, name.substr(0, name.size() - 5))) {
      fs::create_symlink(file.path(), into / name);
    }
  }
}

/// The loader's built-in directories cannot be hidden, so a cuDNN there would fill any gap.
bool installed_system_wide() { return detail::starts_with(fs::canonical(REAL_CUDNN).string(), "/usr/lib"); }

}  // namespace

TEST_SUITE_BEGIN("cudnn_imitations");

TEST_CASE_FIXTURE(imitation, "cuDNN 8: whole, inference-only, incomplete and mixed") {
  add_cudnn_8();
  CHECK(verdict() == mentions("pass: cuDNN 8.9.7 is installed and whole"));
  CHECK(verdict() == mentions("it loads " + path("libcudnn_ops_infer.so.8")));
  SUBCASE("of mixed versions") {
    add("libcudnn_cnn_infer.so.8", "int cudnn_cnn_infer_version = 0x080600;");
    CHECK(verdict() == mentions("fail: cuDNN's libraries are of mixed versions"));
    CHECK(verdict() == mentions("libcudnn_cnn_infer.so.8 is 8.6.0"));
  }
  SUBCASE("mixed, where only an import shows it") {
    add("libcudnn_cnn_train.so.8", "void cudnnOnlyInNewer(void); void f(void) { cudnnOnlyInNewer(); }");
    CHECK(verdict() == mentions("imports cudnnOnlyInNewer"));
  }
  SUBCASE("without its training libraries") {
    for (const char* part : {"ops", "cnn", "adv"}) {
      fs::remove(path(detail::cat("libcudnn_", part, "_train.so.8")));
    }
    CHECK(verdict() == mentions("pass: cuDNN 8.9.7 is installed for inference only"));
  }
  SUBCASE("without an essential library") {
    fs::remove(path("libcudnn_cnn_infer.so.8"));
    CHECK(verdict() == mentions("fail: cuDNN is incomplete: libcudnn_cnn_infer.so.8 is missing"));
  }
}

TEST_CASE_FIXTURE(imitation,
                  "a named file is followed through its libraries to the cuDNN that it would load") {
  add_cudnn_8();
  add("libnet.so", "", {"-Wl,--no-as-needed", path("libcudnn.so.8")});
  add("libapp.so", "", {"-Wl,--no-as-needed", path("libnet.so")});
  CHECK(verdict("libapp.so") == mentions("pass: cuDNN 8.9.7"));
  fs::remove(path("libcudnn.so.8"));
  CHECK(verdict("libapp.so") == mentions("warn: it links cuDNN, which the loader would not find"));
  CHECK(verdict("libapp.so", {"--require", "cudnn"}) == mentions("fail: "));
}

TEST_SUITE_END();

TEST_SUITE_BEGIN("cudnn_real");

TEST_CASE("with any one library broken, the example reports it and does not abort") {
  for (const std::string& part : std::vector<std::string>{"graph", "ops", "cnn", "adv", "engines_precompiled",
                                                          "engines_runtime_compiled", "heuristic"}) {
    scratch_directory install;
    link_real_cudnn(install, {"libcudnn_" + part});
    if (installed_system_wide()) {
      // cuDNN asks for its full version first.
      install.write("libcudnn_" + part + fs::canonical(REAL_CUDNN).filename().string().substr(8),
                    "cut short");
    }
    const outcome result = run_with_only(install.path(), {TRAIN_CONVNET});
    CHECK(result.status == 1);
    CHECK(result.err == mentions("cuDNN is incomplete: libcudnn_" + part + ".so.9 is missing"));
    CHECK(result.err == mentions(install.path()));
  }
}

TEST_CASE("the graph-only configuration is accepted where it is switched on") {
  const scratch_directory install;
  link_real_cudnn(install, {"libcudnn_ops", "libcudnn_cnn", "libcudnn_adv", "libcudnn_engines_precompiled",
                            "libcudnn_heuristic"});
  const auto status_with = [&](const char* variable) {
    return finding_of("cudnn", run_with_only(install.path(), {DOCTOR, "--json"}, variable))["status"];
  };
  CHECK(status_with("CUDNN_LIB_CONFIG=GRAPH_JIT_ONLY") == "pass");
  if (!installed_system_wide()) CHECK(status_with("CUDNN_LIB_CONFIG=FULL") == "fail");
}

TEST_SUITE_END();
