#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <gpuguard/detail/process/warnings.hpp>
#include <gpuguard/detail/tuning/cache_format.hpp>
#include <gpuguard/detail/tuning/file_lock.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
