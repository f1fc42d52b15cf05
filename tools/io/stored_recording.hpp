#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include <gpuguard/recording.hpp>

namespace io {

/// Reads what `gpuguard::to_json(recording)` writes. Whatever is wrong is an `input_error`.
class stored_recording {
 public:
  static constexpr const char* format_key = "gpuguard_recording";

  /// These are too long to be held as JSON.
  static bool is_table(std::string_view key) { return key == "work" || key == "calls" || key == "ranges"; }

  void add_row(std::string_view table, const std::vector<std::int64_t>& row);
  [[nodiscard]] std::size_t size() const { return run_.work.size() + run_.calls.size() + run_.ranges.size(); }
  /// `header` has all the other keys.
  gpuguard::recording finish(const nlohmann::json& header);

 private:
  gpuguard::recording run_;
  /// Kept back, as a later format or another kind of file is the better explanation.
  std::string first_fault_;
};

}  // namespace io
