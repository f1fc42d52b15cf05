// Opening shared libraries, and listing those that are loaded.

#pragma once

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include <gpuguard/detail/base/config.hpp>

// What gpuguard needs of <link.h> and <sys/auxv.h>, which both include <elf.h>. The functions are the C
// library's, under names of our own, so that the application may include those headers too.

struct dl_phdr_info;

// The parts of 64-bit ELF that gpuguard reads, with the standard's field names. <elf.h> would hand the
// application thousands of macros, some of which break libev's, LLVM's and the kernel's headers.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr std::string_view elf_magic = "\177ELF";

enum class elf_class : std::uint8_t { none = 0, bits_64 = 2 };
enum class elf_byte_order : std::uint8_t { none = 0, little_endian = 1 };
enum class elf_type : std::uint16_t { none = 0, relocatable = 1, executable = 2 };
enum class elf_machine : std::uint16_t { none = 0, x86_64 = 62, aarch64 = 183, cuda = 190 };

struct elf_header {
  std::array<char, 4> ei_magic;
  elf_class ei_class;
  elf_byte_order ei_data;
  std::array<char, 10> ei_rest;
  elf_type e_type;
  elf_machine e_machine;
  std::uint32_t e_version;
  std::uint64_t e_entry, e_phoff, e_shoff;
  std::uint32_t e_flags;
  std::uint16_t e_ehsize, e_phentsize, e_phnum, e_shentsize, e_shnum, e_shstrndx;
};

enum class segment_type : std::uint32_t {
  none = 0,
  load = 1,
  dynamic = 2,
  interpreter = 3,
  note = 4,
  read_only_after_loading = 0x6474E552
};

struct elf_segment {
  segment_type p_type;
  std::uint32_t p_flags;
  std::uint64_t p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align;
};

enum class section_type : std::uint32_t {
  none = 0,
  strings = 3,
  dynamic = 6,
  no_bits = 8,
  dynamic_symbols = 11,
  needed_versions = 0x6FFFFFFE,
  symbol_versions = 0x6FFFFFFF
};

/// Stands in for a section's index that does not fit 16 bits.
inline constexpr std::uint16_t extended_section_index = 0xFFFF;

struct elf_section {
  std::uint32_t sh_name;
  section_type sh_type;
  std::uint64_t sh_flags, sh_addr, sh_offset, sh_size;
  std::uint32_t sh_link, sh_info;
  std::uint64_t sh_addralign, sh_entsize;
};

struct elf_symbol {
  std::uint32_t st_name;
  std::uint8_t st_info, st_other;
  std::uint16_t st_shndx;
  std::uint64_t st_value, st_size;

  [[nodiscard]] constexpr bool is_import() const { return st_shndx == 0; }
  [[nodiscard]] constexpr bool is_weak() const { return st_info >> 4U == 2; }
};

enum class dynamic_tag : std::int64_t {
  end = 0,
  needed = 1,
  call_relocations_size = 2,
  strings = 5,
  symbols = 6,
  relocations = 7,
  relocations_size = 8,
  soname = 14,
  rpath = 15,
  call_relocations = 23,
  bind_now = 24,
  runpath = 29,
  flags = 30
};

inline constexpr std::uint64_t bind_now_flag = 0x8;

struct elf_dynamic_entry {
  dynamic_tag d_tag;
  std::uint64_t d_val;
};

struct elf_relocation {
  std::uint64_t r_offset, r_info;
  std::int64_t r_addend;
};

struct elf_needed_file {
  std::uint16_t vn_version, vn_cnt;
  std::uint32_t vn_file, vn_aux, vn_next;
};

struct elf_needed_version {
  std::uint32_t vna_hash;
  std::uint16_t vna_flags, vna_other;
  std::uint32_t vna_name, vna_next;
};

struct elf_note {
  std::uint32_t n_namesz, n_descsz, n_type;
};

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

// NOLINTBEGIN(performance-no-int-to-ptr): the loader reports addresses as integers

/// The value of that entry in the module's dynamic section; 0 if it has none.
inline std::uint64_t dynamic_value(const mapped_module& module, dynamic_tag tag) {
  for (int i = 0; i < module.dlpi_phnum; ++i) {
    if (module.dlpi_phdr[i].p_type != segment_type::dynamic) continue;
    for (const auto* entry =
             reinterpret_cast<const elf_dynamic_entry*>(module.dlpi_addr + module.dlpi_phdr[i].p_vaddr);
         entry->d_tag != dynamic_tag::end; ++entry) {
      if (entry->d_tag == tag) return entry->d_val;
    }
  }
  return 0;
}

/// The table that the entry points to. The loader has added the base, but not where the section is read-only.
template <class Item>
const Item* dynamic_table(const mapped_module& module, dynamic_tag tag) {
  const std::uintptr_t address = dynamic_value(module, tag);
  return reinterpret_cast<const Item*>(holds_address(module, address) ? address : address + module.dlpi_addr);
}

// NOLINTEND(performance-no-int-to-ptr)

/// The name that the library was linked under, whatever its file is called; empty if it has none.
inline const char* soname_of(const mapped_module& module) {
  const std::uint64_t name = dynamic_value(module, dynamic_tag::soname);
  return name != 0 ? dynamic_table<char>(module, dynamic_tag::strings) + name : "";
}

inline constexpr unsigned long interpreter_address_key = 7;
inline constexpr unsigned long platform_address_key = 15;
inline constexpr unsigned long vdso_address_key = 33;

/// What the kernel told the process at its start; 0 if nothing.
__attribute__((visibility("default"))) unsigned long auxiliary_value(unsigned long key) noexcept
    __asm__("getauxval");

/// Where a thread writes down each call into a library, so that another can name the one that never returns.
class call_notice {
 public:
  std::atomic<const char*> latest{"loading NVIDIA's libraries"};
  std::atomic<unsigned> count{0};

  /// Runs `work` with this as its thread's notice.
  template <class Work>
  void keep_during(Work& work) {
    own() = this;
    ++in_use();
    work();
    --in_use();
    own() = nullptr;
  }

  /// Nearly always this is one load.
  static void note(const char* call) {
    if (in_use().load(std::memory_order_relaxed) != 0) write_down(call);
  }

 private:
  __attribute__((noinline, cold)) static void write_down(const char* call) {
    if (own() == nullptr) return;
    own()->latest = call;
    ++own()->count;
  }

  static std::atomic<int>& in_use() {
    static std::atomic<int> notices{0};
    return notices;
  }
  static call_notice*& own() {
    thread_local call_notice* notice = nullptr;
    return notice;
  }
};

/// Our failure must stay out of the application's next dlerror(). The second call frees the message, which a
/// leak checker would otherwise find if our thread is just ending as the process exits.
inline void clear_loader_error() {
  if (dlerror() != nullptr) dlerror();
}

/// A library found at run time. It is never unloaded, so what `find` returns stays valid.
class shared_library {
 public:
  static shared_library load(const char* name) {
    return shared_library(dlopen(name, RTLD_LAZY | RTLD_LOCAL));
  }

  /// It opens the library only if the process has it already.
  static shared_library if_loaded(const char* name) {
    return shared_library(dlopen(name, RTLD_LAZY | RTLD_NOLOAD));
  }

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] void* handle() const { return handle_; }
  [[nodiscard]] const std::string& load_error() const { return load_error_; }

  template <class Function>
  [[nodiscard]] Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

  /// It returns `older` where the library lacks `symbol`, and null where it lacks both.
  [[nodiscard]] __attribute__((noinline)) void* address_of(const char* symbol,
                                                           const char* older = nullptr) const noexcept {
    if (handle_ == nullptr) return nullptr;
    if (void* address = dlsym(handle_, symbol)) return address;
    clear_loader_error();
    return older != nullptr ? address_of(older) : nullptr;
  }

  [[nodiscard]] std::string path() const {
    loader_entry* map = nullptr;
    return handle_ != nullptr && dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
  }

 private:
  explicit shared_library(void* opened)
      : handle_(opened), load_error_(opened == nullptr ? take_loader_error() : "") {}

  static std::string take_loader_error() {
    const char* text = dlerror();
    std::string copy = text != nullptr ? text : "";
    clear_loader_error();
    return copy;
  }

  void* handle_;
  std::string load_error_;
};

/// A C function that returns a status. Where the library lacks it, calling it returns `Missing`.
template <int Missing, class... Arguments>
class library_function {
 public:
  /// `older`, of the same signature, serves where the library lacks `symbol`.
  library_function(const shared_library& library, const char* symbol, const char* older = nullptr)
      : function_(reinterpret_cast<int (*)(Arguments...)>(library.address_of(symbol, older))),
        name_(symbol) {}

  int operator()(Arguments... arguments) const {
    call_notice::note(name_);
    return function_ != nullptr ? function_(arguments...) : Missing;
  }

  /// The same function, which is reported as `name` if it never returns.
  [[nodiscard]] library_function named(const char* name) const {
    library_function renamed = *this;
    renamed.name_ = name;
    return renamed;
  }

 private:
  int (*function_)(Arguments...);
  const char* name_;
};

GPUGUARD_DETAIL_END_INTERNAL
