#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "hangs/saved_state.hpp"
#include "pulse/saved_pulse.hpp"

namespace hangs {

inline constexpr const char* state_suffix = ".progress";
inline constexpr const char* pulse_suffix = ".pulse";
/// Beside a pulse's file, `gpuguard status` asks for a window with the first, and gets its recording in the
/// second.
inline constexpr const char* request_suffix = ".request";
inline constexpr const char* answer_suffix = ".answer";

inline std::string with_suffix(const std::string& path, const char* suffix) {
  return path.substr(0, path.rfind('.')) + suffix;
}

struct unreadable_state : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws `unreadable_state`, which says what is wrong with the file.
saved_state parse_state(const std::string& text);
/// It waits out a write that is under way.
saved_state read_state(const std::string& path);
pulse::saved_pulse read_pulse(const std::string& path);

/// One process's file in one directory. It is rewritten in place: that needs no new room on the disk, and
/// spares a shared file system's directory. It is not mapped, since a full disk or a truncation would then
/// kill the process.
class state_file {
 public:
  state_file(const std::string& directory, const process_identity& process,
             const char* suffix = state_suffix);

  /// Returns 0 or an errno value.
  int write(const saved_state& state);
  int write(const pulse::saved_pulse& state);

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  [[nodiscard]] int write_text(std::string text, std::size_t usual_room) const;

  std::string path_;
  std::uint64_t writes_ = 0;
};

}  // namespace hangs
