#pragma once

#include <chrono>
#include <string>

#include <gpuguard/explain.hpp>

namespace command {

/// The memory of one process over its whole life, as the process hands it over.
class process_memory {
 public:
  /// Throws `input_error`.
  void load(const std::string& path);
  /// The process has gone. Unless it has said so itself, a signal has ended it.
  void note_end();

  [[nodiscard]] bool has_ended() const { return latest_.memory.has_ended; }
  [[nodiscard]] bool has_died_of_it() const;
  /// Whether an explanation could find anything. It is quick.
  [[nodiscard]] bool looks_troubled() const;

  /// The steps of that window are taken for those of the whole run.
  void learn_steps(const gpuguard::recording& window);
  [[nodiscard]] bool knows_steps() const { return step_.count() > 0; }

  /// A recording that has only memory, with its lines named.
  [[nodiscard]] gpuguard::recording alone() const;

  /// It has changed since it was last judged.
  bool is_fresh = false;

 private:
  gpuguard::recording latest_;
  std::chrono::nanoseconds step_{0};
  std::chrono::nanoseconds steady_since_{0};
};

/// Puts the memory of `alone` in the place of the window's own.
void add_memory(gpuguard::recording& window, const gpuguard::recording& alone);

}  // namespace command
