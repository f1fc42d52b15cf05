#include <dlfcn.h>

#include <stdexcept>

#include "toolchains/compiling.hpp"

using namespace support;

namespace {

/// The first is global, so the second takes from it every symbol that they have in common.
int use_side_by_side(const std::string& first, const std::string& second) {
  const std::vector<void*> modules{dlopen(first.c_str(), RTLD_NOW | RTLD_GLOBAL),
                                   dlopen(second.c_str(), RTLD_NOW | RTLD_GLOBAL)};
  for (const std::size_t calls : {1U, 2U}) {
    for (void* module : modules) {
      if (module == nullptr) return 2;
      if (!reinterpret_cast<bool (*)(std::size_t)>(dlsym(module, "sees_only_itself"))(calls)) return 3;
    }
  }
  for (void* module : modules) {
    const auto failure = thrown_by<std::runtime_error>(reinterpret_cast<void (*)()>(dlsym(module, "fail")));
    if (std::string(failure.what()) != mentions("thermal")) return 4;
  }
  return 0;
}

}  // namespace

TEST_CASE("modules of two releases each keep their own state" * doctest::test_suite("beside")) {
  scratch_directory scratch;
  std::filesystem::copy(PROJECT_DIR "/include", scratch / "include",
                        std::filesystem::copy_options::recursive);
  const std::string config = "include/gpuguard/detail/base/config.hpp";
  std::string text = read_file(scratch / config);
  const std::string patch = "#define GPUGUARD_VERSION_PATCH ";
  REQUIRE(text == mentions(patch));
  scratch.write(config, text.insert(text.find(patch) + patch.size(), "9"));
  const words module{"-shared", "-fPIC", PROJECT_DIR "/tests/released/module.cpp", "-o"};
  words other_compiler = own_compiler;
  other_compiler.back() = "-I" + scratch / "include";
  check_compiles(other_compiler + module + words{scratch / "other.so"});
  check_compiles(own_compiler + module + words{scratch / "own.so"});

  CHECK(run_in_child([&] { return use_side_by_side(scratch / "other.so", scratch / "own.so"); }).status == 0);
  CHECK(run_in_child([&] { return use_side_by_side(scratch / "own.so", scratch / "other.so"); }).status == 0);
}
