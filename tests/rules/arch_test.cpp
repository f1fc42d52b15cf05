#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/code_fit.hpp>

#include "rules/judging.hpp"

using namespace support;

namespace {

std::string host_with(const std::string& capability, const std::string& modules, int driver = 13000) {
  return "'driver': {'init_error': 0, 'cuda_version': " + std::to_string(driver) +
         "}, 'devices': [{'compute_capability': '" + capability + "'}], 'modules': [" + modules + "]";
}

std::string library(const std::string& containers, const std::string& path = "lib/libnet.so") {
  return "{'path': '" + path + "', 'containers': [" + containers + "]}";
}
std::string program(const std::string& containers) {
  return "{'path': 'train', 'executable': true, 'containers': [" + containers + "]}";
}

std::string arch(const std::string& capability, const std::string& modules, int driver = 13000) {
  return verdict_of("arch", host_with(capability, modules, driver));
}

}  // namespace

TEST_SUITE_BEGIN("arch");

TEST_CASE("which code runs where") {
  const auto runs = [](const char* target, const char* gpu) {
    return runs_on(gpuguard::detail::parse_target(target).value(),
                   gpuguard::parse_compute_capability(gpu).value());
  };
  const std::pair<const char*, const char*> accepted[] = {
      {"sm_50", "52"},         {"sm_70", "75"},      {"sm_80", "89"},       {"sm_87", "87"},
      {"sm_90a", "90"},        {"sm_100", "103"},    {"sm_100f", "103"},    {"sm_120f", "121"},
      {"compute_100f", "103"}, {"compute_80", "87"}, {"compute_52", "120"}, {"compute_101a", "110"}};
  const std::pair<const char*, const char*> refused[] = {
      {"sm_86", "80"},         {"sm_80", "90"},     {"sm_50", "53"},    {"sm_61", "62"},
      {"sm_72", "75"},         {"sm_87", "89"},     {"sm_80", "88"},    {"sm_100", "110"},
      {"sm_101", "103"},       {"sm_100a", "103"},  {"sm_103f", "100"}, {"compute_90a", "100"},
      {"compute_100f", "120"}, {"compute_90", "89"}};
  for (const auto& pair : accepted) {
    CHECK_MESSAGE(runs(pair.first, pair.second), std::string(pair.first), " on ", std::string(pair.second));
  }
  for (const auto& pair : refused) {
    CHECK_MESSAGE(!runs(pair.first, pair.second), std::string(pair.first), " on ", std::string(pair.second));
  }
}

TEST_CASE("a failure names the file, what it holds, what is needed and both flags") {
  const std::string verdict = arch("9.0", program("{'targets': ['sm_80']}"));
  for (const char* words :
       {"train", "holds sm_80", "-gencode arch=compute_90,code=sm_90", "-DCMAKE_CUDA_ARCHITECTURES=90"}) {
    CHECK(verdict == is("fail", words));
  }
  CHECK(arch("7.0", program("{'targets': ['sm_80']}")) == is("fail", "CUDA 13 dropped"));
}

TEST_CASE("a library for newer GPUs alone is excused only by a package that was built for this one") {
  const std::string attention = library("{'targets': ['sm_80', 'sm_90']}", "site-packages/net/_flash.so");
  const auto beside = [&](const char* path, const char* target) {
    return attention + ", " + library(std::string("{'targets': ['") + target + "']}", path);
  };
  CHECK(arch("7.5", beside("site-packages/net/ops/_C.so", "sm_75")) == is("pass"));
  CHECK(arch("7.5", beside("site-packages/other/_C.so", "sm_75")) == is("fail", "pip index versions net"));
  CHECK(arch("12.0", beside("site-packages/net/_C.so", "sm_120")) == is("fail", "pip install --upgrade net"));
  CHECK(arch("12.0", attention) != mentions("nvcc"));
  CHECK(arch("7.5", library("{'targets': ['sm_75']}, {'targets': ['sm_80']}", "site-packages/net/_C.so")) ==
        is("pass"));
  CHECK(arch("7.5", library("{'targets': ['sm_80']}") + ", " +
                        library("{'targets': ['sm_75']}", "lib/libb.so")) == is("fail", "nvcc"));
}

TEST_CASE("a framework's own library is excused by no older code, beside it or within it") {
  const std::string own = "{'targets': ['sm_70', 'sm_80'], 'count': 187}";
  const std::string older = "{'targets': ['sm_60', 'sm_70'], 'count': 46}";
  const std::string both = own + ", " + older;
  for (const std::string name : {"torch/lib/libtorch_cuda.so", "torch/lib/libtorch_cuda_cu.so"}) {
    const std::string path = "site-packages/" + name;
    CHECK(arch("6.1", library(own, path) + ", " + library(older, "site-packages/torch/lib/libother.so")) ==
          is("fail", name));
    CHECK(arch("6.1", library(both, path)) == is("fail", name));
    CHECK(arch("7.0", library(own + ", {'targets': ['sm_80'], 'count': 16}", path)) == is("pass"));
  }
}

TEST_CASE("a statically linked cuDNN's kernels for other GPUs are no gap, and a forgotten flag is") {
  const std::string own =
      "{'targets': ['sm_60', 'sm_70'], 'count': 200}, {'targets': ['sm_35'], 'count': 30}";
  CHECK(arch("7.0", program(own)) == is("fail", "part of it"));
  CHECK(arch("7.0", program(own + ", {'targets': ['sm_61']}, {'targets': ['sm_75']}")) == is("pass"));
}

TEST_CASE("of a package's builds for several CUDA versions, the one for PyTorch's counts") {
  const auto build = [](const char* path, const char* target, int runtime) {
    return gpuguard::detail::cat("{'path': '", path, "', 'runtime_version': ", runtime,
                                 ", 'containers': [{'targets': ['", target, "']}]}");
  };
  const std::string builds =
      build("b/libb_cuda118.so", "sm_90", 11000) + ", " + build("b/libb_cuda128.so", "sm_120", 12000);
  CHECK(arch("12.0", builds) == is("pass"));
  CHECK(arch("12.0", build("libtorch_cuda.so", "sm_90", 12000)) ==
        is("fail", "nvidia-nvshmem-cu12 && pip install --upgrade torch"));
  CHECK(arch("12.0", builds + ", " + build("libtorch_cuda.so", "sm_120", 11000)) ==
        is("warn", "libb_cuda118"));
}

TEST_CASE("partial cover warns in a library and fails in the program") {
  const std::string mixed = "{'targets': ['sm_80', 'sm_90']}, {'targets': ['sm_80']}";
  CHECK(arch("9.0", library(mixed)) == is("warn", "part of it"));
  CHECK(arch("9.0", program(mixed)) == is("fail", "part of it"));
  CHECK(arch("9.0", program("{'targets': ['sm_90']}, {'targets': ['sm_80'], 'maybe_empty': true}")) ==
        is("warn", "may hold no kernel"));
}

TEST_CASE("specialised containers are fine only beside general code that fits") {
  const std::string hopper_only =
      "{'targets': ['sm_90a', 'compute_90', 'compute_90a'], 'ptx_bytes': 900000000}";
  CHECK(arch("10.0", program("{'targets': ['sm_100']}, " + hopper_only)) == is("pass"));
  CHECK(arch("10.0", program(hopper_only)) == is("fail", "JIT"));
  CHECK(arch("8.0", library("{'targets': ['sm_90']}, " + hopper_only)) == is("fail", "no code"));
}

TEST_CASE("a JIT is long from 8 MiB of PTX in one file") {
  const auto ptx = [](int bytes) {
    return "{'targets': ['compute_80'], 'ptx_bytes': " + std::to_string(bytes) + "}";
  };
  CHECK(arch("9.0", library(ptx((8 << 20) - 1))) == is("warn", "short JIT"));
  CHECK(arch("9.0", library(ptx(4 << 20) + ", " + ptx(4 << 20))) == is("fail", "long JIT"));
}

TEST_CASE("the driver must be able to read the code") {
  const auto ptx = [](const std::string& isa) {
    return program("{'targets': ['compute_80'], 'ptx_isa': '" + isa + "'}");
  };
  CHECK(arch("9.0", ptx("8.5"), 12050) == is("warn"));
  CHECK(arch("9.0", ptx("8.7"), 12060) == is("fail", "CUDA 12.8"));
  CHECK(arch("9.0", ptx("9.2"), 13010) == is("fail", "too new"));
  CHECK(arch("9.0", program("{'targets': ['sm_90', 'compute_90'], 'ptx_isa': '8.8'}"), 12020) == is("pass"));
  CHECK(arch("9.0", program("{'targets': ['sm_90'], 'zstd': true}"), 12020) == is("fail", "R550"));
}

TEST_CASE("CUDA's JIT switches are obeyed") {
  CHECK(verdict_of("arch", host_with("9.0", program("{'targets': ['sm_90']}")) +
                               ", 'environment': {'CUDA_FORCE_PTX_JIT': '1'}") ==
        is("fail", "unset CUDA_FORCE_PTX_JIT"));
  CHECK(verdict_of("arch", host_with("9.0", program("{'targets': ['compute_80']}")) +
                               ", 'environment': {'CUDA_DISABLE_PTX_JIT': '1'}") ==
        is("fail", "switched off"));
}

TEST_CASE("doubt is not a failure") {
  CHECK(arch("11.0", program("{'targets': ['sm_101']}")) == is("warn", "Jetson"));
  CHECK(arch("8.7", program("{'targets': ['sm_80', 'compute_80'], 'ptx_bytes': 2097152}"), 0) ==
        is("warn", "JIT-compile 2.00 MiB"));
  CHECK(arch("9.0", program("{'targets': ['sm_80', 'unknown_90']}")) == is("unknown"));
  CHECK(arch("9.0", "{'path': 'libgone.so', 'error': 'it was deleted'}") == is("unknown", "libgone.so"));
}

TEST_CASE("NVIDIA's libraries, ignored files and PyTorch's extras are left out") {
  const std::string turing = "{'targets': ['sm_75']}";
  for (const char* name :
       {"libcufft.so.12", "x/libcublasLt-1a2b3c4d.so.13", "libcudnn_cnn_infer.so.8", "libnccl_static.a"}) {
    CHECK(arch("9.0", library(turing, name)) == is("skipped"));
  }
  for (const char* name : {"libcuda_ops.so", "libcuda-kernels.so", "libcufft_wrapper.so", "libnccl"}) {
    CHECK(arch("9.0", library(turing, name)) == is("fail"));
  }
  for (const char* pattern : {"libnet", "libn*.so", "lib/*"}) {
    gpuguard::requirements needs;
    needs.ignore_modules = {pattern};
    CHECK(verdict_of("arch", host_with("9.0", library(turing)), needs) == is("skipped"));
  }
  CHECK(arch("7.5", library(turing, "libtorch_cuda.so") + ", " +
                        library("{'targets': ['sm_80']}", "libtorch_cuda_linalg.so")) == is("pass"));
  CHECK(arch("9.0", library(turing, "torch-port/libnet.so")) == is("fail", "-gencode"));
  CHECK(arch("9.0", library(turing, "libx_cuda118.so") + ", " + library(turing, "libx_cuda128.so")) ==
        is("warn", "several builds"));
  CHECK(arch("9.0", library(turing, "libtorch_cuda.so")) == is("fail", "TORCH_CUDA_ARCH_LIST=9.0"));
}

TEST_CASE("each kind of GPU is judged, and equal findings are given once") {
  const gpuguard::report result = judged(
      "'devices': [{'compute_capability': '8.0'}, {'compute_capability': '9.0'}, {'compute_capability': "
      "'9.0'}], 'modules': [" +
      program("{'targets': ['sm_80']}") + "]");
  CHECK(result.findings.at(0).status == gpuguard::status::fail);
  CHECK(result.findings.at(1).status != gpuguard::status::fail);
}

TEST_SUITE_END();
