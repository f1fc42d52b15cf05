#pragma once

#include <string_view>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/cudnn_probe.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>

/// Puts untrusted bytes through every reader of binaries.
inline gpuguard::module_snapshot read_everything(std::string_view bytes) {
  namespace detail = gpuguard::detail;
  const detail::byte_range range(bytes);
  const detail::elf_file elf(range);
  detail::cudnn_file as_cudnn;
  as_cudnn.linkage.soname = "libcudnn.so.9";
  if (elf.problem() == nullptr) read_cudnn_symbols(elf, as_cudnn);
  return detail::module_scanner().scan(range).module;
}
