#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <string>

#include <gpuguard/detail/config.hpp>
#include <gpuguard/detail/elf/loader_api.hpp>

// One pointer that every module of the process agrees on. Symbols cannot give that: hidden visibility,
// version scripts and RTLD_LOCAL each split an inline variable into copies. So each module that uses
// gpuguard carries an ELF note that points at a zeroed slot, and all use the first note in load order.
// The note names the release, so modules that may disagree on a layout never meet.
#define GPUGUARD_DETAIL_NOTE_OWNER "gpuguard " GPUGUARD_DETAIL_TEXT(GPUGUARD_DETAIL_RELEASE)

GPUGUARD_DETAIL_BEGIN_INTERNAL

using rendezvous_slot = std::atomic<void*>;

/// Looks for the note in one note segment.
inline rendezvous_slot* slot_in_notes(std::uintptr_t at, std::uintptr_t end, std::uintptr_t alignment) {
  const auto aligned = [alignment](std::uintptr_t address) {
    return (address + alignment - 1) & ~(alignment - 1);
  };
  constexpr std::string_view owner(GPUGUARD_DETAIL_NOTE_OWNER, sizeof(GPUGUARD_DETAIL_NOTE_OWNER));
  // NOLINTBEGIN(performance-no-int-to-ptr): the loader reports addresses as integers
  while (at + sizeof(elf_note) <= end) {
    const auto* note = reinterpret_cast<const elf_note*>(at);
    const std::uintptr_t name = at + sizeof(elf_note);
    const std::uintptr_t body = aligned(name + note->n_namesz);
    at = aligned(body + note->n_descsz);
    if (at <= end && note->n_type == 1 &&
        std::string_view(reinterpret_cast<const char*>(name), note->n_namesz) == owner) {
      std::uintptr_t distance = 0;
      std::memcpy(&distance, reinterpret_cast<const void*>(body), sizeof distance);
      return reinterpret_cast<rendezvous_slot*>(body + distance);
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)
  return nullptr;
}

/// Shared state points at its makers' code, so a module that touches it must survive dlclose.
inline void keep_loaded(const void* address_in_module) {
  Dl_info symbol{};
  void* module = nullptr;
  if (dladdr1(address_in_module, &symbol, &module, RTLD_DL_LINKMAP) == 0) return;
  const char* name = static_cast<const loader_entry*>(module)->l_name;
  if (name[0] != '\0' && dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) dlerror();
}

__attribute__((noinline)) inline rendezvous_slot& rendezvous() {
#ifndef __CUDA_ARCH__
  __asm__ volatile(
      ".pushsection .bss\n"
      ".balign 8\n"
      "771: .zero 8\n"
      ".popsection\n"
      ".pushsection .note.gpuguard, \"a\", %note\n"
      ".balign 4\n"
      ".long 773f - 772f, 8, 1\n"
      "772: .asciz \"" GPUGUARD_DETAIL_NOTE_OWNER
      "\"\n"
      "773: .balign 4\n"
      ".quad 771b - .\n"
      ".popsection\n");
#endif
  rendezvous_slot* first = nullptr;
  visit_mapped_modules([&first](const mapped_module& module) {
    for (int i = 0; i < module.dlpi_phnum && first == nullptr; ++i) {
      const elf_segment& segment = module.dlpi_phdr[i];
      const std::uintptr_t start = module.dlpi_addr + segment.p_vaddr;
      if (segment.p_type == segment_type::note) {
        first = slot_in_notes(start, start + segment.p_memsz, segment.p_align == 8 ? 8 : 4);
      }
    }
    return first == nullptr;
  });

  // Serves where a linker script has discarded the notes.
  static rendezvous_slot fallback{nullptr};
  if (first == nullptr) first = &fallback;
  keep_loaded(first);
  return *first;
}

GPUGUARD_DETAIL_END_INTERNAL
