// Which processes hold a GPU's memory, by NVML. Reading it needs no context and no memory on the GPU.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/nvml_api.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/sysfs.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += hex(static_cast<unsigned char>(uuid.bytes[i]), 2);
  }
  return text;
}

/// Returns NVML's status. It corrects the prefix of `uuid` if that names a MIG instance.
inline int find_by_uuid(const nvml_session& session, std::string& uuid, nvml::device& found) {
  const int status = session.by_uuid(uuid.c_str(), &found);
  const std::string as_instance = replace_all(uuid, "GPU-", "MIG-");
  if (status == nvml::success || session.by_uuid(as_instance.c_str(), &found) != nvml::success) return status;
  uuid = as_instance;
  return nvml::success;
}

/// Null if NVML does not know that GPU.
inline nvml::device find_by_ordinal(const nvml_session& session, int ordinal) {
  cudaUUID_t bytes{};
  if (session.status() != nvml::success || driver().device_uuid(&bytes, ordinal) != cu::success)
    return nullptr;
  std::string uuid = uuid_text(bytes);
  nvml::device found = nullptr;
  return find_by_uuid(session, uuid, found) == nvml::success ? found : nullptr;
}

/// Calls `visit(pid, bytes)` for each. In a container the ids may be the host's, and some may be missing.
/// `bytes` is 0 where NVML cannot tell.
template <class Visit>
void for_each_process(const nvml_session::process_list& list, nvml::device gpu, Visit visit) {
  std::array<nvml::process, 256> all{};
  auto count = static_cast<unsigned>(all.size());
  if (list(gpu, &count, all.data()) != nvml::success) return;

  for (unsigned i = 0; i < count; ++i)
    visit(all[i].pid, all[i].memory == ~0ULL ? 0 : std::uint64_t{all[i].memory});
}

struct listed_process {
  /// Such as "process 4711 (python)".
  std::string name;
  std::uint64_t bytes = 0;
};

struct card_memory {
  /// 0 if NVML cannot tell.
  std::uint64_t capacity = 0;
  std::uint64_t used = 0;
  /// It is empty where NVML's list does not show which process is this one.
  std::optional<std::uint64_t> own;
  /// The largest comes first. Without `own`, this process may be among them.
  std::vector<listed_process> others;
  /// NVML has been seen to list this process under its own id.
  bool has_own_ids = false;
};

/// Listing the processes is slow, so `card` keeps its list while the total stays the same. `known_bytes` is
/// what this process is known to hold at least, and is empty if it has no context there.
__attribute__((cold)) inline void update_card_memory(const nvml_session& session, nvml::device gpu,
                                                     std::optional<std::uint64_t> known_bytes,
                                                     card_memory& card) {
  nvml::memory memory{};
  if (gpu == nullptr || session.memory(gpu, &memory) != nvml::success || memory.free > memory.total) return;
  if (card.capacity > 0 && card.used == memory.total - memory.free) return;
  card = {memory.total,
          memory.total - memory.free,
          known_bytes ? std::nullopt : std::optional<std::uint64_t>(0),
          {},
          card.has_own_ids};
  std::vector<unsigned> seen;
  for (const auto* list : {&session.compute_processes, &session.graphics_processes, &session.mps_processes}) {
    for_each_process(*list, gpu, [&](unsigned pid, std::uint64_t bytes) {
      if (bytes == 0 || holds(seen, pid)) return;
      seen.push_back(pid);
      const std::string name = word_after(read_system_file(cat("/proc/", pid, "/status")), "Name");
      if (pid == static_cast<unsigned>(::getpid())) {
        card.own = bytes;
        card.has_own_ids = true;
      } else {
        card.others.push_back({cat("process ", pid, name.empty() ? "" : cat(" (", name, ")")), bytes});
      }
    });
  }
  stdx::stable_sort(card.others,
                    [](const listed_process& a, const listed_process& b) { return a.bytes > b.bytes; });
  if (card.has_own_ids || !known_bytes || (*known_bytes == 0 && card.others.size() != 1)) return;
  // A container sees the host's ids. This process is then the smallest that holds what it is known to hold.
  const auto own = std::find_if(card.others.rbegin(), card.others.rend(), [&](const listed_process& each) {
    return each.bytes >= *known_bytes || card.others.size() == 1;
  });
  if (own == card.others.rend()) return;
  card.own = own->bytes;
  card.others.erase(own.base() - 1);
}

/// "1.2 GiB of 79.6 GiB is free; this process holds 18 GiB; process 4711 (python) holds 60 GiB".
__attribute__((cold)) inline std::string card_memory_text(const card_memory& card) {
  std::string text = cat(
      bytes_text(card.capacity - card.used), " of ", bytes_text(card.capacity), " is free; ",
      card.own ? "this process holds " + bytes_text(*card.own) : "NVML does not say what this process holds");
  constexpr std::size_t most_named = 4;
  std::uint64_t rest = card.used - std::min(card.used, card.own.value_or(0));
  for (std::size_t i = 0; i < std::min(most_named, card.others.size()); ++i) {
    text += cat("; ", printable(card.others[i].name), " holds ", bytes_text(card.others[i].bytes));
    rest -= std::min(rest, card.others[i].bytes);
  }
  return card.own && 100 * rest > card.capacity
             ? cat(text, "; the driver and processes that are not listed hold ", bytes_text(rest))
             : text;
}

/// What to add to the message for a failed allocation; nothing if it was of the host's memory.
__attribute__((cold)) inline std::string memory_remark(std::string_view call) {
  if (contains_any(call.substr(0, call.find('(')),
                   {"MallocHost", "HostAlloc", "AllocHost", "HostRegister"}) ||
      !may_call_cuda())
    return {};
  int current = 0;
  int count = 0;
  // Where not even a context could be made, any of the GPUs may be meant.
  const bool has_context = driver().context_device(&current) == cu::success;
  if (!has_context) driver().device_count(&count);
  const nvml_session session;
  std::string text;
  for (int gpu = current; gpu < (has_context ? current + 1 : count); ++gpu) {
    card_memory card;
    update_card_memory(session, find_by_ordinal(session, gpu),
                       has_context ? std::optional<std::uint64_t>(0) : std::nullopt, card);
    if (card.capacity > 0) text += cat("\nGPU ", gpu, ": ", card_memory_text(card));
  }
  return text;
}

GPUGUARD_DETAIL_END_INTERNAL
