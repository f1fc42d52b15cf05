#include <dlfcn.h>

#include <gpuguard/preflight/preflight_error.hpp>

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
    const auto failure =
        thrown_by<gpuguard::preflight_error>(reinterpret_cast<void (*)()>(dlsym(module, "fail")));
    if (failure.report().status_of("thermal") != gpuguard::status::fail) return 4;
  }
  return 0;
}

}  // namespace

TEST_CASE("a module of 0.1.1 keeps its own state, and its exceptions are ours" *
          doctest::test_suite("beside")) {
  const scratch_directory scratch;
  if (run({"git", "-C", PROJECT_DIR, "archive", "-o", scratch / "old.tar", "b79a8c9", "include"}).status !=
      0) {
    skip_suite("the release's headers come from git's history, which is not here");
  }
  REQUIRE(run({"tar", "-C", scratch.path(), "-xf", scratch / "old.tar"}).status == 0);
  const words module{"-shared", "-fPIC", PROJECT_DIR "/tests/released/module.cpp", "-o"};
  words old_compiler = own_compiler;
  old_compiler.back() = "-I" + scratch / "include";
  check_compiles(old_compiler + module + words{scratch / "old.so"});
  check_compiles(own_compiler + module + words{scratch / "new.so"});

  CHECK(run_in_child([&] { return use_side_by_side(scratch / "old.so", scratch / "new.so"); }).status == 0);
  CHECK(run_in_child([&] { return use_side_by_side(scratch / "new.so", scratch / "old.so"); }).status == 0);
}
