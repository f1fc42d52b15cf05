#pragma once

#include <optional>

#include <gpuguard/detail/driver/nvml_api.hpp>
#include <gpuguard/detail/process/process_state.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What one of the driver's error reports means for a running job. Nothing for those that an application
/// causes: it may be someone else's, and this one's own faults reach it as CUDA errors.
inline std::optional<finding> judge_xid(unsigned long long xid) {
  const auto told = [xid](status weight, const char* meaning, const char* fix) {
    return verdict(weight, cat("the driver reports Xid ", xid, ": ", meaning),
                   "`dmesg` on the host has the details", fix);
  };
  constexpr const char* leave =
      "restart the job from its last checkpoint on another host; reset the GPU, or restart this one";
  constexpr const char* later = "the job can go on; reset the GPU when it has ended";
  switch (xid) {
    case 13:
    case 31:
    case 43:
    case 45:
    case 68:
      return std::nullopt;
    case 48:
    case 95:
    case 140:
      return told(status::fail, "a memory error that the GPU could not contain", leave);
    case 74:
      return told(status::fail, "an NVLink has failed", leave);
    case 79:
      return told(status::fail, "the GPU has fallen off the bus", leave);
    case 119:
    case 120:
      return told(status::fail, "the GPU's firmware has stopped answering", leave);
    case 63:

    case 92:
    case 94:
      return told(status::warn, "the GPU has found bad memory", later);
    case 64:
      return told(status::warn, "the GPU could not repair its memory",
                  "when the job has ended, take the GPU out of service");
    default:
      return told(status::warn, "a fault in the GPU or its driver",
                  "look the number up in NVIDIA's Xid catalogue");
  }
}

/// One GPU's Xid errors, from now on: NVML does not repeat earlier ones.
class xid_events {
 public:
  xid_events(const nvml_session& session, nvml::device card, bool is_mig_instance)
      : nvml_(session), is_mig_instance_(is_mig_instance) {
    if (card == nullptr || nvml_.create_events(&events_) != nvml::success) return;
    is_listening_ = nvml_.register_events(card, nvml::xid_events, events_) == nvml::success;
  }

  xid_events(const xid_events&) = delete;
  xid_events& operator=(const xid_events&) = delete;

  ~xid_events() {
    if (events_ != nullptr && !process().exiting) nvml_.free_events(events_);
  }

  /// The worst since the last call. It does not wait.
  std::optional<finding> take() {
    // A failing GPU can report without pause.
    constexpr int most_at_once = 64;
    std::optional<finding> worst;
    nvml::event event{};
    for (int i = 0;
         is_listening_ && i < most_at_once && nvml_.next_event(events_, &event, 0) == nvml::success; ++i) {
      std::optional<finding> next = judge_xid(event.xid);
      // A fault in one instance may be a neighbour's. If it is ours, CUDA says so.
      if (next && is_mig_instance_ && event.instance[0] != ~0U) next->status = status::warn;
      if (next && (!worst || next->status < worst->status)) worst = std::move(next);
    }
    return worst;
  }

 private:
  const nvml_session& nvml_;
  bool is_mig_instance_;
  nvml::event_set events_ = nullptr;
  bool is_listening_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
