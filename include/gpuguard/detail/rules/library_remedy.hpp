#pragma once

#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// "torch" from "torch>=2".
inline std::string project_of(std::string_view requirement) {
  return std::string(requirement.substr(0, requirement.find_first_of("=<>~![")));
}

inline std::string path_remedy(const std::string& stranger, const std::string& own) {
  return cat("take ", directory_of(stranger), " out of LD_LIBRARY_PATH, or put ", directory_of(own),
             " before it");
}

/// Plain `pip install` skips a wheel that is listed, whatever has become of its files. Empty if no wheel is
/// known.
__attribute__((cold)) inline std::string pip_remedy(const library_snapshot& library) {
  if (library.requirements.empty()) return "";
  std::string rivals;
  for (const std::string& owner : library.listed_by) {
    if (project_of(owner) != project_of(library.requirements.front()))
      append_item(rivals, project_of(owner), " ");
  }
  std::string command = cat(rivals.empty() ? "" : cat("pip uninstall -y ", rivals, " && "),
                            "pip install --force-reinstall --no-deps");
  for (const std::string& requirement : library.requirements) command += cat(" '", requirement, "'");
  return rivals.empty() ? command : cat(command, "; what needs ", rivals, " belongs in another environment");
}

/// How to get the right copy of a library loaded. Empty if nothing particular is known.
inline std::string remedy_for(const library_snapshot& library) {
  if (library.own_copy.empty()) return pip_remedy(library);
  if (library.found_through == "LD_PRELOAD") return cat("take ", library.path, " out of LD_PRELOAD");
  if (library.found_through == "LD_LIBRARY_PATH") return path_remedy(library.path, library.own_copy);
  return cat("load the right one first: LD_PRELOAD=", library.own_copy);
}

GPUGUARD_DETAIL_END_INTERNAL
