#include <dlfcn.h>

#include <gpuguard/memory.hpp>

#include "integration/build_mode.hpp"
#include "support/timings.hpp"

using namespace support;

extern "C" void linked_entry(gpuguard::pinned_buffer<char>* buffer);
built_file header_only_disabled();
built_file header_only_without_nvtx();
built_file header_only_without_exceptions();
built_file compiled_disabled();
built_file compiled_without_nvtx();
built_file compiled_without_exceptions();
extern "C" bool declared_entry(cudaStream_t stream);
extern "C" bool disabled_declared_entry(cudaStream_t stream);

TEST_SUITE_BEGIN("modules");

TEST_CASE_FIXTURE(fresh_timings,
                  "a program, a hidden library and a header-only plugin share one registry and one pool") {
  gpuguard::pinned_buffer<char> from_library;
  gpuguard::pinned_buffer<char> from_plugin;
  void* plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
  REQUIRE(plugin != nullptr);
  {
    GPUGUARD_HOST_TIMER("in the program");
    linked_entry(&from_library);
    reinterpret_cast<decltype(&linked_entry)>(dlsym(plugin, "plugin_entry"))(&from_plugin);
  }
  dlclose(plugin);
  CHECK(scope_at({"in the program", "in a module"}).measured == 2);
  CHECK(gpuguard::pinned_pool_statistics().in_use_bytes == 2048);
}

TEST_CASE_FIXTURE(
    fresh_timings,
    "a plugin with default visibility survives dlclose, and one of another ABI keeps its own state") {
  for (const char* path : {OPEN_PLUGIN, OLD_ABI_PLUGIN}) {
    void* plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(plugin != nullptr);
    reinterpret_cast<void (*)()>(dlsym(plugin, "time_something"))();
    dlclose(plugin);
    CHECK(dlopen(path, RTLD_NOW | RTLD_NOLOAD) != nullptr);
  }
  CHECK(scope_at({"in a plugin"}).calls == 1);
}

TEST_CASE_FIXTURE(fresh_timings, "files of different build modes each keep their own behaviour") {
  built_file disabled = header_only_disabled();
  built_file without_nvtx = header_only_without_nvtx();
  built_file without_exceptions = header_only_without_exceptions();
  SUBCASE("header-only") {}
  SUBCASE("compiled") {
    disabled = compiled_disabled();
    without_nvtx = compiled_without_nvtx();
    without_exceptions = compiled_without_exceptions();
  }

  CHECK(disabled.time_and_allocate(1) == 0);
  CHECK(gpuguard::timings().scopes.empty());
  CHECK(without_nvtx.time_and_allocate(1) == 1);
  CHECK(without_exceptions.time_and_allocate(1) == 1);
  CHECK(scope_at({"macro", "direct"}).measured == 2);

  CHECK_THROWS_AS(without_nvtx.time_and_allocate(SIZE_MAX), gpuguard::error);
  const outcome exited = run_in_child([&] { return without_exceptions.time_and_allocate(SIZE_MAX) + 10; });
  CHECK(exited.status == 1);
  CHECK(exited.err == mentions("cannot pin"));

  // The file that makes the call decides, not the one that made the buffer.
  gpuguard::pinned_buffer<char> buffer(8);
  CHECK_THROWS_AS(without_nvtx.copy_too_much(buffer), gpuguard::error);
  const outcome refused = run_in_child([&] {
    without_exceptions.copy_too_much(buffer);
    return 10;
  });
  CHECK(refused.status == 1);
  CHECK(refused.err == mentions("cannot copy 8 elements at offset 1"));
}

TEST_CASE_FIXTURE(fresh_timings, "a file that has only the scopes' declarations times into the same tree") {
  CHECK_FALSE(disabled_declared_entry(work));
  CHECK(gpuguard::timings().scopes.empty());
  {
    GPUGUARD_HOST_TIMER("defined");
    CHECK(declared_entry(work));
  }
  for (const char* name : {"first", "second", "sync"})
    CHECK(scope_at({"defined", "declared", name}).measured == 1);
}

TEST_SUITE_END();
