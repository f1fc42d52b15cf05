#include "io/python_inputs.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>
#include <vector>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/stdx.hpp>

#include "common/find_program.hpp"
#include "common/input.hpp"
#include "common/subprocess.hpp"
#include "io/snapshot_reader.hpp"
#include "unpack_wheels.hpp"

namespace io {
namespace {

namespace fs = std::filesystem;
using gpuguard::detail::ends_with, gpuguard::detail::real_path, gpuguard::detail::starts_with;
using nlohmann::json;

/// A Python program that answers in JSON. It may keep temporary files until this object ends.
class python_program {
 public:
  explicit python_program(const std::vector<std::string>& words) try : name_(words.front()), program_(words) {
  } catch (const std::system_error& failure) {
    throw common::input_error("cannot run " + words.front() +
                              ", which reads wheels and environments: " + failure.code().message());
  }

  /// The first line that is a JSON object: a site's start-up files may print others.
  [[nodiscard]] json answer() const {
    while (const std::optional<std::string> line = program_.read_line()) {
      if (json parsed = json::parse(*line, nullptr, false); parsed.is_object()) return parsed;
    }
    throw common::input_error(name_ + " ended without an answer");
  }

 private:
  std::string name_;
  common::piped_program program_;
};

std::vector<std::string> entries_ending(const std::string& directory, const char* suffix) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, ignored)) {
    if (ends_with(entry.path().native(), suffix)) paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

/// Only the interpreter knows what PYTHONPATH, .pth files and the user's own packages add.
std::vector<std::string> package_directories(const std::string& interpreter) {
  // It drops the working directory first, where a json.py may lie.
  const python_program python({fs::absolute(interpreter), "-c",
                               "import sys; sys.path = [p for p in sys.path if p]; import json; "
                               "print(json.dumps({'path': sys.path}))"});
  std::vector<std::string> directories;
  for (const std::string& directory : python.answer().value("path", std::vector<std::string>())) {
    const bool is_site = ends_with(directory, "-packages") && !entries_ending(directory, "").empty();
    if (is_site || !entries_ending(directory, ".dist-info").empty()) directories.push_back(directory);
  }
  return directories;
}

/// Python imports the first package of a name, so a later directory counts without its namesakes.
std::vector<std::string> without_shadowed(const std::vector<std::string>& directories) {
  std::vector<std::string> paths;
  std::set<fs::path> taken;
  for (const std::string& directory : directories) {
    std::vector<std::string> fresh;
    bool has_namesake = false;
    for (const std::string& entry : entries_ending(directory, "")) {
      if (std::error_code ignored; !fs::is_directory(entry, ignored) || ends_with(entry, "__pycache__"))
        continue;
      const bool is_fresh = taken.insert(fs::path(entry).filename()).second;
      if (is_fresh) fresh.push_back(entry);
      has_namesake = has_namesake || !is_fresh;
    }
    if (!has_namesake) fresh = {directory};
    paths.insert(paths.end(), fresh.begin(), fresh.end());
  }
  return paths;
}

/// What a virtual environment takes from elsewhere. One whose interpreter does not run here has its own files
/// alone.
std::vector<std::string> borrowed_by(const std::string& environment) try {
  if (::access((environment + "/pyvenv.cfg").c_str(), F_OK) != 0) return {};
  std::vector<std::string> paths = without_shadowed(package_directories(environment + "/bin/python"));
  const auto is_own = [&](const std::string& path) {
    return starts_with(real_path(path), real_path(environment) + "/");
  };
  gpuguard::detail::stdx::erase_if(paths, is_own);
  return paths;
} catch (const common::input_error&) {
  return {};
}

/// Names the files after their wheels, as the unpacked ones will be gone.
void rename_unpacked(json& value, const json& unpacked) {
  if (value.is_structured()) {
    for (json& member : value) rename_unpacked(member, unpacked);
  }
  const std::string root = unpacked["root"].get<std::string>() + "/";
  if (!value.is_string() || !starts_with(value.get<std::string>(), root)) return;
  const std::string path = value;
  value = unpacked["shown"].value(path, path.substr(path.find('/', root.size()) + 1));
}

}  // namespace

gpuguard::snapshot take_snapshot_with_python(gpuguard::file_selection files,
                                             const gpuguard::requirements& needs) {
  std::vector<std::string> wheels;
  const auto add = [](std::vector<std::string>& to, const std::vector<std::string>& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  for (const std::string& path : std::exchange(files.paths, {})) {
    if (std::error_code ignored; ends_with(path, ".whl") && !fs::is_directory(path, ignored)) {
      wheels.push_back(path);
    } else if (common::is_interpreter(path)) {
      const std::vector<std::string> directories = package_directories(path);
      if (directories.empty())
        throw common::input_error("there is nothing to judge: " + path + " has no packages");
      add(files.paths, without_shadowed(directories));
    } else {
      add(files.paths, borrowed_by(path));
      add(wheels, entries_ending(path, ".whl"));
      files.paths.push_back(path);
    }
  }
  if (wheels.empty()) return gpuguard::take_snapshot_of(files, needs);

  wheels.insert(wheels.begin(), {"python3", "-I", "-c", unpack_wheels_source});
  const python_program unpacker(wheels);
  const json unpacked = unpacker.answer();
  if (unpacked.contains("error")) throw common::input_error(unpacked["error"].get<std::string>());
  files.paths.push_back(unpacked["root"]);
  json host = json::parse(to_json(gpuguard::take_snapshot_of(files, needs)));
  rename_unpacked(host, unpacked);
  return parse_snapshot(host.dump());
}

}  // namespace io
