// Where the dynamic loader would look for a library.

#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

#ifdef __aarch64__
inline constexpr elf_machine host_machine = elf_machine::aarch64;
#else
inline constexpr elf_machine host_machine = elf_machine::x86_64;
#endif

/// The loader passes over a library built for another machine, but stops at any other file of the right name.
inline bool loader_would_take(const std::string& path, elf_machine machine) {
  const file_descriptor file = open_for_reading(path);
  const auto bytes = byte_range::of(file);
  if (!bytes) return false;
  const auto header = bytes->read<elf_header>(0);
  return !has_elf_magic(*bytes) || !header ||
         (header->ei_class == elf_class::bits_64 &&
          header->e_machine == (machine == elf_machine::none ? host_machine : machine));
}

/// Takes the loader's built-in directories off the end of its search path. Each distribution has one row of
/// them, so a directory that only looks built-in stays with LD_LIBRARY_PATH.
__attribute__((cold)) inline std::vector<std::string> take_built_in_directories(
    std::vector<std::string>& path) {
  const std::string multiarch =
      host_machine == elf_machine::aarch64 ? "aarch64-linux-gnu" : "x86_64-linux-gnu";
  const std::vector<std::string> row =
      split(!path.empty() && path.back() == "/usr/lib64"
                ? "/lib64:/usr/lib64"
                : cat("/lib/", multiarch, ":/usr/lib/", multiarch, ":/lib:/usr/lib"),
            ":");
  std::size_t count = 0;
  while (count < row.size() && !path.empty() && path.back() == row[row.size() - 1 - count]) {
    path.pop_back();
    ++count;
  }
  return {row.end() - static_cast<std::ptrdiff_t>(count), row.end()};
}

/// Answers "which file would the dynamic loader take?" without loading it.
class library_search {
 public:
  /// `reference` is a loaded library whose search path is inherited. Asking the loader, not the environment,
  /// accounts for `ld.so --library-path` and for variables that were changed after start-up.
  explicit library_search(const char* reference = "libc.so.6")
      : inherited_(search_path_of(reference)), built_in_(take_built_in_directories(inherited_)) {}

  /// Empty if there is none. `requester` is the file that asks for it, and `linkage` that file's.
  [[nodiscard]] __attribute__((cold)) std::string find(const std::string& name,
                                                       const std::string& requester = {},
                                                       const elf_linkage& linkage = {}) {
    if (contains(name, "/")) return loader_would_take(name, linkage.machine) ? name : "";
    std::string path = first_in(directories(requester, linkage), name, linkage.machine);
    if (path.empty()) path = in_cache(name, linkage.machine);
    return path.empty() ? first_in(built_in_, name, linkage.machine) : path;
  }

  /// The RPATHs that hold for what `requester` needs, and for all that those files need in turn. A file's
  /// RUNPATH switches its own RPATH off. Those above it still reach the files below it.
  [[nodiscard]] std::string rpaths(const std::string& requester, const elf_linkage& linkage) const {
    return cat(linkage.runpath.empty() ? expand(linkage.rpath, requester) : "", ":", linkage.inherited_rpath);
  }

  /// Which of the loader's lists gave `path`.
  [[nodiscard]] const char* source_of(const std::string& path, const std::string& requester,
                                      const elf_linkage& linkage) const {
    const auto is_in = [&path](const std::vector<std::string>& directories) {
      return holds(directories, path.substr(0, path.rfind('/')));
    };
    if (linkage.runpath.empty() && is_in(split(rpaths(requester, linkage), ":"))) return "RPATH";
    if (is_in(inherited_)) return "LD_LIBRARY_PATH";
    return is_in(split(expand(linkage.runpath, requester), ":")) ? "RUNPATH" : "the system's libraries";
  }

  /// The places that `find` tries, for a message.
  [[nodiscard]] __attribute__((cold)) std::vector<std::string> places(const std::string& requester = {},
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
  [[nodiscard]] std::string expand(std::string run_path, const std::string& owner) const {
    const auto fill = [&run_path](const char* token, std::string_view value) {
      run_path = replace_all(replace_all(run_path, cat("${", token, "}"), value), cat("$", token), value);
    };
    // It is the name of the first built-in directory: lib/x86_64-linux-gnu on Debian, lib64 on Fedora.
    fill("LIB", built_in_.empty() ? "lib" : built_in_.front().substr(built_in_.front().find("lib")));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel reports addresses as integers
    fill("PLATFORM", cat(reinterpret_cast<const char*>(auxiliary_value(platform_address_key))));
    fill("ORIGIN", directory_of(owner));
    return run_path;
  }

  __attribute__((cold)) static std::vector<std::string> search_path_of(const char* reference) {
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
    const std::vector<std::string> own =
        split(has_runpath ? expand(linkage.runpath, requester) : rpaths(requester, linkage), ":");
    std::vector<std::string> all = has_runpath ? inherited_ : own;
    for (const std::string& directory : has_runpath ? own : inherited_) all.push_back(directory);
    return all;
  }

  static std::string first_in(const std::vector<std::string>& directories, const std::string& name,
                              elf_machine machine) {
    for (const std::string& directory : directories) {
      std::string path = cat(directory, "/", name);
      if (loader_would_take(path, machine)) return path;
    }
    return "";
  }

  /// The kernel names no interpreter where the loader itself was the command.
  static bool cache_is_inhibited() {
    return auxiliary_value(interpreter_address_key) == 0 &&
           contains(read_system_file("/proc/self/cmdline"), "--inhibit-cache");
  }

  __attribute__((cold)) std::string in_cache(const std::string& name, elf_machine machine) {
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
      if (loader_would_take(path, machine)) return path;
    }
    return "";
  }

  std::vector<std::string> inherited_;
  /// The loader lists these last, but looks in its cache before them.
  std::vector<std::string> built_in_;
  std::optional<std::string> cache_;
};

GPUGUARD_DETAIL_END_INTERNAL
