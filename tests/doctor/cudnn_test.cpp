#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/library_search.hpp>

#include "doctor/imitation.hpp"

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
  CHECK(verdict("libapp.so") ==
        mentions("warn: it links cuDNN (libcudnn.so.8), which the loader would not find"));
  CHECK(verdict("libapp.so", {"--require", "cudnn"}) == mentions("fail: "));
}

TEST_CASE_FIXTURE(imitation, "only a cuDNN that a file would load meets --require") {
  const std::vector<std::string> required{"--require", "cudnn"};
  add_cudnn_8();
  CHECK(verdict("", required) == mentions("pass: "));
  add("libtorch_cuda.so");
  CHECK(verdict() == mentions("warn: libtorch is running without cuDNN"));
  CHECK(verdict("", required) == mentions("fail: cuDNN is required, but no file would load it"));
  add("libtorch_cuda.so", "int cudnnCreate(void) { return 0; }");
  CHECK(verdict("libtorch_cuda.so", required) == mentions("pass: cuDNN is linked statically"));
  fs::remove(path("libtorch_cuda.so"));
  add("libplugin.so", "const char* name(void) { return \"cudnnDestroy\"; }");
  CHECK(verdict("", required) == mentions("pass: cuDNN 8.9.7"));
  // It holds gpuguard's own knowledge of cuDNN's names.
  CHECK(finding_of("cudnn", run_doctor({"--json", "--target", "8.0", "--require", "cudnn",
                                        DOCTOR}))["status"] == "fail");
}

TEST_CASE_FIXTURE(imitation, "cuDNN's CUDA version shows in the cuBLASLt that it names") {
  add_cudnn_8();
  add("libcudnn_adv_infer.so.8", "const char* name(void) { return \"libcublasLt.so.120\"; }");
  CHECK(verdict() == mentions("warn: cuDNN would not find libcublasLt.so.120"));
  add("libcublasLt.so.120");
  CHECK(verdict() == mentions("pass: "));
  CHECK(finding_of("cudnn", run_doctor({"--json", path("")}, {"LD_LIBRARY_PATH=" STAND_INS}))["summary"] ==
        "this cuDNN is built for CUDA 120, and the driver is too old for that");
}

TEST_CASE_FIXTURE(imitation, "the doctor takes the cuDNN that glibc takes") {
  add("right/libcudnn.so.8", "int which(void) { return 7; }");
  add("wrong/libcudnn.so.8", "int which(void) { return 9; }");
  const auto agrees_with_glibc = [this](const std::string& library_path) {
    const std::string variable = "LD_LIBRARY_PATH=" + library_path;
    CHECK(run({variable, path("train")}).status == 7);
    const outcome result = run_doctor({"--json", "--target", "8.0", path("train")}, {variable});
    CHECK(finding_of("cudnn", result).value("subject", "") == mentions("right/libcudnn.so.8"));
  };
  SUBCASE("a program's RPATH reaches past a library with a RUNPATH") {
    link("libinner.so", "int which(void); int inner(void) { return which(); }",
         {"-shared", "-Wl,-soname,libinner.so", path("right/libcudnn.so.8")});
    add("libouter.so", "int inner(void); int outer(void) { return inner(); }",
        {"-Wl,--enable-new-dtags", path("libinner.so")});
    link("train", "int outer(void); int main(void) { return outer(); }",
         {"-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/right,--allow-shlib-undefined",
          path("libouter.so")});
    agrees_with_glibc(path("wrong"));
  }
  SUBCASE("$LIB") {
    fs::create_directories(path("by/lib"));
    for (const char* lib : {"by/lib/x86_64-linux-gnu", "by/lib/aarch64-linux-gnu"})
      fs::create_symlink(path("right"), path(lib));
    fs::create_symlink(path("right"), path("by/lib64"));
    link("train", "int which(void); int main(void) { return which(); }",
         {"-Wl,--disable-new-dtags,-rpath,$ORIGIN/by/$LIB", path("right/libcudnn.so.8")});
    agrees_with_glibc(path("wrong"));
  }
}

TEST_CASE("a directory that only looks built-in stays on the library path") {
  const auto rest_of = [](const char* text) {
    std::vector<std::string> path = detail::split(text, ":");
    detail::take_built_in_directories(path);
    return detail::join(path, ":");
  };
  CHECK(rest_of("/opt:/usr/lib64:/lib:/usr/lib") == "/opt:/usr/lib64");
  CHECK(rest_of("/usr/lib:/lib64:/usr/lib64") == "/usr/lib");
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
