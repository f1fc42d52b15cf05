#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/elf/elf_linkage.hpp>
#include <gpuguard/detail/facts/cudnn_releases.hpp>

// Reads a cuDNN library's version and symbols from its file. Loading it is no option: a broken install
// aborts the process, and a healthy one costs tens of MiB.

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct cudnn_file {
  std::string problem;
  elf_linkage linkage;
  std::optional<int> version;
  /// Only the names that hold "cudnn": what the libraries need from each other.
  std::vector<std::string> imports;
  std::vector<std::string> exports;
};

/// System packages name their files libcudnn_ops.so.9.14.0; wheels do not.
inline std::optional<int> version_in_file_name(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::vector<std::string> parts = split(name.substr(std::min(name.find(".so."), name.size())), ".");
  if (parts.size() != 4) return std::nullopt;
  const auto major = parse_integer<std::uint8_t>(parts[1]);
  const auto minor = parse_integer<std::uint8_t>(parts[2]);
  const auto patch = parse_integer<std::uint8_t>(parts[3]);
  if (!major || !minor || !patch) return std::nullopt;
  return encode_cudnn_version(*major, *minor, *patch);
}

/// Some libraries export a variable with one byte each for the patch, minor and major version.
inline std::optional<int> version_in_variable(const elf_file& elf, std::uint64_t offset) {
  const auto bytes = elf.bytes().read<std::array<std::uint8_t, 4>>(offset);
  if (!bytes || (*bytes)[3] != 0 || ((*bytes)[2] != 8 && (*bytes)[2] != 9)) return std::nullopt;
  return encode_cudnn_version((*bytes)[2], (*bytes)[1], (*bytes)[0]);
}

/// The engine libraries export no version. But beside their one export lies the handshake that makes cuDNN
/// refuse a stranger: `cmp $version, %edi`, with the mismatch status (1002) next to it. Nothing if it is not
/// there.
inline std::optional<int> version_in_handshake(const elf_file& elf, std::uint64_t export_offset) {
  constexpr std::uint64_t reach = 8192;
  constexpr std::size_t nearby = 48;
  if (elf.header().e_machine != elf_machine::x86_64) return std::nullopt;
  const std::string code = elf.bytes().read_up_to(export_offset - std::min(export_offset, reach), 2 * reach);
  for (std::size_t at = code.find("\x81\xFF", nearby); at != std::string::npos;
       at = code.find("\x81\xFF", at + 1)) {
    const int version = byte_range(code).read<std::int32_t>(at + 2).value_or(0);
    const bool beside_status = contains(code.substr(at - nearby, 2 * nearby), {"\xEA\x03\0\0", 4});
    if (version >= 90000 && version < 100000 && beside_status) return version;
  }
  return std::nullopt;
}

/// libcudnn.so.9 exports no version either, but formats its siblings' names from its own:
/// `mov $minor, %r9d; mov $9, %r8d`. The patch level is left at 0.
inline std::optional<int> version_in_name_formatting(const elf_file& elf) {
  if (elf.header().e_machine != elf_machine::x86_64) return std::nullopt;
  const std::string code = elf.bytes().read_up_to(0, std::uint64_t{256} << 10U);
  const std::size_t at = code.find(std::string_view("\0\0\0\x41\xB8\x09\0\0\0", 9), 3);
  if (at == std::string::npos || code.compare(at - 3, 2, "\x41\xB9") != 0) return std::nullopt;
  return encode_cudnn_version(9, static_cast<unsigned char>(code[at - 1]), 0);
}

inline void read_cudnn_symbols(const elf_file& elf, cudnn_file& file) {
  for_each_dynamic_symbol(elf, [&](std::string_view name, const elf_symbol& symbol) {
    if (symbol.is_import()) {
      if (contains(name, "cudnn") && !symbol.is_weak()) {
        file.imports.push_back(std::string(name));
      }
      return;
    }
    if (contains(name, "cudnn")) file.exports.push_back(std::string(name));
    const bool is_version =
        starts_with(name, "cudnn_") && contains(name, "_version") && symbol.st_size == sizeof(std::int32_t);
    if (!is_version && !starts_with(name, "dummy")) return;
    const auto offset = elf.offset_of(symbol.st_value);
    if (offset && !file.version) {
      file.version = is_version ? version_in_variable(elf, *offset) : version_in_handshake(elf, *offset);
    }
  });
  if (!file.version && file.linkage.soname == "libcudnn.so.9") file.version = version_in_name_formatting(elf);
}

/// The first of the file's constants that begins with `start`, as cuDNN has one for each library that it may
/// load. Empty if there is none.
__attribute__((cold)) inline std::string constant_in(const std::string& path, std::string_view start) {
  const file_descriptor descriptor = open_for_reading(path);
  const elf_file elf(descriptor);
  const elf_section* section = elf.section_named(".rodata");
  const auto constants = section != nullptr ? elf.contents(*section) : std::nullopt;
  const auto at = constants ? constants->find(start) : std::nullopt;
  return at ? std::string(text_at(constants->read_up_to(*at, 256), 0)) : "";
}

__attribute__((cold)) inline cudnn_file read_cudnn_file(const std::string& path) {
  cudnn_file file;
  const file_descriptor descriptor = open_for_reading(path);
  const elf_file elf(descriptor);
  if (elf.problem() != nullptr) {
    file.problem = elf.problem();
    return file;
  }
  file.linkage = read_linkage(elf);
  read_cudnn_symbols(elf, file);
  if (!file.version) file.version = version_in_file_name(real_path(path));
  return file;
}

GPUGUARD_DETAIL_END_INTERNAL
