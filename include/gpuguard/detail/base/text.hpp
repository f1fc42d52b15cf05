// Building and parsing text.

#pragma once

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <gpuguard/detail/base/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One argument of `cat`: text, or an integer to be written in decimal. It is two words, since every message
/// in the library builds several.
class text_piece {
 public:
  text_piece(const char* text) : text_(text), size_(up_to_nul) {}
  text_piece(std::string_view text) : text_(text.data()), size_(text.size()) {}
  text_piece(const std::string& text) : text_(text.data()), size_(text.size()) {}
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  text_piece(Integer number)
      : number_(static_cast<std::uint64_t>(number)),
        size_(std::is_signed_v<Integer> ? signed_number : unsigned_number) {}

  void append_to(std::string& out) const {
    if (size_ == unsigned_number || size_ == signed_number) {
      const bool is_negative = size_ == signed_number && static_cast<std::int64_t>(number_) < 0;
      if (is_negative) out += '-';
      out += std::to_string(is_negative ? 0 - number_ : number_);
    } else if (text_ != nullptr) {
      size_ == up_to_nul ? out.append(text_) : out.append(text_, size_);
    }
  }

 private:
  static constexpr std::size_t up_to_nul = SIZE_MAX;
  static constexpr std::size_t signed_number = SIZE_MAX - 1;
  static constexpr std::size_t unsigned_number = SIZE_MAX - 2;

  union {
    const char* text_;
    std::uint64_t number_;
  };
  std::size_t size_;
};

// Out of line, and cold so that the code round each of hundreds of messages is compiled for size, which is
// quicker.
__attribute__((noinline, cold)) inline std::string cat_pieces(std::initializer_list<text_piece> pieces) {
  std::string out;
  for (const text_piece& piece : pieces) piece.append_to(out);
  return out;
}

template <class... Pieces>
std::string cat(const Pieces&... pieces) {
  return cat_pieces({text_piece(pieces)...});
}

/// Adds `item` to a list that is held as text.
__attribute__((noinline)) inline void append_item(std::string& list, std::string_view item,
                                                  std::string_view separator = ", ") {
  if (!list.empty()) list += separator;
  list += item;
}

inline std::string join(const std::vector<std::string>& items, std::string_view separator = ", ") {
  std::string out;
  for (const std::string& item : items) append_item(out, item, separator);
  return out;
}

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline bool ends_with(std::string_view text, std::string_view suffix) {
  return text.size() >= suffix.size() && text.substr(text.size() - suffix.size()) == suffix;
}

__attribute__((noinline)) inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (contains(text, part)) return true;
  }
  return false;
}

template <class Range, class Value>
bool holds(const Range& range, const Value& value) {
  return std::count(std::begin(range), std::end(range), value) != 0;
}

__attribute__((noinline)) inline std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

/// The parts between any of `separators`; empty parts are dropped.
inline std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) parts.push_back(std::string(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

inline std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

__attribute__((noinline)) inline std::string lower_case(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

/// Nothing unless the whole of `text` is a number that fits.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text, int base = 10) {
  Integer value{};
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (parsed.ec != std::errc{} || parsed.ptr != text.data() + text.size()) return std::nullopt;
  return value;
}

__attribute__((noinline)) inline std::string hex(std::uint64_t value, int digits) {
  std::string out;
  for (int shift = 4 * (digits - 1); shift >= 0; shift -= 4) {
    out += "0123456789abcdef"[(value >> shift) & 0xFU];
  }
  return out;
}

/// A number with a decimal point, whatever the application's locale; "?" unless it is finite.
inline std::string fixed(double value, int decimals) {
  if (!std::isfinite(value)) return "?";
  const double scaled = std::round(std::fabs(value) * std::pow(10.0, decimals));
  if (scaled >= 1e19) return fixed(value / 1e6, 0) + "000000";
  std::string digits = std::to_string(static_cast<std::uint64_t>(scaled));
  const auto width = static_cast<std::size_t>(decimals);
  if (digits.size() <= width) digits.insert(0, width + 1 - digits.size(), '0');
  if (width > 0) digits.insert(digits.size() - width, ".");
  return value < 0 && scaled > 0 ? "-" + digits : digits;
}

/// Three significant digits, in the largest of `units` that leaves the value at 1 or more.
__attribute__((noinline)) inline std::string scaled_text(double value, double step,
                                                         std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= step - 0.5 && unit + 1 != units.end(); ++unit) value /= step;
  const bool whole = value >= 99.95 || (unit == units.begin() && value == std::floor(value));
  return fixed(value, whole ? 0 : (value >= 9.995 ? 1 : 2)) + *unit;
}

inline std::string bytes_text(std::uint64_t bytes) {
  return scaled_text(static_cast<double>(bytes), 1024,
                     {" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"});
}

inline std::string rate_text(double bytes_per_second) {
  return scaled_text(bytes_per_second, 1000, {" B/s", " kB/s", " MB/s", " GB/s", " TB/s"});
}

/// 12080 is "12.8".
__attribute__((noinline)) inline std::string cuda_version_text(int version) {
  return cat(version / 1000, ".", version % 1000 / 10);
}

/// "1 file", "2 files".
__attribute__((noinline)) inline std::string counted(std::uint64_t count, std::string_view noun) {
  return cat(count, " ", noun, count == 1 ? "" : "s");
}

inline std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

inline std::string directory_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "." : std::string(path.substr(0, std::max<std::size_t>(slash, 1)));
}

/// How many slips of the hand lie between two words: a letter added, dropped or changed, or two swapped.
/// Anything beyond two comes back as 3.
inline int typing_distance(std::string_view a, std::string_view b, int budget = 2) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  const auto over_budget = static_cast<std::size_t>(budget) + 1;
  if (a.empty() || b.empty()) return static_cast<int>(std::min(a.size() + b.size(), over_budget));
  if (budget == 0) return 1;
  int rest =
      std::min({typing_distance(a.substr(1), b, budget - 1), typing_distance(a, b.substr(1), budget - 1),
                typing_distance(a.substr(1), b.substr(1), budget - 1)});
  if (a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0]) {
    rest = std::min(rest, typing_distance(a.substr(2), b.substr(2), budget - 1));
  }
  return rest + 1;
}

/// The CPUs of a list such as "0-3,8".
inline cpu_set_t cpus_in(std::string_view list) {
  cpu_set_t cpus{};
  for (const std::string_view range : split(list, ", \n")) {
    const std::size_t dash = range.find('-');
    const auto first = parse_integer<std::uint64_t>(range.substr(0, dash));
    const auto last = parse_integer<std::uint64_t>(range.substr(dash + 1));
    if (!first || !last) continue;
    for (std::size_t cpu = *first; cpu <= *last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

inline int count_cpus(std::string_view list) {
  const cpu_set_t cpus = cpus_in(list);
  return CPU_COUNT(&cpus);
}

inline bool share_a_cpu(std::string_view one, std::string_view other) {
  return count_cpus(cat(one, ",", other)) < count_cpus(one) + count_cpus(other);
}

inline constexpr const char* duration_advice = "write it as 500ms, 30s, 10m or 1h";

/// It takes times from 0 to a year. A bare number is seconds.
inline std::optional<std::chrono::milliseconds> parse_duration(const std::string& text) {
  char* rest = nullptr;
  double milliseconds = std::strtod(text.c_str(), &rest);
  const std::string unit = lower_case(trim(rest));
  if (unit.empty() || unit == "s" || unit == "sec") {
    milliseconds *= 1e3;
  } else if (unit == "m" || unit == "min" || unit == "h") {
    milliseconds *= unit == "h" ? 3600e3 : 60e3;
  } else if (unit != "ms") {
    return std::nullopt;
  }
  constexpr double a_year = 365 * 24 * 3600e3;
  if (rest == text.c_str() || std::isnan(milliseconds) || milliseconds < 0 || milliseconds > a_year)
    return std::nullopt;
  return std::chrono::milliseconds(std::llround(std::ceil(milliseconds)));
}

/// 64-bit FNV-1a in hex. Stored files hold it, so it must never change.
inline std::string fingerprint(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001B3U;
  return hex(hash, 16);
}

GPUGUARD_DETAIL_END_INTERNAL
