#include "stacks/symbolizer.hpp"

#ifdef HAS_LIBBACKTRACE
#include <backtrace.h>
#endif
#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/explain/kernel_names.hpp>

namespace stacks {

using namespace gpuguard::detail;

#ifdef HAS_LIBBACKTRACE
namespace {

using line_list = std::vector<source_line>;

void ignore_error(void*, const char*, int) {}

/// libbacktrace takes the file for this process's own program, and so puts one that can be moved where ours
/// is.
std::uintptr_t base_of(const std::string& file) {
  elf_header header{};
  const file_descriptor opened = open_for_reading(file);
  if (::read(opened.get(), &header, sizeof header) != sizeof header || header.e_type == elf_type::executable)
    return 0;
  std::uintptr_t base = 0;
  visit_mapped_modules([&base](const mapped_module& program) {
    base = program.dlpi_addr;
    return false;
  });
  return base;
}

line_list lines_at(backtrace_state* state, std::uintptr_t address) {
  line_list lines;
  const auto add_line = [](void* list, std::uintptr_t, const char* file, int line, const char* function) {
    static_cast<line_list*>(list)->push_back(
        {function != nullptr ? function : "", file != nullptr ? file : "", static_cast<std::uint32_t>(line)});
    return 0;
  };
  backtrace_pcinfo(state, address, add_line, ignore_error, &lines);
  if (lines.empty()) lines.emplace_back();
  // The symbol has the whole name, also where there is no debugging information.
  const auto name_outermost = [](void* list, std::uintptr_t, const char* name, std::uintptr_t,
                                 std::uintptr_t) {
    if (name != nullptr) static_cast<line_list*>(list)->back().function = name;
  };
  backtrace_syminfo(state, address, name_outermost, ignore_error, &lines);
  for (source_line& each : lines)
    each.function = starts_with(each.function, "_Z") ? demangled(each.function) : each.function;
  return lines;
}

}  // namespace

void look_up_lines(const std::string& file, lines_by_offset& lines) {
  // A state cannot be freed, and keeps the pointer to its file's name. A program may be built again in its
  // place.
  static auto& states = *new std::map<std::tuple<std::string, ino_t, time_t, long>, backtrace_state*>;
  struct stat about {};
  // Given a file that is not there, it would read this program instead.
  if (::access(file.c_str(), R_OK) != 0 || ::stat(file.c_str(), &about) != 0 || !S_ISREG(about.st_mode))
    return;
  const auto [known, is_new] =
      states.try_emplace({file, about.st_ino, about.st_mtim.tv_sec, about.st_mtim.tv_nsec});
  if (is_new)
    known->second = backtrace_create_state(std::get<0>(known->first).c_str(), 0, ignore_error, nullptr);
  if (known->second == nullptr) return;
  const std::uintptr_t base = base_of(file);
  for (auto& [offset, found] : lines) found = lines_at(known->second, base + offset);
}
#else
void look_up_lines(const std::string& file, lines_by_offset& lines) { ask_addr2line(file, lines); }
#endif

}  // namespace stacks
