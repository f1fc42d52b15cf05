#include "rules/judging.hpp"

using namespace support;
using gpuguard::requirements;

TEST_SUITE_BEGIN("software");

TEST_CASE("each cause of a failed start has its own diagnosis") {
  const auto driver = [](const std::string& members, const std::string& rest = "") {
    return verdict_of("driver", "'driver': {" + members + "}" + rest);
  };
  const std::string masked = ", 'environment': {'CUDA_VISIBLE_DEVICES': ''}";
  CHECK(driver("'init_error': 35, 'cuda_version': 0") == is("fail", "no NVIDIA driver"));
  CHECK(driver("'init_error': 35, 'cuda_version': 11040") == is("fail", "too old"));
  CHECK(driver("'init_error': 0, 'cuda_version': 12080, 'runtime_version': 13000") == is("fail", "R580"));
  CHECK(driver("'init_error': 0, 'cuda_version': 12020, 'runtime_version': 12080") == is("pass"));
  CHECK(driver("'init_error': 0, 'cuda_version': 12080",
               ", 'modules': [{'path': 'libnew.so', 'runtime_version': 13000}]") == is("fail", "libnew.so"));
  CHECK(driver("'init_error': 34, 'path': 'cuda/stubs/libcuda.so'") == is("fail", "cuda/stubs/libcuda.so"));
  CHECK(driver("'init_error': 802") == is("fail", "fabric manager"));
  CHECK(driver("'init_error': 803, 'path': 'lib/libcuda.so.1'") == is("fail", "reboot"));
  CHECK(driver("'init_error': 804") == is("fail", "forward compatibility"));
  CHECK(driver("'init_error': 805") == is("fail", "CUDA_MPS_PIPE_DIRECTORY"));
  CHECK(driver("'init_error': 808") == is("fail", "MPS server is full"));
  CHECK(driver("'init_error': 3") == is("fail", "forked"));
  CHECK(driver("'init_error': 100, 'physical_gpus': 8", masked) == is("fail", "CUDA_VISIBLE_DEVICES"));
  CHECK(driver("'init_error': 100, 'physical_gpus': 0", masked) == is("fail", "scheduler"));
  CHECK(driver("'init_error': 100, 'device_nodes_usable': false") == is("fail", "modprobe"));
  CHECK(driver("'init_error': 100, 'device_nodes_usable': false, 'kernel_module_version': '580.1'") ==
        is("fail", "/dev/nvidiactl"));
  for (const std::string code : {"3", "100"}) {
    CHECK(driver("'init_error': " + code + ", 'physical_gpus': 1, 'mig_gpus': 1") ==
          is("fail", "nvidia-smi mig"));
  }
  CHECK(driver("'init_error': 100, 'physical_gpus': 1, 'mig_gpus': 1", masked) ==
        is("fail", "leaves no usable"));
  const std::string no_device = "'init_error': 100, 'device_nodes_usable': true, ";
  CHECK(driver(no_device + "'wsl': true, 'path': 'lib/libcuda.so.535.183.01'") == is("fail", "inside WSL2"));
  CHECK(driver(no_device + "'wsl': true, 'path': 'lib/libcuda.so.1.1'") == is("fail", "scheduler"));
  CHECK(driver(no_device + "'wsl': false, 'path': 'lib/libcuda.so.535.183.01'") == is("fail", "scheduler"));
  CHECK(driver("'init_error': 999") == is("fail", "nvidia_uvm"));
  CHECK(driver("'init_error': 0, 'nvml_error': 18") == is("warn", "mismatch"));
  CHECK(driver("'init_error': 0, 'path': 'cuda/compat/libcuda.so.1'") == is("pass"));
  CHECK(driver("") == is("unknown"));

  requirements ignoring;
  ignoring.ignore_modules = {"libnew"};
  CHECK(verdict_of("driver",
                   "'driver': {'init_error': 0, 'cuda_version': 12080}, 'modules': [{'path': 'libnew.so', "
                   "'runtime_version': 13000}]",
                   ignoring) == is("pass"));
}

TEST_CASE("cuDNN's version must suit the headers and the GPU") {
  const auto cudnn = [](int compiled, int loaded, const std::string& capability = "9.0") {
    return verdict_of(
        "cudnn", "'devices': [{'compute_capability': '" + capability +
                     "'}], 'cudnn': {'loaded_by_app': true, 'compiled_version': " + std::to_string(compiled) +
                     ", 'loaded_version': " + std::to_string(loaded) + "}");
  };
  CHECK(cudnn(90501, 90500) == is("pass"));
  CHECK(cudnn(90500, 91900) == is("pass"));
  CHECK(cudnn(8907, 8600) == is("fail", "8.6.0"));
  CHECK(cudnn(8907, 90100) == is("fail", "another major"));
  CHECK(cudnn(91000, 91002, "7.0") == is("pass"));
  CHECK(cudnn(91000, 91100, "7.0") == is("fail", "9.10"));
  CHECK(cudnn(90100, 90100, "3.7") == is("fail", "cuDNN 8"));
  CHECK(cudnn(8907, 8907, "12.0") == is("warn", "cuDNN 9"));
  CHECK(cudnn(90100, 90600, "12.0") == is("warn", "JIT"));
  CHECK(cudnn(90100, 90700, "12.0") == is("pass"));
}

TEST_CASE("a front library that is older than the rest warns, and any other mixture fails") {
  const auto cudnn = [](const std::string& front, const std::string& ops) {
    return verdict_of("cudnn",
                      "'cudnn': {'loaded_by_app': true, 'loaded_version': 91002, 'front_version': " + front +
                          ", 'libraries': [{'name': 'libcudnn_ops.so.9', 'path': 'ops', 'version': " + ops +
                          "}]}");
  };
  CHECK(cudnn("91000", "91002") == is("pass"));
  CHECK(cudnn("90100", "91002") == is("warn", "mixed versions"));
  CHECK(cudnn("91900", "91002") == is("fail", "mixed versions"));
  CHECK(cudnn("90100", "90100") == is("fail", "mixed versions"));
}

TEST_CASE("cuDNN that is not loaded matters only if it is required, or a framework lacks it") {
  const std::string on_disk = "'cudnn': {'installed': true, 'loaded_by_app': false";
  CHECK(verdict_of("cudnn", on_disk + "}") == is("skipped"));
  CHECK(verdict_of("cudnn", on_disk + "}", requirements::cudnn_training()) == is("fail", "has not loaded"));
  CHECK(verdict_of("cudnn", on_disk + ", 'framework': 'libtorch'}") == is("warn", "libtorch"));
  CHECK(verdict_of("cudnn", "'cudnn': {'installed': false, 'searched': ['/opt/lib']}",
                   requirements::cudnn_training()) == is("fail", "/opt/lib"));
  requirements unused;
  unused.cudnn = gpuguard::usage::unused;
  CHECK(verdict_of("cudnn", on_disk + ", 'framework': 'libtorch'}", unused) == is("skipped"));
}

TEST_CASE("libtorch can do without a cuDNN that is loaded") {
  const auto libtorch = [](const std::string& members, const requirements& needs = {}) {
    return verdict_of("cudnn", "'cudnn': {'loaded_by_app': false}, 'libtorch': {" + members + "}", needs);
  };
  requirements unused;
  unused.cudnn = gpuguard::usage::unused;
  CHECK(libtorch("'built_with_cuda': false") == is("warn", "--no-as-needed"));
  CHECK(libtorch("'built_with_cudnn': false") == is("warn", "USE_CUDNN=1"));
  CHECK(libtorch("'built_with_cudnn': true, 'cudnn_enabled': false") == is("warn", "setUserEnabledCuDNN"));
  CHECK(libtorch("'built_with_cudnn': true, 'cudnn_enabled': true") == is("pass"));
  CHECK(libtorch("") == is("unknown"));
  CHECK(libtorch("'built_with_cudnn': false", unused) == is("skipped"));
  const gpuguard::report required =
      judged("'libtorch': {'cudnn_enabled': false}", requirements::cudnn_training());
  CHECK(std::any_of(required.findings.begin(), required.findings.end(), [](const gpuguard::finding& each) {
    return each.subject == "libtorch" && each.status == gpuguard::status::fail;
  }));
}

TEST_CASE("benchmark mode never passes by default") {
  const auto mode = [](const std::string& members, const requirements& needs = {}) {
    return verdict_of("benchmark_mode", "'benchmark_mode': {" + members + "}", needs);
  };
  requirements varying;
  varying.fixed_shapes = false;
  CHECK(mode("") == is("skipped"));
  CHECK(mode("", requirements::cudnn_training()) == is("fail", "no known source"));
  CHECK(mode("'source': 'libtorch'") == is("unknown"));
  CHECK(mode("'source': 'libtorch', 'enabled': true", requirements::cudnn_training()) == is("pass"));
  CHECK(mode("'source': 'libtorch', 'enabled': true", varying) == is("warn", "shapes vary"));
  CHECK(mode("'source': 'libtorch', 'enabled': false, 'deterministic': true") == is("pass", "deterministic"));
  CHECK(mode("'source': 'PyTorch', 'enabled': false") == is("warn", "pass fixed_shapes=False"));
  CHECK(mode("'observable': false", requirements::cudnn_training()) == is("skipped"));
}

TEST_CASE("the environment") {
  const auto environment = [](const std::string& variables) {
    return verdict_of("environment", "'environment': {" + variables + "}");
  };
  CHECK(environment("'CUDA_LAUNCH_BLOCKING': '1'") == is("warn"));
  CHECK(environment("'CUDA_FORCE_PTX_JIT': '1'") == is("warn"));
  for (const std::string slip : {"CUDA_VISIBLE_DEVICE", "cuda_visible_devices", "CUDA_VISABLE_DEVICES",
                                 "CUDA-VISIBLE-DEVICES", "CDUA_VISIBLE_DEVICES"}) {
    CHECK(environment("'" + slip + "': '0'") == is("warn", "rename it to CUDA_VISIBLE_DEVICES"));
  }
  CHECK(environment("'CUDA_LAUNCH_BLOCKING': '0', 'CUDA_HOME': '/x', 'HIP_VISIBLE_DEVICES': '0', "
                    "'MUSA_VISIBLE_DEVICES': '0', '_CUDA_VISIBLE_DEVICES': '1', 'CUDA_VISIBLE_DEVICES_0': "
                    "'0', 'CUDA_CACHE_PATH': '/x'") == is("pass"));
}

TEST_SUITE_END();
