#pragma once

#include <memory>
#include <string>
#include <utility>

#include <gpuguard/core/error.hpp>
#include <gpuguard/preflight/report_text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A check failed. `what()` is the whole report: what is wrong, the evidence and the fix.
class __attribute__((visibility("default"))) preflight_error : public error {
 public:
  /// A `message` takes the report's place in `what()`.
  explicit preflight_error(gpuguard::report result, const std::string& message = {})
      : error(message.empty() ? without_last_newline(to_text(result)) : message, error_source::preflight),
        report_(std::make_shared<const gpuguard::report>(std::move(result))) {}

  [[nodiscard]] const gpuguard::report& report() const noexcept { return *report_; }

 private:
  static std::string without_last_newline(std::string text) {
    text.pop_back();
    return text;
  }

  std::shared_ptr<const gpuguard::report> report_;
};

GPUGUARD_DETAIL_END_INTERFACE
