#include <cstdlib>

#include "toolchains/compiling.hpp"

using namespace support;

namespace {

const std::string project = PROJECT_DIR;

enum class runtime { static_library, shared_library };
enum class extra { none, no_exceptions, per_thread_stream };

struct combination {
  std::string compiler;
  std::string standard;
  std::string cudnn;
  runtime link;
  extra mode;
  bool compiled = false;
};

constexpr bool compiled = true;

/// One of those that scripts/matrix fetches.
class toolkit {
 public:
  explicit toolkit(const std::string& version) {
    const char* all = std::getenv("GPUGUARD_TEST_TOOLKITS");
    if (all == nullptr) skip_suite("scripts/test --matrix fetches the toolkits");
    all_ = all;
    root_ = all_ + "/cuda-" + version;
  }

  void check(const combination& with) const {
    INFO(with.compiler, ", C++", with.standard, ", cuDNN ", with.cudnn);
    const scratch_directory scratch;
    const bool is_nvcc = with.compiler == "nvcc";
    const bool is_shared = with.link == runtime::shared_library;
    words command = compiler(with.compiler, with.standard, with.cudnn) + mode_flags(with.mode, is_nvcc) +
                    words{"-O2",
                          project + "/tests/toolchains/whole_interface.cpp",
                          "-o",
                          scratch / "program",
                          "-L" + root_ + "/lib",
                          "-L" + cudnn(with.cudnn) + "/lib",
                          "-l:libcudnn.so." + with.cudnn};
    command =
        command + (is_nvcc ? words{is_shared ? "-cudart=shared" : "-cudart=static"}
                           : words{is_shared ? "-lcudart" : "-lcudart_static", "-ldl", "-lrt", "-pthread"});
    if (with.compiled) command.emplace_back("-DGPUGUARD_IMPLEMENTATION");
    check_compiles(command);

    const outcome result =
        run({"LD_LIBRARY_PATH=" + root_ + "/lib:" + cudnn(with.cudnn) + "/lib", scratch / "program"});
    INFO(result.err);
    CHECK(result.status == 0);
    CHECK(result.out == mentions("\nhost work "));
    CHECK(result.out == mentions("\"check\": \"driver\""));
    CHECK(result.out ==
          mentions(with.mode == extra::per_thread_stream ? "stream: per-thread" : "stream: legacy"));
    CHECK((run({"ldd", scratch / "program"}).out == mentions("libcudart.so")) == is_shared);
  }

  void check_neighbours(const std::string& cudnn_major) const {
    scratch_directory scratch;
    words others{"cuda.h", "nvml.h", "cudnn.h", "thrust/device_vector.h", "thrust/sort.h"};
    // The first toolkits of CUDA 12 have only NVTX's C headers.
    const bool has_cpp = std::filesystem::exists(root_ + "/include/nvtx3/nvtx3.hpp");
    others.emplace_back(has_cpp ? "nvtx3/nvtx3.hpp" : "nvtx3/nvToolsExt.h");
    const words ours{"gpuguard/gpuguard.hpp"};
    const std::string use =
        "void use() { GPUGUARD_CHECK(cuInit(0)); GPUGUARD_CHECK(nvmlInit()); "
        "GPUGUARD_CHECK(cudnnDestroy(nullptr));"
        " GPUGUARD_RANGE(\"ours\"); nvtxMarkA(\"theirs\"); }\n";
    for (const words& order : {ours + others, others + ours}) {
      INFO(order.front(), " first");
      check_compiles(
          compiler("nvcc", "17", cudnn_major) +
          words{"-c", scratch.write("both.cu", include_lines(order) + use), "-o", scratch / "both.o"});
    }
  }

  /// Our own declarations of the driver's, NVML's and CUPTI's functions, against this toolkit's.
  void check_declarations() const {
    check_compiles(compiler("g++", "17", "9") +
                   words{"-fsyntax-only", "-Wno-deprecated-declarations", "-I" + project + "/tests",
                         project + "/tests/unit/declarations_test.cpp",
                         project + "/tests/explain/cupti_declarations_test.cpp"});
  }

  /// Each release of g++ warns of more, and users build with -Werror.
  void check_newest_gcc() const {
    check_compiles(compiler(all_ + "/gcc-15/g++", "23", "9") +
                   words{"-fsyntax-only", "-DGPUGUARD_IMPLEMENTATION",
                         project + "/tests/toolchains/whole_interface.cpp"});
  }

 private:
  [[nodiscard]] std::string cudnn(const std::string& major) const {
    return all_ + "/cudnn-" + major + "/nvidia/cudnn";
  }

  [[nodiscard]] words compiler(const std::string& name, const std::string& standard,
                               const std::string& cudnn_major) const {
    const words common{"-std=c++" + standard,
                       "-I" + project + "/include",
                       "-isystem",
                       cudnn(cudnn_major) + "/include",
                       "-isystem",
                       root_ + "/include"};
    if (name == "clang++") return words{name} + common + strict_warnings;
    if (name != "nvcc") return words{name, GCC_LARGE_HEAP} + common + strict_warnings;
    // Without -Wpedantic, which objects to the line markers that nvcc writes.
    return words{root_ + "/bin/nvcc",
                 "-x",
                 "cu",
                 "-arch=sm_75",
                 "-Werror=all-warnings",
                 "-Xcompiler=-Wall,-Wextra,-Wshadow,-Wconversion,-Werror"} +
           common;
  }

  static words mode_flags(extra mode, bool is_nvcc) {
    if (mode == extra::no_exceptions) {
      return is_nvcc ? words{"-Xcompiler=-fno-exceptions,-fno-rtti"} : words{"-fno-exceptions", "-fno-rtti"};
    }
    if (mode == extra::per_thread_stream) {
      return {is_nvcc ? "--default-stream=per-thread" : "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"};
    }
    return {};
  }

  std::string all_;
  std::string root_;
};

}  // namespace

// Each compiler meets each toolkit, standard, runtime, cuDNN and extra mode at least once, and both of
// gpuguard's modes.

TEST_CASE("CUDA 12.0" * doctest::test_suite("cuda_12_0")) {
  const toolkit cuda("12.0");
  cuda.check({"g++", "17", "8", runtime::static_library, extra::none});
  cuda.check({"clang++", "20", "8", runtime::shared_library, extra::no_exceptions});
  cuda.check({"nvcc", "17", "9", runtime::shared_library, extra::per_thread_stream, compiled});
  cuda.check_neighbours("8");
  cuda.check_declarations();
}

TEST_CASE("CUDA 12.9" * doctest::test_suite("cuda_12_9")) {
  const toolkit cuda("12.9");
  cuda.check({"g++", "20", "9", runtime::shared_library, extra::per_thread_stream});
  cuda.check({"clang++", "17", "9", runtime::static_library, extra::none, compiled});
  cuda.check({"nvcc", "17", "8", runtime::static_library, extra::no_exceptions});
  cuda.check_neighbours("9");
  cuda.check_declarations();
}

TEST_CASE("CUDA 13.5" * doctest::test_suite("cuda_13_5")) {
  const toolkit cuda("13.5");
  cuda.check({"g++", "17", "9", runtime::shared_library, extra::no_exceptions, compiled});
  cuda.check({"clang++", "17", "9", runtime::static_library, extra::per_thread_stream});
  cuda.check({"nvcc", "20", "9", runtime::static_library, extra::none});
  cuda.check_newest_gcc();
  cuda.check_neighbours("9");
  cuda.check_declarations();
}

TEST_CASE("before and after libtorch" * doctest::test_suite("libtorch")) {
  const words torch{"ATen/ATen.h", "c10/cuda/CUDAStream.h"};
  if (!has_header(torch.front())) skip_suite("libtorch was not found: set libtorch_ROOT");
  scratch_directory scratch;
  const words ours{"gpuguard/gpuguard.hpp"};
  for (const words& order : {ours + torch, torch + ours}) {
    check_compiles(own_compiler + strict_warnings +
                   words{"-fsyntax-only", scratch.write("both.cpp", include_lines(order))});
  }
}
