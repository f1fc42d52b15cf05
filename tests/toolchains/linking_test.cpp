// What the linker makes of files that were compiled in different ways.

#include <sstream>

#include "toolchains/compiling.hpp"

using namespace support;

namespace {

const words in_compiled_mode = own_compiler + words{"-DGPUGUARD_COMPILED"};

std::string link_error(const std::string& header, const std::string& statement, const words& flags = {}) {
  scratch_directory scratch;
  const std::string source = include_lines({header}) + "int main() { " + statement + "; }\n";
  const outcome result =
      run(in_compiled_mode +
          words{"-O2", "-Wl,--gc-sections", scratch.write("main.cpp", source), "-o", scratch / "program"} +
          flags);
  CHECK(result.status != 0);
  return result.err;
}

}  // namespace

TEST_SUITE_BEGIN("linking");

TEST_CASE("without the implementation, the linker's error says what to do") {
  const std::string fix = "define_GPUGUARD_IMPLEMENTATION_in_one_file";
  CHECK(link_error("gpuguard/gpuguard.hpp", "gpuguard::print_timings()") == mentions(fix));
  CHECK(link_error("gpuguard/memory.hpp", "gpuguard::pinned_buffer<int> batch(1)") == mentions(fix));
  CHECK(link_error("gpuguard/scopes.hpp", "GPUGUARD_HOST_TIMER(\"load\")") == mentions(fix));
}

TEST_CASE("a shared library without the implementation fails when it is linked, not when it is loaded") {
  const words shared{"-shared", "-fPIC"};
  CHECK(link_error("gpuguard/timing.hpp", "gpuguard::print_timings()", shared) ==
        mentions("define_GPUGUARD_IMPLEMENTATION_in_one_file"));
  CHECK(link_error("gpuguard/scopes.hpp", "GPUGUARD_HOST_TIMER(\"load\")",
                   shared + words{"-UGPUGUARD_COMPILED"}) ==
        mentions("put_GPUGUARD_DEFINE_SCOPES_in_one_file"));
}

// Each module may have a CUDA runtime to itself, and only that one knows its kernels.
TEST_CASE("no other module can stand in for assert_kernel") {
  scratch_directory scratch;
  const std::string source = include_lines({"gpuguard/preflight.hpp"}) +
                             "void check(void (*kernel)(float*)) { gpuguard::assert_kernel(kernel); }";
  const outcome result =
      run(in_compiled_mode + words{"-fPIC", "-S", "-o", "-", scratch.write("check.cpp", source)});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  std::istringstream assembly(result.out);
  bool hidden = false;
  for (std::string line; std::getline(assembly, line);) {
    hidden = hidden || (line == mentions(".hidden") && line == mentions("assert_kernel"));
  }
  CHECK(hidden);
}

TEST_CASE("a file of another standard library ABI does not link to the implementation") {
  scratch_directory scratch;
  const std::string definitions =
      scratch.write("definitions.cpp", include_lines({"gpuguard/detail/checks/impl.hpp"}));
  check_compiles(in_compiled_mode + words{"-c", definitions, "-o", scratch / "definitions.o"});
  CHECK(link_error("gpuguard/preflight.hpp", "return !gpuguard::parse_compute_capability(\"9.0\")",
                   {"-D_GLIBCXX_USE_CXX11_ABI=0", scratch / "definitions.o"}) == mentions("glibcxx_old_abi"));
}

TEST_CASE("a file with exceptions does not link to an implementation that cannot throw") {
  scratch_directory scratch;
  const std::string definitions =
      scratch.write("definitions.cpp", include_lines({"gpuguard/detail/base/impl.hpp"}));
  check_compiles(in_compiled_mode +
                 words{"-fno-exceptions", "-c", definitions, "-o", scratch / "definitions.o"});
  const std::string error =
      link_error("gpuguard/core.hpp", "save_text(\"\", \"\", gpuguard::detail::call_site())",
                 {scratch / "definitions.o"});
  CHECK(error == mentions("compile_that_file_with_exceptions"));
  CHECK(error != mentions("::save_text"));
}

// The linker would otherwise hand a file with exceptions the copy that exits, or the other way round.
TEST_CASE("every function that differs under -fno-exceptions has a name that differs") {
  scratch_directory scratch;
  const std::string source =
      include_lines({"gpuguard/cudnn.hpp", "gpuguard/explain.hpp", "gpuguard/files.hpp"}) + R"(
      template class gpuguard::pinned_allocator<int>;
      template class gpuguard::pinned_buffer<int>;
      template class gpuguard::prefetch_ring<int>;
      void use(gpuguard::pinned_buffer<int>& buffer, int* device) {
        buffer.copy_to_device_async(device);
        buffer.copy_from_device_async(device);
        gpuguard::assert_kernel(use);
        GPUGUARD_CHECK(cudaFree(device));
      })";
  const std::string file = scratch.write("all.cpp", source);
  for (const bool is_compiled : {true, false}) {
    INFO(is_compiled);
    // nvcc's device pass has the names of header-only mode, without the definitions that take so long.
    const words mode =
        is_compiled ? in_compiled_mode : own_compiler + words{"-D__NVCC__", "-D__CUDA_ARCH__=900"};
    const outcome result =
        run(mode + words{"-fno-exceptions", "-fkeep-inline-functions", "-S", "-o", "-", file});
    REQUIRE_MESSAGE(result.status == 0, result.err);
    std::istringstream assembly(result.out);
    std::string function;
    int uses = 0;
    for (std::string line; std::getline(assembly, line);) {
      if (line.rfind("_Z", 0) == 0) function = line;
      const bool is_instruction = line.size() > 1 && line[0] == '\t' && line[1] != '.';
      // In header-only mode every declared function has the tag, but only one that takes a call site can
      // fail.
      const bool can_fail = is_compiled || line == mentions("call_site") || line == mentions("calling_file");
      const bool differs =
          (line == mentions("no_exceptions") && can_fail) || line == mentions("print_and_exit");
      if (!is_instruction || !differs || function.find("8gpuguard") > 5) continue;
      ++uses;
      CHECK_MESSAGE(function == mentions("no_exceptions"), "it needs GPUGUARD_DETAIL_THROWS, as it has ",
                    line);
    }
    CHECK(uses > 30);
  }
}

TEST_SUITE_END();
