#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Calls `visit(name, is_link)` for each entry. Returns 0 or an errno value. It avoids <filesystem>, which
/// g++ 8 keeps in another library.
template <class Visit>
int visit_directory(const std::string& directory, Visit visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(directory.c_str()),
                                                    [](DIR* open) { return ::closedir(open); });
  if (!listing) return errno;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(listing.get());
    if (entry == nullptr) return errno;
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    struct stat status {};
    visit(name, entry->d_type == DT_UNKNOWN
                    ? ::lstat(cat(directory, "/", name).c_str(), &status) == 0 && S_ISLNK(status.st_mode)
                    : entry->d_type == DT_LNK);
  }
}

GPUGUARD_DETAIL_END_INTERNAL
