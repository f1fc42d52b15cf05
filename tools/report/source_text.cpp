#include "report/source_text.hpp"

#include <filesystem>
#include <fstream>
#include <string>

#include <gpuguard/detail/explain/kinds.hpp>

namespace reporting {

void add_source_text(gpuguard::explanation& why) {
  using namespace gpuguard::detail;
  constexpr std::size_t longest = 160;
  for (gpuguard::line_total& each : why.lines) {
    // A recording may come from anyone, and must not have other files quoted.
    const std::string extension = std::filesystem::path(each.path).extension();
    std::error_code ignored;
    if (!is_any_of(extension, {".py", ".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp"}) ||
        !std::filesystem::is_regular_file(each.path, ignored))
      continue;
    std::ifstream file(each.path);
    std::string text;
    std::uint32_t line = 0;
    while (line < each.line && std::getline(file, text)) ++line;
    if (line == each.line) each.text = shortened(std::string(trim(text)), longest);
  }
  for (gpuguard::explanation& other : why.others) add_source_text(other);
}

}  // namespace reporting
