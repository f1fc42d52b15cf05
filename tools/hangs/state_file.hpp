#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "hangs/saved_state.hpp"

namespace hangs {

inline constexpr const char* state_suffix = ".progress";

struct unreadable_state : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws `unreadable_state`, which says what is wrong with the file.
saved_state parse_state(const std::string& text);
/// It waits out a write that is under way.
saved_state read_state(const std::string& path);

/// One process's file in one directory. It is rewritten in place: that needs no new room on the disk, and
/// spares a shared file system's directory. It is not mapped, since a full disk or a truncation would then
/// kill the process.
class state_file {
 public:
  state_file(const std::string& directory, const process_identity& process);

  /// Returns 0 or an errno value.
  int write(const saved_state& state);

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::uint64_t writes_ = 0;
};

}  // namespace hangs
