// The tuning cache's format, and sharing its file between processes.

#pragma once

#include <sys/file.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/sysfs.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/tuning/candidates.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The current context's GPU model and driver, in words. Cards of one name can differ in their processors.
inline std::string current_platform() {
  const driver_api& api = driver();
  int device = 0;
  int processors = 0;
  int version = 0;
  std::array<char, 256> name{};
  api.context_device(&device);
  api.device_name(name.data(), static_cast<int>(name.size()) - 1, device);
  api.device_attribute(&processors, cu::attribute_processors, device);
  api.version(&version);
  const std::string module = kernel_module_version();
  return cat(name.data(), ", ", processors, " SMs, driver ", module, module.empty() ? "" : " ", "for CUDA ",
             cuda_version_text(version));
}

// The text of a tuning cache, as docs/benchmark-mode.md describes it. Later releases must go on reading it.

inline constexpr std::string_view cache_signature = "gpuguard tuning cache, format ";
inline constexpr int cache_format = 1;

struct cache_key {
  std::string operation;
  std::string shape;
  /// The GPU model and the versions. A plan for another platform is stale here, and may serve another host.
  std::string platform;

  [[nodiscard]] bool same_problem(const cache_key& other) const {
    return operation == other.operation && shape == other.shape;
  }
  bool operator<(const cache_key& other) const {
    if (operation != other.operation) return operation < other.operation;
    return shape != other.shape ? shape < other.shape : platform < other.platform;
  }
};

using cached_plans = std::map<cache_key, race_result>;

struct cache_content {
  cached_plans plans;
  std::size_t damaged_lines = 0;
  /// Why the file must be neither used nor replaced.
  std::string refusal;
};

inline std::string escaped_field(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    out += byte < 0x20 || c == '%' ? "%" + hex(byte, 2) : std::string(1, c);
  }
  return out;
}

inline std::vector<std::string> unescaped_fields(std::string_view line) {
  std::vector<std::string> fields(1);
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\t') {
      fields.emplace_back();
    } else if (line[at] == '%') {
      fields.back() +=
          static_cast<char>(parse_integer<unsigned char>(line.substr(at + 1, 2), 16).value_or(0));
      at += 2;
    } else {
      fields.back() += line[at];
    }
  }
  return fields;
}

inline std::string cache_text(const cached_plans& plans) {
  std::string text = cat(cache_signature, cache_format, "\n");
  for (const auto& [key, plan] : plans) {
    const std::string line =
        cat(escaped_field(key.operation), "\t", escaped_field(key.shape), "\t", escaped_field(key.platform),
            "\t", escaped_field(plan.winner), "\t", plan.time.count(), "\t", plan.heuristic_time.count());
    text += cat(line, "\t", fingerprint(line), "\n");
  }
  return text;
}

/// Returns false if the line is damaged.
inline bool parse_cache_line(std::string_view line, cached_plans& plans) {
  const std::vector<std::string> fields = unescaped_fields(line);
  if (fields.size() != 7 || trim(fields[6]) != fingerprint(line.substr(0, line.rfind('\t')))) return false;
  const auto time = parse_integer<std::int64_t>(fields[4]);
  const auto heuristic_time = parse_integer<std::int64_t>(fields[5]);
  if (time < 0 || heuristic_time < 0) return false;
  plans[{fields[0], fields[1], fields[2]}] = {fields[3], std::chrono::nanoseconds(*time),
                                              std::chrono::nanoseconds(*heuristic_time)};
  return true;
}

inline cache_content parse_cache(std::string_view text) {
  cache_content content;
  if (starts_with(text, "\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::vector<std::string> lines = split(text, "\r\n");
  if (lines.empty()) return content;
  const std::string_view heading = trim(lines.front());
  const auto format = starts_with(heading, cache_signature)
                          ? parse_integer<int>(heading.substr(cache_signature.size()))
                          : std::nullopt;
  if (format != cache_format) {
    content.refusal = format > cache_format ? cat("it has format ", *format, ", from a newer gpuguard")
                                            : "it is not a tuning cache, or not in UTF-8";
    return content;
  }
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (!trim(lines[i]).empty() && !parse_cache_line(lines[i], content.plans)) ++content.damaged_lines;
  }
  return content;
}

/// Keeps other writers from a file that each of them replaces by renaming. The kernel frees it if the process
/// dies.
class file_lock {
 public:
  /// Makes the file, empty, if there is none.
  file_lock(const std::string& path, std::chrono::milliseconds patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!try_lock(path) && failure_.empty()) {
      if (std::chrono::steady_clock::now() > deadline) failure_ = "another process is keeping it locked";
      constexpr unsigned pause_us = 2000;
      ::usleep(pause_us);
    }
  }
  file_lock(const file_lock&) = delete;
  file_lock& operator=(const file_lock&) = delete;
  /// Closing is not enough: a child forked meanwhile shares the lock.
  ~file_lock() {
    if (*file_) ::flock(file_->get(), LOCK_UN);
  }

  /// Empty if the lock is held.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  bool try_lock(const std::string& path) {
    // NFS locks only what is open for writing.
    file_.emplace(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
    struct stat held {};
    if (!*file_ || ::fstat(file_->get(), &held) != 0) return retry_unless_lasting("");
    // Root could write to it all the same, against the wish of whoever made it read-only.
    if ((held.st_mode & 0222U) == 0) {
      failure_ = "it is read-only";
      return false;
    }
    if (::flock(file_->get(), LOCK_EX | LOCK_NB) != 0)
      return retry_unless_lasting("its file system gives no lock: ");
    // The writer before us may have renamed another file into its place.
    struct stat named {};
    if (::stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) return true;
    ::flock(file_->get(), LOCK_UN);
    return false;
  }

  bool retry_unless_lasting(const char* context) {
    if (errno != EWOULDBLOCK && errno != EINTR && errno != ESTALE)
      failure_ = cat(context, std::strerror(errno));
    return false;
  }

  std::optional<file_descriptor> file_;
  std::string failure_;
};

/// A tuning cache that many processes share. Whatever goes wrong with it is a warning, and costs only time.
/// Thread-safe.
class cache_file {
 public:
  static constexpr std::size_t most_bytes = std::size_t{16} << 20U;

  /// An empty path means no cache.
  explicit cache_file(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] std::optional<race_result> find(const cache_key& key) {
    if (path_.empty()) return std::nullopt;
    const std::lock_guard lock(mutex_);
    // Another rank may have added it since.
    if (known_.plans.count(key) == 0) refresh();
    if (const auto found = known_.plans.find(key); found != known_.plans.end()) return found->second;
    const auto other = known_.plans.lower_bound({key.operation, key.shape, ""});
    if (other != known_.plans.end() && other->first.same_problem(key)) {
      warn("stale", cat("was tuned for ", other->first.platform, "; tuning again for ", key.platform));
    }
    return std::nullopt;
  }

  void note_unusable(const cache_key& key, const race_result& plan) const {
    warn("unusable",
         cat("names '", plan.winner, "' for '", key.operation, "', which cannot be used here; tuning again"));
  }

  /// What cannot be saved now is tried again with the next plan.
  void add(const cache_key& key, const race_result& plan) {
    if (path_.empty()) return;
    const std::lock_guard lock(mutex_);
    unsaved_[key] = plan;
    // Checked before the lock too, which would open a stranger's file for writing.
    refresh();
    if (!known_.refusal.empty()) return;
    const std::string failure = merge_unsaved();
    if (!failure.empty())
      warn("write", cat("cannot be written (", failure, "), so the next run will tune again"));
  }

 private:
  /// Returns why it failed, if it did.
  std::string merge_unsaved() {
    // A stopped process may hold the lock for ever: wait for it once, not for every plan.
    const file_lock lock(path_, std::chrono::milliseconds(lock_failed_ ? 100 : 10'000));
    lock_failed_ = !lock.failure().empty();
    if (lock_failed_) return lock.failure();
    refresh();
    if (!known_.refusal.empty()) return known_.refusal;
    cached_plans plans = known_.plans;
    for (const auto& [key, plan] : unsaved_) plans[key] = plan;
    std::string text = cache_text(plans);
    if (text.size() >= most_bytes) return cat("it is full at ", bytes_text(most_bytes));
    if (const int code = replace_file(path_, text)) return std::strerror(code);
    unsaved_.clear();
    known_ = {std::move(plans), 0, ""};
    known_text_ = std::move(text);
    return "";
  }

  /// Parses the file only if it has changed. The bytes tell, since a shared file system's times may lag.
  void refresh() {
    std::string text;
    if (std::string failure = read(text); !failure.empty()) {
      known_ = {{}, 0, std::move(failure)};
      known_text_.reset();
    } else if (text != known_text_) {
      known_ = parse_cache(text);
      known_text_ = std::move(text);
    }
    if (!known_.refusal.empty()) warn("refused", cat("is not used, and is left as it is: ", known_.refusal));
    if (known_.damaged_lines > 0)
      warn("damaged",
           cat("has ", counted(known_.damaged_lines, "damaged line"), "; those problems are tuned again"));
  }

  /// Returns why it failed, if it did. A missing file reads as an empty one.
  [[nodiscard]] std::string read(std::string& text) const {
    struct stat file {};
    if (::stat(path_.c_str(), &file) == 0 && !S_ISREG(file.st_mode)) return "it is not a regular file";
    const int code = read_whole(path_, most_bytes, text);
    return code == 0 || code == ENOENT ? "" : std::strerror(code);
  }

  void warn(const char* topic, const std::string& what) const {
    warn_once(cat("cache ", topic, " ", path_), cat("the tuning cache ", path_, " ", what));
  }

  std::string path_;
  std::mutex mutex_;
  cache_content known_;
  /// The text that `known_` stands for.
  std::optional<std::string> known_text_;
  cached_plans unsaved_;
  bool lock_failed_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
