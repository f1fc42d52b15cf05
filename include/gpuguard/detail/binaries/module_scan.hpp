#pragma once

#include <map>
#include <string>
#include <vector>

#include <gpuguard/detail/binaries/device_link.hpp>
#include <gpuguard/detail/binaries/fatbin.hpp>
#include <gpuguard/detail/elf/archive_format.hpp>
#include <gpuguard/detail/elf/elf_linkage.hpp>
#include <gpuguard/host/snapshot.hpp>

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

GPUGUARD_DETAIL_END_INTERNAL
