#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/detail/binaries/module_scan.hpp>
#include <gpuguard/detail/elf/loader_api.hpp>
#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/detail/system/files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct loaded_module {
  std::string path;
  bool executable = false;
  std::uintptr_t first_address = 0;
  /// Its program headers and notes (the build id among them) as they are in memory.
  std::string fingerprint;
};

/// The program and every shared library in this process.
inline std::vector<loaded_module> list_loaded_modules() {
  std::vector<loaded_module> modules;
  visit_mapped_modules([&modules](const mapped_module& mapped) {
    loaded_module module{mapped.dlpi_name, modules.empty(), 0, {}};
    module.fingerprint.assign(reinterpret_cast<const char*>(mapped.dlpi_phdr),
                              mapped.dlpi_phnum * sizeof(elf_segment));
    for (int i = 0; i < mapped.dlpi_phnum; ++i) {
      const elf_segment& segment = mapped.dlpi_phdr[i];
      const std::uintptr_t address = mapped.dlpi_addr + segment.p_vaddr;
      if (segment.p_type == segment_type::load && module.first_address == 0) module.first_address = address;
      if (segment.p_type != segment_type::note) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader reports addresses as integers
      module.fingerprint.append(reinterpret_cast<const char*>(address), segment.p_filesz);
    }
    // The kernel's vDSO has no file.
    if (module.first_address != auxiliary_value(vdso_address_key)) modules.push_back(std::move(module));
    return true;
  });
  return modules;
}

/// The kernel's name for the file mapped at `address`. Unlike the loader's, it survives chdir.
__attribute__((cold)) inline std::string mapped_path(std::uintptr_t address) {
  for (const std::string& line : split(read_system_file("/proc/self/maps"), "\n")) {
    const std::vector<std::string> range = split(line.substr(0, line.find(' ')), "-");
    if (range.size() != 2 || !contains(line, "/")) continue;
    const bool inside = parse_integer<std::uintptr_t>(range[0], 16) <= address &&
                        address < parse_integer<std::uintptr_t>(range[1], 16);
    if (inside) return line.substr(line.find('/'));
  }
  return "";
}

inline std::string absolute_path(const loaded_module& module) {
  if (starts_with(module.path, "/")) return module.path;
  const std::string mapped = mapped_path(module.first_address);
  return mapped.empty() ? module.path : mapped;
}

/// Scans `path`, provided that it is still the file that was loaded. Returns whether it is.
__attribute__((cold)) inline bool scan_if_unchanged(const std::string& path, const loaded_module& module,
                                                    module_snapshot& scanned) {
  const file_descriptor file = open_for_reading(path);
  const auto bytes = byte_range::of(file);
  if (!bytes) return false;
  const elf_file elf(*bytes);
  std::string fingerprint =
      bytes->read_up_to(elf.header().e_phoff, elf.segments().size() * sizeof(elf_segment));
  for (const elf_segment& segment : elf.segments()) {
    // The address decides, as it does in memory: patchelf can leave a note's file offset behind.
    if (segment.p_type == segment_type::note) {
      fingerprint +=
          bytes->read_up_to(elf.offset_of(segment.p_vaddr).value_or(segment.p_offset), segment.p_filesz);
    }
  }
  if (fingerprint != module.fingerprint) return false;
  scanned = module_scanner().scan(elf).module;
  return true;
}

/// The device code of this process. Asks nothing of the driver, so it cannot set off a JIT.
__attribute__((cold)) inline std::vector<module_snapshot> probe_loaded_modules(
    const std::vector<loaded_module>& loaded) {
  std::vector<module_snapshot> modules;
  for (const loaded_module& module : loaded) {
    if (is_nvidia_library(module.path)) continue;
    const std::string path = absolute_path(module);
    module_snapshot scanned;
    if (!scan_if_unchanged(path, module, scanned) &&
        !(module.executable && scan_if_unchanged("/proc/self/exe", module, scanned))) {
      scanned.error = "it is unreadable, or was deleted or replaced after it was loaded";
    }
    scanned.path = path;
    scanned.executable = module.executable;
    if (!scanned.containers.empty() || !scanned.error.empty()) modules.push_back(std::move(scanned));
  }
  return modules;
}

GPUGUARD_DETAIL_END_INTERNAL
