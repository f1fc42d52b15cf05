#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include <gpuguard/detail/recorder/cupti_api.hpp>
#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Tells whether any stream may be capturing a graph. CUDA can be asked only about a given stream.
class capture_watcher {
 public:
  explicit capture_watcher(const cupti_api& api) : api_(api) {
    api.for_each_function([this](int domain, std::uint32_t id, std::string_view name) {
      if (domain == cupti::driver_domain) effects_[id] = effect_of(name);
    });
  }

  void watch_through(void* subscriber) const {
    for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
      if (effects_[id] != effect::none) api_.enable_callback(1, subscriber, cupti::driver_domain, id);
    }
  }

  void on_callback(int domain, std::uint32_t id, const void* data) {
    if (domain == cupti::resource_domain && id == cupti::node_created) has_new_nodes_ = true;
    if (domain != cupti::driver_domain || id >= cupti::most_functions || effects_[id] == effect::none) return;
    const auto& call = *static_cast<const cupti::callback_data*>(data);
    if (call.callbackSite == cupti::on_entry) return;
    const bool has_failed =
        call.functionReturnValue != nullptr && *static_cast<const int*>(call.functionReturnValue) != 0;
    if (effects_[id] == effect::begins && !has_failed) ++open_;
    if (effects_[id] == effect::ends && open_ > 0) --open_;
    if (effects_[id] != effect::begins) has_new_nodes_ = false;
  }

  /// A capture that began before the recording shows only by the nodes that it adds.
  [[nodiscard]] bool is_surely_over() const { return open_ == 0 && !has_new_nodes_; }

 private:
  enum class effect : std::uint8_t { none, begins, ends, instantiates };

  static effect effect_of(std::string_view name) {
    if (starts_with(name, "cuStreamBeginCapture")) return effect::begins;
    if (name == "cuStreamEndCapture") return effect::ends;
    return starts_with(name, "cuGraphInstantiate") ? effect::instantiates : effect::none;
  }

  const cupti_api& api_;
  std::array<effect, cupti::most_functions> effects_{};
  std::atomic<int> open_{0};
  std::atomic<bool> has_new_nodes_{false};
};

GPUGUARD_DETAIL_END_INTERNAL
