// gpuguard declares ELF's records, the loader's and the archive's itself. This fails to compile if one
// differs from the system's.

#include <ar.h>
#include <elf.h>
#include <link.h>
#include <sys/auxv.h>

#include <cstddef>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>

#include "support/constants.hpp"

namespace {

using namespace gpuguard::detail;
using support::same;

// NOLINTBEGIN(bugprone-sizeof-expression): some members are pointers
#define LIES_AT(Ours, ours, Theirs, theirs)                         \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs::theirs))
#define AGREES(Ours, Theirs, member) LIES_AT(Ours, member, Theirs, member)

static_assert(elf_magic == ELFMAG && sizeof(elf_header) == sizeof(Elf64_Ehdr));
static_assert(offsetof(elf_header, ei_class) == EI_CLASS && same(elf_class::bits_64, ELFCLASS64));
static_assert(offsetof(elf_header, ei_data) == EI_DATA && same(elf_byte_order::little_endian, ELFDATA2LSB));
static_assert(same(elf_type::relocatable, ET_REL) && same(elf_type::executable, ET_EXEC));
static_assert(same(elf_machine::x86_64, EM_X86_64) && same(elf_machine::aarch64, EM_AARCH64) &&
              same(elf_machine::cuda, EM_CUDA));
AGREES(elf_header, Elf64_Ehdr, e_type);
AGREES(elf_header, Elf64_Ehdr, e_machine);
AGREES(elf_header, Elf64_Ehdr, e_phoff);
AGREES(elf_header, Elf64_Ehdr, e_phnum);
AGREES(elf_header, Elf64_Ehdr, e_shoff);
AGREES(elf_header, Elf64_Ehdr, e_shentsize);
AGREES(elf_header, Elf64_Ehdr, e_shnum);
AGREES(elf_header, Elf64_Ehdr, e_shstrndx);

static_assert(sizeof(elf_segment) == sizeof(Elf64_Phdr));
static_assert(same(segment_type::load, PT_LOAD) && same(segment_type::interpreter, PT_INTERP) &&
              same(segment_type::note, PT_NOTE));
AGREES(elf_segment, Elf64_Phdr, p_type);
AGREES(elf_segment, Elf64_Phdr, p_offset);
AGREES(elf_segment, Elf64_Phdr, p_vaddr);
AGREES(elf_segment, Elf64_Phdr, p_filesz);
AGREES(elf_segment, Elf64_Phdr, p_memsz);
AGREES(elf_segment, Elf64_Phdr, p_align);

static_assert(sizeof(elf_section) == sizeof(Elf64_Shdr) && extended_section_index == SHN_XINDEX);
static_assert(same(section_type::strings, SHT_STRTAB) && same(section_type::dynamic, SHT_DYNAMIC) &&
              same(section_type::no_bits, SHT_NOBITS) && same(section_type::dynamic_symbols, SHT_DYNSYM));
AGREES(elf_section, Elf64_Shdr, sh_name);
AGREES(elf_section, Elf64_Shdr, sh_type);
AGREES(elf_section, Elf64_Shdr, sh_addr);
AGREES(elf_section, Elf64_Shdr, sh_offset);
AGREES(elf_section, Elf64_Shdr, sh_size);
AGREES(elf_section, Elf64_Shdr, sh_link);

constexpr elf_symbol function(unsigned binding, std::uint16_t section) {
  return {0, static_cast<std::uint8_t>(ELF64_ST_INFO(binding, STT_FUNC)), 0, section, 0, 0};
}
static_assert(sizeof(elf_symbol) == sizeof(Elf64_Sym));
static_assert(function(STB_WEAK, 1).is_weak() && !function(STB_GLOBAL, 1).is_weak());
static_assert(function(STB_GLOBAL, SHN_UNDEF).is_import() && !function(STB_GLOBAL, 1).is_import());
AGREES(elf_symbol, Elf64_Sym, st_name);
AGREES(elf_symbol, Elf64_Sym, st_info);
AGREES(elf_symbol, Elf64_Sym, st_shndx);
AGREES(elf_symbol, Elf64_Sym, st_value);
AGREES(elf_symbol, Elf64_Sym, st_size);

static_assert(sizeof(elf_dynamic_entry) == sizeof(Elf64_Dyn));
static_assert(same(dynamic_tag::end, DT_NULL) && same(dynamic_tag::needed, DT_NEEDED) &&
              same(dynamic_tag::soname, DT_SONAME) && same(dynamic_tag::rpath, DT_RPATH) &&
              same(dynamic_tag::runpath, DT_RUNPATH));
static_assert(same(dynamic_tag::symbols, DT_SYMTAB) && same(dynamic_tag::relocations, DT_RELA) &&
              same(dynamic_tag::relocations_size, DT_RELASZ) &&
              same(dynamic_tag::call_relocations, DT_JMPREL) &&
              same(dynamic_tag::call_relocations_size, DT_PLTRELSZ) &&
              same(segment_type::read_only_after_loading, PT_GNU_RELRO));
static_assert(sizeof(elf_relocation) == sizeof(Elf64_Rela));
AGREES(elf_relocation, Elf64_Rela, r_info);
AGREES(elf_dynamic_entry, Elf64_Dyn, d_tag);
LIES_AT(elf_dynamic_entry, d_val, Elf64_Dyn, d_un);

static_assert(same(dynamic_tag::bind_now, DT_BIND_NOW) && same(dynamic_tag::flags, DT_FLAGS) &&
              bind_now_flag == DF_BIND_NOW);
static_assert(same(section_type::needed_versions, SHT_GNU_verneed) &&
              same(section_type::symbol_versions, SHT_GNU_versym));
AGREES(elf_needed_file, Elf64_Verneed, vn_cnt);
AGREES(elf_needed_file, Elf64_Verneed, vn_file);
AGREES(elf_needed_file, Elf64_Verneed, vn_aux);
AGREES(elf_needed_file, Elf64_Verneed, vn_next);
AGREES(elf_needed_version, Elf64_Vernaux, vna_other);
AGREES(elf_needed_version, Elf64_Vernaux, vna_next);

static_assert(sizeof(elf_note) == sizeof(Elf64_Nhdr));
AGREES(elf_note, Elf64_Nhdr, n_namesz);
AGREES(elf_note, Elf64_Nhdr, n_descsz);
AGREES(elf_note, Elf64_Nhdr, n_type);

static_assert(interpreter_address_key == AT_BASE && platform_address_key == AT_PLATFORM &&
              vdso_address_key == AT_SYSINFO_EHDR);
AGREES(loader_entry, link_map, l_name);
AGREES(mapped_module, dl_phdr_info, dlpi_addr);
AGREES(mapped_module, dl_phdr_info, dlpi_name);
AGREES(mapped_module, dl_phdr_info, dlpi_phdr);
AGREES(mapped_module, dl_phdr_info, dlpi_phnum);

static_assert(archive_magic == ARMAG && sizeof(archive_member_header) == sizeof(ar_hdr));
LIES_AT(archive_member_header, size, ar_hdr, ar_size);
// NOLINTEND(bugprone-sizeof-expression)

}  // namespace
