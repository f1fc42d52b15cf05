#include "find_program.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <gpuguard/detail/base/text.hpp>

#include "python_inputs.hpp"

namespace command {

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

std::string interpreter_of(const std::string& program) {
  if (doctor::is_interpreter(program)) return program;
  std::string line(256, '\0');
  std::ifstream(program).read(line.data(), static_cast<std::streamsize>(line.size()));
  if (line.rfind("#!", 0) != 0) return {};
  for (const std::string& word : gpuguard::detail::split(line.substr(2, line.find('\n') - 2), " \t\r")) {
    if (std::string path = find_program(word); doctor::is_interpreter(path)) return path;
  }
  return {};
}

}  // namespace command
