// Probes of the host: its CPUs, its network, its variables and the loaded libraries.

#pragma once

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/benchmark_mode.hpp>
#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/sysfs.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool is_any_set(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    const std::string value = lower_case(setting(name));
    if (!value.empty() && value != "false" && value != "none" && value != "disabled") return true;
  }
  return false;
}

/// `root` stands for "/".
__attribute__((cold)) inline cpu_snapshot probe_cpu(const std::string& root = "") {
  cpu_snapshot cpu;
  cpu.allowed = word_after(read_system_file(root + "/proc/self/status"), "Cpus_allowed_list");
  for (const std::string& group : cgroup_directories("cpuset", root)) {
    if (cpu.available.empty()) cpu.available = read_system_value(group + "/cpuset.cpus.effective");
    if (cpu.available.empty()) cpu.available = read_system_value(group + "/cpuset.effective_cpus");
  }
  const std::string cpus = root + "/sys/devices/system/cpu/";
  if (cpu.available.empty()) cpu.available = read_system_value(cpus + "online");
  const std::string first = cpu.allowed.substr(0, cpu.allowed.find_first_of(",-"));
  const std::string core = read_system_value(cat(cpus, "cpu", first, "/topology/thread_siblings_list"));
  if (!core.empty()) {
    // Two CPUs are one core only if they are siblings.
    const bool is_within_core = count_cpus(cat(core, ",", cpu.allowed)) == count_cpus(core);
    cpu.threads_per_core =
        is_within_core || count_cpus(cpu.allowed) > count_cpus(core) ? count_cpus(core) : 1;
  }
  cpu.quota_cpus = cpu_quota(root);
  cpu.local_ranks = ranks_on_this_host();
  const std::optional<int> threads =
      first_number_in({"OMP_THREAD_LIMIT", "OMP_NUM_THREADS", "MKL_NUM_THREADS"});
  cpu.threads_capped = threads && *threads <= 4 * std::max(cpu.quota_cpus.value_or(*threads), 1.0);
  cpu.bound_by_openmp = is_any_set({"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"});
  return cpu;
}

/// Empty where the kernel does not know, as in most virtual machines.
inline std::string cpus_near(const std::string& pci_bus_id, const std::string& root = "") {
  const std::string node = read_pci_value(pci_bus_id, "numa_node", root);
  return read_system_value(cat(root, "/sys/devices/system/node/node", node, "/cpulist"));
}

/// The environment outranks the user's file, and that the host's.
__attribute__((cold)) inline std::vector<std::string> probe_nccl_switches(const std::string& root) {
  const std::string named = setting("NCCL_CONF_FILE");
  const std::array<std::string, 2> files{named.empty() ? setting("HOME") + "/.nccl.conf" : named,
                                         root + "/etc/nccl.conf"};
  std::array<std::string, 2> tables;
  for (std::size_t i = 0; i < files.size(); ++i)
    tables[i] = replace_all(read_system_file(files[i]), "=", " ");
  std::vector<std::string> switches;
  for (const char* name :
       {"NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_CHECK_POINTERS"}) {
    std::string value = setting(name);
    std::string place = "the environment";
    for (std::size_t i = 0; i < files.size() && value.empty(); ++i) {
      value = word_after(tables[i], name);
      place = files[i];
    }
    if (parse_integer<int>(trim(value)).value_or(0) != 0) switches.push_back(cat(name, " in ", place));
  }
  return switches;
}

/// `root` stands for "/".
__attribute__((cold)) inline interconnect_snapshot probe_interconnect(const std::string& root = "") {
  interconnect_snapshot state;
  state.ranks = job_size();
  if (struct statvfs shared{}; ::statvfs((root + "/dev/shm").c_str(), &shared) == 0 && shared.f_blocks > 0) {
    state.free_shared_memory_bytes = shared.f_bavail * shared.f_frsize;
  }
  // A container sees the host's adapters in /sys even where it may not use them.
  constexpr int most_adapters = 64;
  const bool has_directory = ::access((root + "/dev/infiniband").c_str(), F_OK) == 0;
  for (int i = 0; has_directory && i < most_adapters && !state.rdma_device; ++i) {
    state.rdma_device = ::access(cat(root, "/dev/infiniband/uverbs", i).c_str(), F_OK) == 0;
  }
  constexpr std::uint64_t may_lock_any = 1U << 14U;
  const auto capabilities =
      parse_integer<std::uint64_t>(word_after(read_system_file(root + "/proc/self/status"), "CapEff"), 16);
  if (rlimit limit{}; ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
                      (capabilities.value_or(0) & may_lock_any) == 0) {
    state.lockable_bytes = limit.rlim_cur;
  }
  state.nccl_switches = probe_nccl_switches(root);
  return state;
}

/// Variables are picked by name and not by prefix: snapshots get attached to bug reports, and NVIDIA_API_KEY
/// must stay out.
inline std::map<std::string, std::string> probe_environment() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (name.size() < text.size() && !intended_cuda_variable(name).empty()) {
      variables.emplace(name, text.substr(name.size() + 1));
    }
  }
  return variables;
}

/// The sizes of a library's code and constants: they differ between releases, and survive patchelf and strip.
inline std::string release_mark(const std::string& path) {
  const file_descriptor file = open_for_reading(path);
  const elf_file elf(file);
  const elf_section* code = elf.section_named(".text");
  const elf_section* constants = elf.section_named(".rodata");
  return code != nullptr ? cat(code->sh_size, " ", constants != nullptr ? constants->sh_size : 0) : "";
}

/// cuBLAS calls private functions of the cuBLASLt that was shipped beside it, and the soname does not say
/// which that is.
inline void compare_with_own_cublas_lt(const std::string& cublas, library_snapshot& taken) {
  const std::string own = cat(directory_of(real_path(cublas)), "/", taken.name);
  if (real_path(own) == real_path(taken.path)) return;
  const std::string own_mark = release_mark(own);
  const std::string mark = release_mark(taken.path);
  if (own_mark.empty() || mark.empty() || own_mark == mark) return;
  taken.other_release = true;
  taken.own_copy = own;
  taken.needed_by = cublas;
}

/// Tells from files' names whether a framework could use a GPU, and cannot.
class framework_detector {
 public:
  void add(const std::string& path) {
    const std::string_view stem = library_stem(path);
    for (const char* part :
         {"libtorch_cuda", "libtorch_hip", "libtorch_xpu", "xla_cuda_plugin", "libtensorflow_cc"}) {
      trains_on_gpu_ = trains_on_gpu_ || starts_with(stem, part);
    }
    trains_on_gpu_ = trains_on_gpu_ || contains(path, "/jaxlib/cuda/");
    const bool is_jax = contains(path, "/jaxlib/") && (stem == "_jax" || stem == "xla_extension");
    if (stem == "libtorch_cpu" || (found_.empty() && (is_jax || stem == "onnxruntime_pybind11_state")))
      found_ = path;
  }

  /// JAX users keep a CPU PyTorch for its data loaders, and many packages bring a CPU JAX or ONNX Runtime
  /// along.
  [[nodiscard]] std::string without_cuda(bool has_device_code) const {
    return trains_on_gpu_ || (has_device_code && library_stem(found_) != "libtorch_cpu") ? "" : found_;
  }

 private:
  bool trains_on_gpu_ = false;
  std::string found_;
};

/// The modules must have been read. The loader has bound these libraries already, so their symbols are not
/// compared.
__attribute__((cold)) inline void probe_loaded_libraries(const std::vector<loaded_module>& loaded,
                                                         snapshot& host) {
  framework_detector frameworks;
  for (const loaded_module& module : loaded) {
    frameworks.add(module.path);
    const std::string_view stem = library_stem(module.path);
    if (!is_nvidia_library(module.path) || is_part_of_driver(stem) || starts_with(stem, "libcudnn_"))
      continue;
    library_snapshot& library = host.libraries.emplace_back();
    library.name = file_name(module.path);
    library.path = absolute_path(module);
    library.loaded = true;
    if (stem != "libnccl") continue;
    int version = 0;
    auto* ask = shared_library::if_loaded(module.path.c_str()).find<int(int*)>("ncclGetVersion");
    if (ask != nullptr && ask(&version) == 0) library.version = version;
  }
  // Of two files with one name, the loader binds the first.
  const auto first_named = [&host](const std::string& name) -> library_snapshot* {
    for (library_snapshot& library : host.libraries) {
      if (library.name == name) return &library;
    }
    return nullptr;
  };
  for (const library_snapshot& cublas : host.libraries) {
    if (!starts_with(cublas.name, "libcublas.") || first_named(cublas.name) != &cublas) continue;
    library_snapshot* light = first_named(replace_all(cublas.name, "cublas", "cublasLt"));
    if (light == nullptr) continue;
    compare_with_own_cublas_lt(cublas.path, *light);
    if (contains(setting("LD_LIBRARY_PATH"), directory_of(light->path)))
      light->found_through = "LD_LIBRARY_PATH";
    if (contains(setting("LD_PRELOAD"), light->path)) light->found_through = "LD_PRELOAD";
  }
  // A program with kernels of its own may well use a framework on the CPU.
  if (host.modules && host.modules->empty()) host.framework_without_cuda = frameworks.without_cuda(false);
}

__attribute__((cold)) inline benchmark_mode_snapshot probe_benchmark_mode() {
  benchmark_mode_snapshot mode;
  const libtorch_switches libtorch{};
  const tuner_switch& tuners = shared<tuner_switch>();
  if (const auto declared = shared<declared_algorithm_choice>().get()) {
    const algorithm_choice choice = declared();
    mode.source = "application";
    mode.enabled = choice == algorithm_choice::timed;
    mode.deterministic = choice == algorithm_choice::deterministic;
  } else if (tuners.alive > 0 && (!tuners.enabled || libtorch.benchmark().value_or(true))) {
    // With libtorch beside a tuner, the one that is off speaks for both.
    mode.source = "tuner";
    mode.enabled = tuners.enabled;
    mode.deterministic = tuners.deterministic > 0;
  } else if (libtorch.loaded()) {
    mode.source = shared_library::if_loaded("libtorch_python.so") ? "PyTorch" : "libtorch";
    mode.enabled = libtorch.benchmark();
    mode.deterministic = libtorch.deterministic();
  }
  return mode;
}

GPUGUARD_DETAIL_END_INTERNAL
