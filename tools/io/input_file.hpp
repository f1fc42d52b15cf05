#pragma once

#include <cstdint>
#include <streambuf>
#include <string>
#include <vector>

struct gzFile_s;

namespace io {

/// A file or a pipe, plain or gzipped, as a stream of bytes. Whatever goes wrong is an `input_error`.
class input_file : public std::streambuf {
 public:
  /// "-" is standard input.
  explicit input_file(const std::string& path);
  input_file(const input_file&) = delete;
  input_file& operator=(const input_file&) = delete;
  ~input_file() override;

  /// The parser keeps all that it has read since its last value, so that must be bounded.
  void note_value() { since_value_ = 0; }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] bool is_empty() const { return has_ended_ && total_ == 0; }

 private:
  int_type underflow() override;

  gzFile_s* file_ = nullptr;
  std::vector<char> block_;
  std::uint64_t total_ = 0;
  std::uint64_t since_value_ = 0;
  bool has_ended_ = false;
};

}  // namespace io
