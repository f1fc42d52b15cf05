// Finding the GPU code in a file, and in each loaded module.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>
#include <gpuguard/detail/checks/fatbin.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Everything that one pass over a file learns.
struct scanned_file {
  module_snapshot module;
  elf_linkage linkage;
  /// False for a file that is no kind of binary that could hold CUDA code.
  bool recognised = true;
};

/// Containers that were built alike, as one group each.
inline std::vector<container_group> group_containers(const std::vector<fatbin_container>& containers) {
  std::vector<container_group> groups;
  std::map<std::string, std::size_t> index_of;
  for (const fatbin_container& container : containers) {
    if (!container.has_code) continue;
    const container_group& code = container.code;
    std::string key =
        cat(join(code.targets), " ", code.ptx_isa, " ", code.debug, code.zstd, code.maybe_empty);
    const auto [entry, is_new] = index_of.try_emplace(std::move(key), groups.size());
    if (is_new) {
      groups.push_back(code);
    } else {
      ++groups[entry->second].count;
      groups[entry->second].ptx_bytes += code.ptx_bytes;
    }
  }
  return groups;
}

/// Finds the device code in a program, shared library, object file, static library or bare fat binary.
class module_scanner {
 public:
  scanned_file scan(const byte_range& bytes) {
    if (has_elf_magic(bytes)) return scan(elf_file(bytes));
    if (has_archive_magic(bytes)) return finish(read_archive(bytes));
    if (bytes.starts_with("!<thin>\n")) return finish("it is a thin archive: name its object files instead");
    if (bytes.read<std::uint32_t>(0) == fatbin_magic) return finish(fatbins_.read(bytes, containers_));
    result_.recognised = false;
    return finish("it is not an ELF file, a static library or a fat binary");
  }

  scanned_file scan(const elf_file& elf) {
    result_.recognised = !elf.is_foreign();
    if (elf.problem() != nullptr) return finish(elf.problem());
    result_.recognised = elf.header().e_machine != elf_machine::cuda;
    if (!result_.recognised) {
      return finish("it is a bare cubin: name the program, library or fat binary that holds it");
    }
    result_.linkage = read_linkage(elf);
    result_.module.executable = is_executable(elf, result_.linkage);
    const char* problem = read_sections(elf);
    if (elf.header().e_type != elf_type::relocatable) result_.module.runtime_version = runtime_version();
    return finish(problem);
  }

 private:
  /// A static runtime shows only in the PTX that its toolkit wrote: ISA 8 is CUDA 12, and ISA 9 is CUDA 13.
  [[nodiscard]] std::optional<int> runtime_version() const {
    const auto leading_number = [](std::string_view text) {
      return parse_integer<std::uint8_t>(text.substr(0, text.find('.')));
    };
    constexpr std::string_view shared_runtime = "libcudart.so.";
    for (const std::string_view needed : result_.linkage.needed) {
      const auto major = starts_with(needed, shared_runtime)
                             ? leading_number(needed.substr(shared_runtime.size()))
                             : std::nullopt;
      if (major) return *major * 1000;
    }
    std::optional<int> newest;
    for (const fatbin_container& container : containers_) {
      const int isa = leading_number(container.code.ptx_isa).value_or(0);
      if (isa >= 7) newest = std::max(newest.value_or(0), (isa + 4) * 1000);
    }
    return newest;
  }

  const char* read_sections(const elf_file& elf) {
    if (elf.sections().empty()) {
      return "its section headers have been stripped, so its device code cannot be found";
    }
    std::vector<fatbin_container> loadable;
    std::vector<fatbin_container> link_inputs;
    for (const elf_section& section : elf.sections()) {
      const std::string_view name = elf.name_of(section);
      if (name != ".nv_fatbin" && name != "__nv_relfatbin") continue;
      if (section.sh_type == section_type::no_bits) continue;
      const auto contents = elf.contents(section);
      if (!contents) return "it is truncated or corrupt: its device code lies outside the file";
      if (const char* problem = fatbins_.read(*contents, name == ".nv_fatbin" ? loadable : link_inputs)) {
        return problem;
      }
    }
    if (elf.header().e_type == elf_type::relocatable) {
      for (fatbin_container& each : link_inputs) loadable.push_back(std::move(each));
    } else {
      inherit_from_link_inputs(elf, loadable, link_inputs);
    }
    for (fatbin_container& each : loadable) containers_.push_back(std::move(each));
    return nullptr;
  }

  const char* read_archive(const byte_range& archive) {
    int members_left = 200'000;
    for (std::uint64_t at = archive_magic.size(); at < archive.size();) {
      if (members_left-- == 0) return "it has more than 200,000 members";
      const auto header = archive.read<archive_member_header>(at);
      if (!header) return "it is truncated inside a member's header";
      const auto size = parse_integer<std::uint64_t>(trim({header->size.data(), header->size.size()}));
      const auto member = size ? archive.slice(at + sizeof *header, *size) : std::nullopt;
      if (!member) return "it is truncated or corrupt: a member runs past the end of the archive";
      if (has_elf_magic(*member)) {
        const elf_file object(*member);
        const char* problem = object.problem() != nullptr ? object.problem() : read_sections(object);
        if (problem != nullptr && !object.is_foreign()) return problem;
      }
      at += sizeof *header + *size + *size % 2;
    }
    return nullptr;
  }

  scanned_file finish(const char* problem) {
    if (problem != nullptr) {
      result_.module.error = problem;
    } else {
      result_.module.containers = group_containers(containers_);
    }
    return std::move(result_);
  }

  fatbin_reader fatbins_;
  std::vector<fatbin_container> containers_;
  scanned_file result_;
};

/// Reads the file; never loads it.
inline scanned_file scan_file(const std::string& path) {
  scanned_file result;
  const file_descriptor file = open_for_reading(path);
  if (!file) {
    result.module.error = std::strerror(errno);
  } else if (const auto bytes = byte_range::of(file)) {
    result = module_scanner().scan(*bytes);
  } else {
    result.module.error = "it is not a regular file";
    result.recognised = false;
  }
  result.module.path = path;
  return result;
}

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
