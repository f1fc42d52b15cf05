// The work behind ranges, spans and marks.

#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/timing/engines.hpp>
#include <gpuguard/detail/timing/nvtx_headers.hpp>
#include <gpuguard/detail/timing/range_listener.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

#if GPUGUARD_DETAIL_NVTX

/// FNV-1a: the same in every run and on every machine, unlike std::hash.
inline std::uint32_t stable_hash(std::string_view text) {
  std::uint32_t hash = 2166136261U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  return hash;
}

inline std::uint32_t color_for(std::string_view name) {
  constexpr std::array<std::uint32_t, 13> palette{0x5B8FD9, 0xE8923F, 0x62B26B, 0xD9636B, 0x9C7FD0,
                                                  0x4FB8B8, 0xD983BD, 0xBDB84A, 0xA9826B, 0x7FB3E8,
                                                  0x93C97A, 0xE8B04F, 0x8D99A6};
  return palette[stable_hash(name) % palette.size()];
}

/// Domains, categories and literal names, each announced to the profiler once.
class nvtx_catalogue {
 public:
  static constexpr const char* shared_name = "NVTX catalogue";

  /// Fills in the category and message of `event`. Returns its domain.
  nvtxDomainHandle_t describe(std::string_view name, bool is_literal, const scope_settings& settings,
                              nvtxEventAttributes_t& event) {
    const std::lock_guard lock(mutex_);
    domain& home = domain_named(settings.domain);
    if (!settings.category.empty()) event.category = category_in(home, settings.category);
    if (auto* const registered = is_literal ? literal_in(home, name) : nullptr) {
      event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
      event.message.registered = registered;
    }
    return home.handle;
  }

 private:
  template <class Value>
  using by_name = std::map<std::string, Value, std::less<>>;

  struct domain {
    nvtxDomainHandle_t handle = nullptr;
    by_name<std::uint32_t> categories;
    // The key is the content and not the address, because a constant array on the stack looks like a literal.
    by_name<nvtxStringHandle_t> literals;
  };

  static constexpr std::size_t most_names = 4096;

  domain& domain_named(std::string_view name) {
    if (const auto known = domains_.find(name); known != domains_.end()) return known->second;
    const auto added = domains_.try_emplace(std::string(name)).first;
    if (!name.empty()) added->second.handle = nvtxDomainCreateA(added->first.c_str());
    return added->second;
  }

  static std::uint32_t category_in(domain& home, std::string_view name) {
    if (const auto known = home.categories.find(name); known != home.categories.end()) return known->second;
    if (home.categories.size() >= most_names) return 0;
    // Far above the small numbers that the application may use in the same domain.
    const auto added = home.categories.emplace(name, (stable_hash(name) >> 2U) | 0x40000000U).first;
    nvtxDomainNameCategoryA(home.handle, added->second, added->first.c_str());
    return added->second;
  }

  static nvtxStringHandle_t literal_in(domain& home, std::string_view name) {
    if (const auto known = home.literals.find(name); known != home.literals.end()) return known->second;
    if (home.literals.size() >= most_names) return nullptr;
    const std::string text(name);
    return home.literals[text] = nvtxDomainRegisterStringA(home.handle, text.c_str());
  }

  std::mutex mutex_;
  by_name<domain> domains_;
};

/// One range or mark, ready to be sent.
class nvtx_event {
 public:
  nvtx_event(std::string_view name, bool is_literal, const scope_settings& settings) {
    attributes_.version = NVTX_VERSION;
    attributes_.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes_.colorType = NVTX_COLOR_ARGB;
    attributes_.color = 0xFF000000U | (settings.color ? *settings.color : color_for(name));
    if (settings.payload) {
      attributes_.payloadType = NVTX_PAYLOAD_TYPE_INT64;
      attributes_.payload.llValue = *settings.payload;
    }
    domain_ = shared_until_fork<nvtx_catalogue>().describe(name, is_literal, settings, attributes_);
    if (attributes_.messageType == NVTX_MESSAGE_TYPE_REGISTERED) return;
    text_ = name;
    attributes_.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes_.message.ascii = text_.c_str();
  }
  nvtx_event(const nvtx_event&) = delete;
  nvtx_event& operator=(const nvtx_event&) = delete;
  ~nvtx_event() = default;

  [[nodiscard]] void* domain() const { return domain_; }
  void push() const { nvtxDomainRangePushEx(domain_, &attributes_); }
  void mark() const { nvtxDomainMarkEx(domain_, &attributes_); }
  [[nodiscard]] std::uint64_t start() const { return nvtxDomainRangeStartEx(domain_, &attributes_); }

 private:
  nvtxEventAttributes_t attributes_{};
  nvtxDomainHandle_t domain_ = nullptr;
  std::string text_;
};

#endif

GPUGUARD_DETAIL_END_INTERNAL
