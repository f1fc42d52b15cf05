#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <gpuguard/detail/elf/elf_format.hpp>

// What gpuguard needs of <link.h> and <sys/auxv.h>, which both include <elf.h>. The functions are the C
// library's, under names of our own, so that the application may include those headers too.

struct dl_phdr_info;

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The first members of `link_map`.
struct loader_entry {
  std::uintptr_t l_addr;
  const char* l_name;
};

/// The first members of `dl_phdr_info`.
struct mapped_module {
  std::uintptr_t dlpi_addr;
  const char* dlpi_name;
  const elf_segment* dlpi_phdr;
  std::uint16_t dlpi_phnum;
};

/// Its type must be <link.h>'s exactly, or link-time optimisation reports a clash.
__attribute__((visibility("default"))) int iterate_program_headers(int (*)(dl_phdr_info*, std::size_t, void*),
                                                                   void*) __asm__("dl_iterate_phdr");

/// Calls `visit(module)` for the program and then its libraries in load order, while it returns true.
template <class Visit>
void visit_mapped_modules(Visit visit) {
  iterate_program_headers(
      [](dl_phdr_info* info, std::size_t, void* visitor) {
        mapped_module module{};
        std::memcpy(&module, static_cast<const void*>(info), sizeof module);
        return (*static_cast<Visit*>(visitor))(module) ? 0 : 1;
      },
      &visit);
}

inline bool holds_address(const mapped_module& module, std::uintptr_t address) {
  for (int i = 0; i < module.dlpi_phnum; ++i) {
    const elf_segment& segment = module.dlpi_phdr[i];
    if (segment.p_type == segment_type::load &&
        address - module.dlpi_addr - segment.p_vaddr < segment.p_memsz)
      return true;
  }
  return false;
}

/// The name that the library was linked under, whatever its file is called; empty if it has none.
inline const char* soname_of(const mapped_module& module) {
  std::uintptr_t strings = 0;
  const elf_dynamic_entry* name = nullptr;
  // NOLINTBEGIN(performance-no-int-to-ptr): the loader reports addresses as integers
  for (int i = 0; i < module.dlpi_phnum; ++i) {
    if (module.dlpi_phdr[i].p_type != segment_type::dynamic) continue;
    for (const auto* entry =
             reinterpret_cast<const elf_dynamic_entry*>(module.dlpi_addr + module.dlpi_phdr[i].p_vaddr);
         entry->d_tag != dynamic_tag::end; ++entry) {
      if (entry->d_tag == dynamic_tag::strings) strings = entry->d_val;
      if (entry->d_tag == dynamic_tag::soname) name = entry;
    }
  }
  // The loader has added the base, but not where the dynamic section is read-only.
  if (!holds_address(module, strings)) strings += module.dlpi_addr;
  return name != nullptr ? reinterpret_cast<const char*>(strings + name->d_val) : "";
  // NOLINTEND(performance-no-int-to-ptr)
}

inline constexpr unsigned long interpreter_address_key = 7;
inline constexpr unsigned long platform_address_key = 15;
inline constexpr unsigned long vdso_address_key = 33;

/// What the kernel told the process at its start; 0 if nothing.
__attribute__((visibility("default"))) unsigned long auxiliary_value(unsigned long key) noexcept
    __asm__("getauxval");

GPUGUARD_DETAIL_END_INTERNAL
