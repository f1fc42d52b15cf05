#include "common/find_program.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <gpuguard/detail/base/files.hpp>

namespace common {

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return ::access(name.c_str(), F_OK) == 0 ? name : "";
  const char* path = std::getenv("PATH");
  std::istringstream directories(path != nullptr ? path : "/bin:/usr/bin");
  for (std::string directory; std::getline(directories, directory, ':');) {
    std::string candidate = (std::filesystem::path(directory.empty() ? "." : directory) / name).string();
    if (std::error_code ignored;
        std::filesystem::is_regular_file(candidate, ignored) && ::access(candidate.c_str(), X_OK) == 0)
      return candidate;
  }
  return {};
}

bool is_interpreter(const std::string& path) {
  const std::string_view name = gpuguard::detail::file_name(path);
  const std::string_view word = name.substr(0, name.find_first_of("0123456789"));
  std::error_code ignored;
  return (word == "python" || word == "pypy") &&
         name.find_first_not_of("0123456789.t", word.size()) == std::string_view::npos &&
         std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

std::string interpreter_of(const std::string& program) {
  if (is_interpreter(program)) return program;
  std::string line(256, '\0');
  std::ifstream(program).read(line.data(), static_cast<std::streamsize>(line.size()));
  if (line.rfind("#!", 0) != 0) return {};
  for (const std::string& word : gpuguard::detail::split(line.substr(2, line.find('\n') - 2), " \t\r")) {
    if (std::string path = find_program(word); is_interpreter(path)) return path;
  }
  return {};
}

}  // namespace common
