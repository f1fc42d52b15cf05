#include "io/snapshot_reader.hpp"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>
#include <memory>
#include <nlohmann/json.hpp>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/snapshot_format.hpp>

#include "common/input.hpp"
#include "common/output_file.hpp"

namespace io {
namespace {

// The keys are listed once, for the library's writer and for this reader.
using gpuguard::detail::keys_of, gpuguard::detail::snapshot_format;
using nlohmann::json;

constexpr std::size_t largest_file = std::size_t{16} << 20U;
constexpr int deepest_nesting = 32;
constexpr std::size_t longest_list = 200'000;
constexpr std::size_t most_device_module_pairs = 750'000;

/// Windows PowerShell saves redirected output as UTF-16.
std::string as_utf8(std::string text) {
  if (text.size() < 4) return text;
  const std::string_view start(text.data(), 2);
  const bool little = start == "\xFF\xFE" || (text[0] != '\0' && text[1] == '\0');
  const bool big = start == "\xFE\xFF" || (text[0] == '\0' && text[1] != '\0');
  if (!little && !big) return text;

  std::string converted(2 * text.size(), '\0');
  char* in = text.data();
  char* out = converted.data();
  std::size_t in_left = text.size();
  std::size_t out_left = converted.size();
  iconv_t converter = iconv_open("UTF-8", little ? "UTF-16LE" : "UTF-16BE");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  converted.resize(converted.size() - out_left);
  if (in_left != 0 || converted.find('\0') != std::string::npos) {
    throw common::input_error("it is neither UTF-8 nor valid UTF-16: save it as UTF-8");
  }
  return converted;
}

/// Checked on the text, before a million brackets can become a million nodes.
void require_shallow(const std::string& text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > deepest_nesting) {
      throw common::input_error("it is nested more than " + std::to_string(deepest_nesting) + " levels deep");
    }
  }
}

std::string shortened(std::string text, std::size_t longest) {
  return text.size() > longest ? text.erase(longest) + "..." : text;
}

/// A JSON value and where it stands.
class field {
 public:
  field(const json& value, std::string path) : value_(value), path_(std::move(path)) {}

  template <class Value>
  void read(std::optional<Value>& into) const {
    read(into.emplace());
  }

  template <class Value>
  void read(std::vector<Value>& into) const {
    expect(value_.is_array() && value_.size() <= longest_list,
           "a list of at most " + std::to_string(longest_list) + " items");
    for (std::size_t i = 0; i < value_.size(); ++i) {
      field(value_[i], path_ + "[" + std::to_string(i) + "]").read(into.emplace_back());
    }
  }

  void read(std::map<std::string, std::string>& into) const {
    expect(value_.is_object() && value_.size() <= longest_list,
           "an object of at most " + std::to_string(longest_list) + " variables");
    for (const auto& [name, text] : value_.items()) {
      if (!text.is_null()) field(text, path_to(name)).read(into[name]);
    }
  }

  void read(std::string& into) const {
    expect(value_.is_string(), "text in quotes");
    into = value_.get<std::string>();
  }

  void read(bool& into) const {
    expect(value_.is_boolean(), "true or false");
    into = value_.get<bool>();
  }

  void read(double& into) const {
    expect(value_.is_number() && std::fabs(value_.get<double>()) < 1e15, "a number");
    into = value_.get<double>();
  }

  void read(int& into) const {
    expect(is_whole() && std::fabs(value_.get<double>()) <= std::numeric_limits<int>::max(),
           "a whole number that fits 32 bits");
    into = value_.get<int>();
  }

  void read(std::uint64_t& into) const {
    expect(value_.is_number_unsigned() ||
               (is_whole() && value_.get<double>() >= 0 && value_.get<double>() < 1e19),
           "a whole number from 0 up");
    into = value_.get<std::uint64_t>();
  }

  void read(std::chrono::milliseconds& into) const {
    double milliseconds = 0;
    read(milliseconds);
    into = std::chrono::milliseconds(std::llround(milliseconds));
  }

  void read(gpuguard::compute_capability& into) const {
    const auto capability =
        gpuguard::parse_compute_capability(value_.is_string() ? value_.get<std::string>() : value_.dump());
    expect(capability.has_value(), "a compute capability such as \"9.0\"");
    into = *capability;
  }

  template <class Record>
  void read(Record& into) const {
    expect(value_.is_object(), "an object");
    visit_keys(keys_of<Record>{}, [&](const char* key, auto member) {
      const auto found = value_.find(key);
      if (found != value_.end() && !found->is_null()) {
        field(*found, path_to(key)).read(into.*member);
      }
    });
  }

 private:
  [[nodiscard]] std::string path_to(const std::string& key) const {
    return path_.empty() ? key : path_ + "." + key;
  }

  [[nodiscard]] bool is_whole() const {
    return value_.is_number() && std::trunc(value_.get<double>()) == value_.get<double>();
  }

  void expect(bool holds, const std::string& wanted) const {
    if (!holds) {
      throw common::input_error(shortened(path_, 200) + " must be " + wanted + ", not " +
                                shortened(value_.dump(), 60));
    }
  }

  const json& value_;
  std::string path_;
};

json parse_json(const std::string& text) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) throw common::input_error("it is empty");
  require_shallow(text);
  try {
    return json::parse(text);
  } catch (const json::exception& failure) {
    const std::string reason = failure.what();
    throw common::input_error("it is not valid JSON: " +
                              shortened(reason.substr(reason.find("] ") + 2), 240));
  }
}

void require_snapshot(const json& document) {
  if (!document.is_object()) throw common::input_error("it is not a snapshot: it must be a JSON object");
  if (document.contains("findings") || document.contains("scopes")) {
    throw common::input_error("it is a report, not a snapshot: write one with --save");
  }
  if (!document.empty() && !document.contains("format") && !document.contains("driver") &&
      !document.contains("devices")) {
    throw common::input_error("it is not a snapshot: it has none of the keys format, driver and devices");
  }
  int format = snapshot_format;
  if (document.contains("format")) field(document["format"], "format").read(format);
  if (format != snapshot_format) {
    throw common::input_error("it has format " + std::to_string(format) +
                              ", and this gpuguard-doctor reads format " + std::to_string(snapshot_format) +
                              ": upgrade gpuguard");
  }
}

std::string read_input(const std::string& path) {
  const int descriptor = common::open_input(path);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      ::fdopen(descriptor, "r"), [](std::FILE* open) { return std::fclose(open); });
  if (!file) throw common::input_error(std::strerror(errno));

  std::string text;
  std::array<char, 65536> block{};
  while (std::feof(file.get()) == 0) {
    const std::size_t got = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) throw common::input_error(std::strerror(errno));
    text.append(block.data(), got);
    if (text.size() > largest_file) break;
  }
  return text;
}

}  // namespace

gpuguard::snapshot parse_snapshot(std::string text) {
  if (text.size() > largest_file) throw common::input_error("it is larger than 16 MiB");
  const json document = parse_json(as_utf8(std::move(text)));
  require_snapshot(document);
  gpuguard::snapshot host;
  field(document, "").read(host);

  std::size_t judged = 1 + host.other_cudnn.size();
  if (host.modules) {
    for (const gpuguard::module_snapshot& module : *host.modules) {
      judged += 1;
      for (const gpuguard::container_group& code : module.containers) judged += 1 + code.targets.size() / 16;
    }
  }
  if (host.devices.size() * judged > most_device_module_pairs) {
    throw common::input_error("it has more than 750,000 pairs of a device and a module or container group");
  }
  return host;
}

gpuguard::snapshot load_snapshot(const std::string& path) {
  try {
    return parse_snapshot(read_input(path));
  } catch (const common::input_error& failure) {
    throw common::input_error("cannot replay " + path + ": " + failure.what());
  }
}

void require_replayable(const gpuguard::snapshot& host) {
  try {
    parse_snapshot(to_json(host));
  } catch (const common::input_error& failure) {
    throw common::input_error(std::string("the snapshot is saved, but --replay will refuse it, as ") +
                              failure.what() + ": scan fewer files at once");
  }
}

void require_replaceable(const std::string& path) {
  if (!common::would_overwrite(path)) return;
  try {
    parse_snapshot(read_input(path));
  } catch (const common::input_error&) {
    throw common::input_error("will not overwrite " + path +
                              ", which is not a snapshot: give --save another name");
  }
}

}  // namespace io
