#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include <gpuguard/detail/system/files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Part of an open file, or of memory. Every read is bounds-checked, since the bytes are not to be trusted.
/// Files are read rather than mapped: that adds nothing to the process's memory, and survives truncation.
class byte_range {
 public:
  explicit byte_range(std::string_view memory) : memory_(memory.data()), size_(memory.size()) {}

  /// Nothing unless `file` is a regular file.
  static std::optional<byte_range> of(const file_descriptor& file) {
    struct stat status {};
    if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return byte_range(file.get(), static_cast<std::uint64_t>(status.st_size));
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  [[nodiscard]] std::optional<byte_range> slice(std::uint64_t at, std::uint64_t length) const {
    if (!covers(at, length)) return std::nullopt;
    byte_range part = *this;
    part.start_ += at;
    part.size_ = length;
    return part;
  }

  template <class Record>
  [[nodiscard]] std::optional<Record> read(std::uint64_t at) const {
    static_assert(std::is_trivially_copyable_v<Record>);
    Record record{};
    if (!covers(at, sizeof record) || !copy(at, reinterpret_cast<char*>(&record), sizeof record)) {
      return std::nullopt;
    }
    return record;
  }

  [[nodiscard]] std::optional<std::string> read_text(std::uint64_t at, std::uint64_t length) const {
    if (!covers(at, length) || length > largest_read) return std::nullopt;
    std::string text(length, '\0');
    if (!copy(at, text.data(), text.size())) return std::nullopt;
    return text;
  }

  /// Up to `length` bytes; fewer at the end of the range.
  [[nodiscard]] std::string read_up_to(std::uint64_t at, std::uint64_t length) const {
    return at < size_ ? read_text(at, std::min(length, size_ - at)).value_or("") : "";
  }

  [[nodiscard]] bool starts_with(std::string_view magic) const {
    return read_up_to(0, magic.size()) == magic;
  }

  /// Where `text` first stands.
  [[nodiscard]] std::optional<std::uint64_t> find(std::string_view text) const {
    constexpr std::uint64_t block = std::uint64_t{64} << 10U;
    for (std::uint64_t at = 0; at < size_; at += block) {
      const std::string part = read_up_to(at, block + text.size());
      if (const void* hit = ::memmem(part.data(), part.size(), text.data(), text.size())) {
        return at + static_cast<std::uint64_t>(static_cast<const char*>(hit) - part.data());
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr std::uint64_t largest_read = std::uint64_t{64} << 20U;

  byte_range(int file, std::uint64_t length) : file_(file), size_(length) {}

  [[nodiscard]] bool covers(std::uint64_t at, std::uint64_t length) const {
    return at <= size_ && length <= size_ - at;
  }

  bool copy(std::uint64_t at, char* into, std::size_t length) const {
    if (length > 0 && memory_ != nullptr) {
      std::memcpy(into, memory_ + start_ + at, length);
      return true;
    }
    for (std::size_t done = 0; done < length;) {
      const ssize_t got = ::pread(file_, into + done, length - done, static_cast<off_t>(start_ + at + done));
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) return false;
      done += static_cast<std::size_t>(got);
    }
    return true;
  }

  const char* memory_ = nullptr;
  int file_ = -1;
  std::uint64_t start_ = 0;
  std::uint64_t size_ = 0;
};

/// The NUL-terminated text at `at` in a string table; empty if `at` lies outside it.
inline std::string_view text_at(std::string_view table, std::uint64_t at) {
  // A table without terminators must not make each of its many names cost the whole table.
  constexpr std::size_t longest = 4096;
  if (at >= table.size()) return {};
  const std::string_view rest = table.substr(at, longest);
  return rest.substr(0, rest.find('\0'));
}

GPUGUARD_DETAIL_END_INTERNAL
