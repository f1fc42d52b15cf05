// Why CUDA does not start, and the check `driver`.

#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/checks/readings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline std::string driver_evidence(const snapshot& host) {
  const driver_snapshot& state = host.driver;
  std::string text;
  const auto add = [&text](const std::string& fact) { append_item(text, fact, "; "); };
  if (state.found == false) {
    add(state.load_error);
  } else if (state.init_error.value_or(0) != 0) {
    add(cat("CUDA start-up gave error ", *state.init_error));
  }
  if (!state.path.empty()) add("driver library " + state.path);
  if (state.cuda_version > 0) add("it supports CUDA " + cuda_version_text(*state.cuda_version));
  if (!state.kernel_module_version.empty()) add("kernel module " + state.kernel_module_version);
  if (state.physical_gpus) {
    add(cat("NVML counts ", *state.physical_gpus, *state.physical_gpus == 1 ? " GPU" : " GPUs"));
  }
  if (state.mig_gpus > 0) add(cat("MIG is on for ", state.mig_gpus));
  return text;
}

struct diagnosis {
  std::string summary;
  std::string fix;
};

inline diagnosis diagnose_old_driver(std::optional<int> runtime_version, const std::string& program) {
  const int major = runtime_version.value_or(0) / 1000;
  if (major == 0) {
    return {"the driver is too old for this program's CUDA runtime",
            "upgrade the NVIDIA driver, or rebuild with a CUDA Toolkit that the driver supports"};
  }
  const char* branch = major == 13 ? " (R580 or newer)" : (major == 12 ? " (R525 or newer)" : "");
  return {cat("the driver is too old for CUDA ", cuda_version_text(*runtime_version), ", which ", program,
              " was built with"),
          cat("upgrade to a driver for CUDA ", major, branch,
              ", or use a build for the CUDA version that this driver supports")};
}

inline diagnosis diagnose_empty_mig(const driver_snapshot& state) {
  return {cat("MIG is switched on for ", counted(static_cast<unsigned>(state.mig_gpus), "GPU"),
              ", and this process has no instance to use"),
          "create one with `sudo nvidia-smi mig -cgi PROFILE -C`, and name it in CUDA_VISIBLE_DEVICES as "
          "`nvidia-smi -L` shows it; or switch MIG off with `sudo nvidia-smi -mig 0`"};
}

/// Under WSL2 only the driver library that Windows lends it can work. That is libcuda.so.1 or libcuda.so.1.1,
/// whereas a Linux driver's has its release in its name.
inline bool has_linux_driver_under_wsl(const snapshot& host) {
  const driver_snapshot& state = host.driver;
  // A snapshot that does not say shows it by a usable device without a kernel module.
  const bool seems_so = state.device_nodes_usable == true && state.kernel_module_version.empty() &&
                        !variable(host, "CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> parts = split(file_name(state.path), ".");
  return state.wsl.value_or(seems_so) && parts.size() > 2 && parse_integer<int>(parts[2]) > 1;
}

__attribute__((cold)) inline diagnosis diagnose_no_device(const snapshot& host) {
  const driver_snapshot& state = host.driver;
  if (has_linux_driver_under_wsl(host)) {
    return {"a Linux driver is installed inside WSL2, and hides the one that Windows provides",
            cat("remove the package that holds ", state.path,
                " (on Ubuntu: sudo apt-get purge 'libnvidia-compute-*' 'nvidia-driver-*'), so that "
                "/usr/lib/wsl/lib/libcuda.so.1 is loaded; in WSL2, install cuda-toolkit and never cuda or "
                "cuda-drivers")};
  }
  const auto mask = variable(host, "CUDA_VISIBLE_DEVICES");
  // NVML gives this error where the device files are there, and a cgroup forbids them.
  if (state.nvml_error == nvml::unknown_error && state.device_nodes_usable == false &&
      !state.kernel_module_version.empty()) {
    return {
        "this container has lost its GPUs, as happens when the host runs `systemctl daemon-reload`",
        "restart the container. To prevent it, pass the GPUs through CDI (`--device nvidia.com/gpu=all`), or "
        "name each /dev/nvidia* file with `--device`"};
  }
  if (state.mig_gpus > 0 &&
      (!mask || (state.mig_gpus == state.physical_gpus && !mask->empty() && !starts_with(*mask, "-"))))
    return diagnose_empty_mig(state);
  // A mask cannot be the cause where there is no GPU for it to hide.
  if (mask && state.physical_gpus != 0 && state.device_nodes_usable != false) {
    return {cat("CUDA_VISIBLE_DEVICES=\"", *mask, "\" leaves no usable GPU"),
            "unset CUDA_VISIBLE_DEVICES, or list each GPU once as `nvidia-smi -L` shows it; inside a "
            "container or a Slurm job, numbering starts at 0"};
  }
  if (state.device_nodes_usable == false && state.kernel_module_version.empty()) {
    return {"the NVIDIA kernel module is not loaded",
            "run `sudo modprobe nvidia`; after a kernel upgrade rebuild it with `sudo dkms autoinstall`, and "
            "check that Secure Boot accepts it"};
  }
  if (state.device_nodes_usable == false) {
    return {"this process may not open /dev/nvidiactl",
            "start the container with `--gpus all`, or give this user access to /dev/nvidia*"};
  }
  return {"the driver offers this process no GPU",
          "ask the scheduler or container runtime for one (`--gres=gpu:1`, `--gpus all`); with MIG on, "
          "create an instance; check `nvidia-smi -L`"};
}

inline diagnosis diagnose_mismatch(const driver_snapshot& state) {
  if (state.init_error == cu::compat_not_supported) {
    return {"a CUDA compat library was loaded, and this GPU does not support forward compatibility",
            "take the cuda/compat directory out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, and upgrade the "
            "host's driver if it is too old"};
  }
  if (contains(state.path, "compat")) {
    return {"a CUDA compat library hides the driver library that the host installed",
            cat("take ", directory_of(state.path),
                " out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, or remove the cuda-compat package")};
  }
  return {"the driver library does not match the running kernel module",
          "reboot to finish the driver upgrade; in a container, remove any libcuda.so that the image brings"};
}

__attribute__((cold)) inline diagnosis diagnose_start_failure(const snapshot& host, int code) {
  const driver_snapshot& state = host.driver;
  constexpr const char* fork_first =
      "fork before any CUDA call (set requirements::start_cuda = false for the parent's preflight), or "
      "start workers with exec or 'spawn'";
  if (state.forked) return {"this process was forked after CUDA had started", fork_first};
  if (code == cu::not_initialized && state.mig_gpus > 0) return diagnose_empty_mig(state);
  if (code == cu::not_initialized) {
    return {
        "CUDA refuses to start: either this process was forked after CUDA had started, or the driver's HMM "
        "feature fails on this kernel",
        cat("if every CUDA program fails, put `options nvidia_uvm uvm_disable_hmm=1` in "
            "/etc/modprobe.d/uvm.conf "
            "and reload nvidia_uvm; otherwise ",
            fork_first)};
  }
  if (state.found == false || (code == cu::driver_too_old && state.cuda_version == 0)) {
    return {"no NVIDIA driver is installed, or this process cannot see it",
            "install the NVIDIA driver; start a container with `--gpus all`; on a cluster, run on a GPU "
            "node; under WSL2, install the Windows driver"};
  }
  switch (code) {
    case cu::stub_library:
      return {
          "the toolkit's stub libcuda was loaded in place of the driver's",
          "take the stubs directory out of LD_LIBRARY_PATH and the program's RPATH: it is for linking only"};
    case cu::driver_too_old:
      return diagnose_old_driver(state.runtime_version, "this program");
    case cu::no_device:
    case cu::invalid_device:
      return diagnose_no_device(host);
    case cu::system_not_ready:
      return {"the NVSwitch fabric manager is not running, or not ready",
              "install the nvidia-fabricmanager that matches the driver exactly, then `sudo systemctl start "
              "nvidia-fabricmanager`"};
    case cu::system_driver_mismatch:
    case cu::compat_not_supported:
      return diagnose_mismatch(state);
    case cu::mps_connection_failed:
    case cu::mps_rpc_failure:
    case cu::mps_server_not_ready:
      return {
          "the MPS daemon or its server does not answer",
          "restart `nvidia-cuda-mps-control -d`, and check that CUDA_MPS_PIPE_DIRECTORY names its directory"};
    case cu::mps_max_clients:
    case cu::mps_max_connections:
      return {"the MPS server is full",
              "run fewer processes on this GPU, or lower CUDA_DEVICE_MAX_CONNECTIONS"};
    case cu::devices_unavailable:
      return {"every GPU is busy or closed to new processes",
              "check the compute mode and the running processes with `nvidia-smi`"};
    case cu::out_of_memory:
      return {"CUDA could not reserve address space",
              "lift `ulimit -v`; under AddressSanitizer set ASAN_OPTIONS=protect_shadow_gap=0"};
    case cu::operating_system:
      return {
          "the operating system refused a call that CUDA needs",
          "check the sandbox's seccomp or AppArmor rules, and that /proc, /sys and /dev/nvidia* are visible"};
    default:
      return {cat("CUDA cannot start (error ", code, ")"),
              "look for 'NVRM: Xid' in `dmesg`; check that /dev/nvidia-uvm exists (`sudo modprobe "
              "nvidia_uvm`); after a suspend, reload that module or reboot"};
  }
}

/// `cuInit` succeeds on a driver that is too old for a runtime, so that is judged from the versions.
/// Within one major version a newer runtime works.
inline bool is_too_old_for(const driver_snapshot& state, std::optional<int> runtime) {
  return runtime && state.cuda_version > 0 && *runtime / 1000 > *state.cuda_version / 1000;
}

inline std::optional<diagnosis> diagnose_modules(const snapshot& host, const requirements& needs) {
  if (!host.modules) return std::nullopt;
  for (const module_snapshot& module : *host.modules) {
    if (!is_too_old_for(host.driver, module.runtime_version) || is_ignored(module.path, needs) ||
        is_one_of_several_builds(module, *host.modules)) {
      continue;
    }
    return diagnose_old_driver(module.runtime_version, module.path);
  }
  return std::nullopt;
}

inline diagnosis diagnose_stuck_call(const driver_snapshot& state) {
  return {
      cat("the driver does not answer: ", state.stuck_call, " has not returned",
          state.stuck_for ? " after " + duration_text(*state.stuck_for) : ""),
      "move the job to another host; look for Xid messages in `dmesg`, then reset the GPUs or restart the "
      "host. "
      "If this host is only slow to start, run nvidia-persistenced, or allow more with GPUGUARD_TIMEOUT=3m"};
}

inline diagnosis diagnose_spoilt_context(int code) {
  return {cat("an earlier fault (CUDA error ", code, ") has stopped the GPU for this process"),
          cu::is_hardware_fault(code) ? "move the job to another host, and look for Xid messages in `dmesg`"
                                      : "restart the process; to find the kernel at fault, run it under "
                                        "compute-sanitizer or with CUDA_LAUNCH_BLOCKING=1"};
}

/// Why CUDA cannot start or go on, if it cannot.
__attribute__((cold)) inline std::optional<diagnosis> diagnose_driver(const snapshot& host) {
  const driver_snapshot& state = host.driver;
  if (!state.stuck_call.empty()) return diagnose_stuck_call(state);
  if (state.context_error) return diagnose_spoilt_context(*state.context_error);
  if (state.init_error.value_or(0) != 0) return diagnose_start_failure(host, *state.init_error);
  if (is_too_old_for(state, state.runtime_version)) {
    return diagnose_old_driver(state.runtime_version, "this program");
  }
  if (state.visible_gpus == 0 || (!state.cuda_started && state.nvml_error == nvml::driver_not_loaded)) {
    return diagnose_no_device(host);
  }
  return std::nullopt;
}

/// Applies `rule` to each GPU. A GPU that the application may never get cannot fail the run by itself.
__attribute__((cold)) inline std::vector<finding> for_each_gpu(
    const snapshot& host, stdx::function_ref<std::vector<finding>(const device_snapshot&)> rule) {
  if (host.devices.empty()) {
    const bool explained = diagnose_driver(host).has_value();
    return {explained ? verdict(status::skipped, "there is no working GPU to judge")
                      : verdict(status::unknown, "no GPU could be examined")};
  }
  std::vector<finding> findings;
  bool some_candidate_works = false;
  for (device_snapshot gpu : host.devices) {
    if (!gpu.nvml_error) gpu.nvml_error = host.driver.nvml_error;
    bool fails = false;
    for (finding& result : rule(gpu)) {
      if (result.subject.empty()) result.subject = device_label(gpu);
      fails = fails || result.status == status::fail;
      findings.push_back(std::move(result));
    }
    some_candidate_works = some_candidate_works || (gpu.candidate && !fails);
  }
  for (finding& result : findings) {
    if (!some_candidate_works || result.status != status::fail) continue;
    result.status = status::warn;
    append_item(
        result.evidence,
        "CUDA may give the application another GPU; set CUDA_DEVICE_ORDER=PCI_BUS_ID to make that certain",
        "; ");
  }
  return findings;
}

/// False where the snapshot's GPU is only the default among several: a rank may have yet to pick its own.
inline bool are_gpus_settled(const snapshot& host, const requirements& needs) {
  return !needs.devices.empty() ||
         static_cast<int>(host.devices.size()) >= host.driver.visible_gpus.value_or(0) ||
         (!host.devices.empty() && host.devices.front().in_use);
}

inline std::vector<finding> one_for_each_gpu(const snapshot& host, finding (*rule)(const device_snapshot&)) {
  return for_each_gpu(host, [rule](const device_snapshot& gpu) { return std::vector{rule(gpu)}; });
}

/// A rule about one GPU, as a whole check.
template <finding (*Rule)(const device_snapshot&)>
std::vector<finding> on_each_gpu(const snapshot& host, const requirements&) {
  return one_for_each_gpu(host, Rule);
}

/// Fails when CUDA cannot start, and names the cause.
[[nodiscard]] inline finding judge_driver(const snapshot& host, const requirements& needs) {
  const driver_snapshot& state = host.driver;
  const std::string evidence = driver_evidence(host);
  std::optional<diagnosis> cause = diagnose_driver(host);
  if (!cause) cause = diagnose_modules(host, needs);
  if (cause) return verdict(status::fail, cause->summary, evidence, cause->fix);
  if (state.nvml_error == nvml::version_mismatch) {
    return verdict(
        status::warn,
        "NVML's library does not match the kernel module (version mismatch): nvidia-smi and NCCL will fail",
        evidence, "reboot to finish the driver upgrade");
  }
  if (state.init_error) return verdict(status::pass, "CUDA starts", evidence);
  if (!state.cuda_started && state.nvml_error == nvml::success) {
    return verdict(status::pass, "the driver answers; CUDA was left unstarted, as asked", evidence);
  }
  return verdict(status::unknown, "whether CUDA starts is not known", evidence);
}

__attribute__((cold)) inline std::vector<finding> judge_driver_and_gpus(const snapshot& host,
                                                                        const requirements& needs) {
  std::vector<finding> findings{judge_driver(host, needs)};
  // Where NVML itself could not start for a lost GPU, nothing says which one it is.
  const bool is_one_lost = host.driver.nvml_error == nvml::gpu_is_lost;
  if (!host.devices.empty() && !is_one_lost) {
    const auto judge_gpu = [](const device_snapshot& gpu) {
      std::optional<finding> fault = diagnose_dead_gpu(gpu);
      if (!fault) fault = diagnose_recovery(gpu);
      return fault ? std::vector{*fault} : std::vector<finding>();
    };
    for (finding& fault : for_each_gpu(host, judge_gpu)) findings.push_back(std::move(fault));
  }
  if (host.driver.lost_gpus > 0 || is_one_lost) {
    findings.push_back(verdict(
        needs.all_devices || host.devices.empty() ? status::fail : status::warn,
        "this host has lost " + counted(static_cast<unsigned>(std::max(host.driver.lost_gpus, 1)), "GPU"),
        driver_evidence(host), revive_lost_gpu));
  }

  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
