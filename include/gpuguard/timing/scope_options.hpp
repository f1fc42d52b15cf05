#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include <gpuguard/detail/timing/scope_settings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A literal, a C string, a `std::string` or a `std::string_view`. It need not outlive the call that takes
/// it.
class scope_name {
 public:
  template <class Text, std::enable_if_t<std::is_convertible_v<Text, std::string_view>, int> = 0>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): constrained, and it must see an array's constness
  scope_name(Text&& text) noexcept
      : is_literal_(std::is_array_v<std::remove_reference_t<Text>> &&
                    std::is_const_v<std::remove_reference_t<Text>>) {
    if constexpr (std::is_pointer_v<std::remove_reference_t<Text>>) {
      if (text == nullptr) return;
    }
    text_ = text;
  }

  [[nodiscard]] std::string_view text() const noexcept { return text_; }
  [[nodiscard]] bool is_literal() const noexcept { return is_literal_; }

 private:
  std::string_view text_;
  bool is_literal_;
};

/// Chained settings for a timer or range: `scope_options().bytes(n).payload(step)`.
/// Each returns a changed copy. A scope ignores those that do not apply to it.
class scope_options {
  // First, or clang does not take the setters for constants.
  template <class Value>
  [[nodiscard]] constexpr scope_options with(Value detail::scope_settings::*setting,
                                             Value value) const noexcept {
    scope_options changed = *this;
    changed.settings_.*setting = value;
    return changed;
  }

  detail::scope_settings settings_;

 public:
  /// The work that the scope does, to be shown as a rate.
  [[nodiscard]] constexpr scope_options bytes(std::uint64_t count) const noexcept {
    return with(&detail::scope_settings::bytes, count);
  }
  [[nodiscard]] constexpr scope_options items(std::uint64_t count) const noexcept {
    return with(&detail::scope_settings::items, count);
  }
  /// `async_timer`: time one pass in `passes`, whatever the process-wide setting.
  [[nodiscard]] constexpr scope_options sample_every(unsigned passes) const noexcept {
    return with(&detail::scope_settings::sample_every, passes);
  }
  /// `async_timer` inside a graph capture: add its events to the graph, and measure the replays.
  [[nodiscard]] constexpr scope_options measure_replays(bool on = true) const noexcept {
    return with(&detail::scope_settings::measure_replays, on);
  }
  /// `sync_timer`: wait for every stream of the device. CUDA forbids that while any stream is being captured.
  [[nodiscard]] constexpr scope_options whole_device(bool on = true) const noexcept {
    return with(&detail::scope_settings::whole_device, on);
  }

  /// The NVTX domain; "" is NVTX's default one. The text is not copied.
  [[nodiscard]] constexpr scope_options domain(std::string_view name) const noexcept {
    return with(&detail::scope_settings::domain, name);
  }
  /// The NVTX category. The text is not copied.
  [[nodiscard]] constexpr scope_options category(std::string_view name) const noexcept {
    return with(&detail::scope_settings::category, name);
  }
  /// 0xRRGGBB. Without it the colour follows from the name, and is the same in every run.
  [[nodiscard]] constexpr scope_options color(std::uint32_t rgb) const noexcept {
    return with(&detail::scope_settings::color, std::optional(rgb));
  }
  /// A number shown with the range, such as the step.
  [[nodiscard]] constexpr scope_options payload(std::int64_t value) const noexcept {
    return with(&detail::scope_settings::payload, std::optional(value));
  }

  /// These two are for gpuguard's own use.
  friend constexpr scope_options waiting_through(const scope_options& options,
                                                 bool (*wait)(cudaStream_t)) noexcept {
    return options.with(&detail::scope_settings::wait, wait);
  }
  friend constexpr const detail::scope_settings& settings_of(const scope_options& options) noexcept {
    return options.settings_;
  }
};

GPUGUARD_DETAIL_END_INTERFACE
