#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include <gpuguard/detail/elf/elf_linkage.hpp>
#include <gpuguard/detail/elf/loader_api.hpp>
#include <gpuguard/detail/elf/shared_library.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

#ifdef __aarch64__
inline constexpr elf_machine host_machine = elf_machine::aarch64;
#else
inline constexpr elf_machine host_machine = elf_machine::x86_64;
#endif

/// The loader passes over a library built for another machine, but stops at any other file of the right name.
inline bool loader_would_take(const std::string& path) {
  const file_descriptor file = open_for_reading(path);
  const auto bytes = byte_range::of(file);
  if (!bytes) return false;
  const auto header = bytes->read<elf_header>(0);
  return !has_elf_magic(*bytes) || !header ||
         (header->ei_class == elf_class::bits_64 && header->e_machine == host_machine);
}

/// The directories of an RPATH or RUNPATH that `owner` carries.
inline std::vector<std::string> expand_run_path(const std::string& run_path, const std::string& owner) {
  const std::string origin = directory_of(owner);
  return split(replace_all(replace_all(run_path, "${ORIGIN}", origin), "$ORIGIN", origin), ":");
}

/// Answers "which file would the dynamic loader take?" without loading it.
class library_search {
 public:
  /// `reference` is a loaded library whose search path is inherited. Asking the loader, not the environment,
  /// accounts for `ld.so --library-path` and for variables that were changed after start-up.
  explicit library_search(const char* reference = "libc.so.6") : inherited_(search_path_of(reference)) {
    // The loader lists its built-in directories last, but looks in its cache before them.
    while (!inherited_.empty() && is_built_in(inherited_.back()) && !holds(built_in_, inherited_.back())) {
      built_in_.insert(built_in_.begin(), inherited_.back());
      inherited_.pop_back();
    }
  }

  /// Empty if there is none. `requester` is the file that asks for it, and `linkage` that file's.
  [[nodiscard]] std::string find(const std::string& name, const std::string& requester = {},
                                 const elf_linkage& linkage = {}) {
    if (contains(name, "/")) return loader_would_take(name) ? name : "";
    std::string path = first_in(directories(requester, linkage), name);
    if (path.empty()) path = in_cache(name);
    return path.empty() ? first_in(built_in_, name) : path;
  }

  /// The places that `find` tries, for a message.
  [[nodiscard]] std::vector<std::string> places(const std::string& requester = {},
                                                const elf_linkage& linkage = {}) const {
    std::vector<std::string> all;
    for (const std::string& directory : directories(requester, linkage)) {
      if (!holds(all, directory)) all.push_back(directory);
    }
    all.push_back("the ld.so cache");
    for (const std::string& directory : built_in_) {
      if (!holds(all, directory)) all.push_back(directory);
    }
    return all;
  }

 private:
  static bool is_built_in(std::string_view directory) {
    if (starts_with(directory, "/usr")) directory.remove_prefix(4);
    return directory == "/lib" || directory == "/lib64" || directory == "/lib/x86_64-linux-gnu" ||
           directory == "/lib/aarch64-linux-gnu";
  }

  static std::vector<std::string> search_path_of(const char* reference) {
    const shared_library library = shared_library::if_loaded(reference);
    Dl_serinfo size{};
    if (!library || dlinfo(library.handle(), RTLD_DI_SERINFOSIZE, &size) != 0) return {};
    std::vector<Dl_serinfo> storage(size.dls_size / sizeof(Dl_serinfo) + 1, size);
    if (dlinfo(library.handle(), RTLD_DI_SERINFO, storage.data()) != 0) return {};
    const Dl_serpath* entries = storage.front().dls_serpath;
    std::vector<std::string> path;
    path.reserve(size.dls_cnt);
    for (unsigned i = 0; i < size.dls_cnt; ++i) path.push_back(entries[i].dls_name);
    return path;
  }

  [[nodiscard]] std::vector<std::string> directories(const std::string& requester,
                                                     const elf_linkage& linkage) const {
    // RPATH comes before LD_LIBRARY_PATH; RUNPATH comes after it, and switches RPATH off.
    const bool has_runpath = !linkage.runpath.empty();
    std::vector<std::string> all = expand_run_path(has_runpath ? linkage.runpath : linkage.rpath, requester);
    all.insert(has_runpath ? all.begin() : all.end(), inherited_.begin(), inherited_.end());
    return all;
  }

  static std::string first_in(const std::vector<std::string>& directories, const std::string& name) {
    for (const std::string& directory : directories) {
      std::string path = cat(directory, "/", name);
      if (loader_would_take(path)) return path;
    }
    return "";
  }

  /// The kernel names no interpreter where the loader itself was the command.
  static bool cache_is_inhibited() {
    return auxiliary_value(interpreter_address_key) == 0 &&
           contains(read_system_file("/proc/self/cmdline"), "--inhibit-cache");
  }

  std::string in_cache(const std::string& name) {
    struct cache_entry {
      std::uint32_t flags, name, path, os_version;
      std::uint64_t capabilities;
    };
    constexpr std::uint64_t count_at = 20;
    constexpr std::uint64_t entries_at = 48;
    if (!cache_) {
      const std::string file = cache_is_inhibited() ? "" : read_system_file("/etc/ld.so.cache");
      cache_ = file.substr(std::min(file.find("glibc-ld.so.cache1.1"), file.size()));
    }
    const byte_range table(*cache_);
    const std::uint32_t count = table.read<std::uint32_t>(count_at).value_or(0);
    for (std::uint32_t i = 0; i < count; ++i) {
      const auto entry = table.read<cache_entry>(entries_at + i * sizeof(cache_entry));
      if (!entry) break;
      if (text_at(*cache_, entry->name) != name) continue;
      std::string path(text_at(*cache_, entry->path));
      if (loader_would_take(path)) return path;
    }
    return "";
  }

  std::vector<std::string> inherited_;
  std::vector<std::string> built_in_;
  std::optional<std::string> cache_;
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
