// Makes this library the command's NVTX tool. CUPTI could be that, but would then run before --after, and
// keep every name that it has seen.

#include <nvtx3/nvToolsExt.h>

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_set>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/session.hpp>

namespace inject {
namespace {

using gpuguard::detail::session;
using gpuguard::detail::started_by;

/// The handles of two domains: ranges that are the program's own, and those of NVIDIA's libraries.
char own_domain = 0;
char library_domain = 0;

bool is_own(nvtxDomainHandle_t domain) { return static_cast<void*>(domain) != &library_domain; }

int push(const char* name) {
  session::visit([name](session& active) {
    if (active.owner() == started_by::command) active.push_range(name != nullptr ? name : "");
  });
  return NVTX_NO_PUSH_POP_TRACKING;
}

int pop() {
  session::visit([](session& active) {
    if (active.owner() == started_by::command) active.pop_range();
  });
  return NVTX_NO_PUSH_POP_TRACKING;
}

constexpr const char* wide_name = "(wide name)";

const char* name_in(const nvtxEventAttributes_t* event) {
  if (event == nullptr) return nullptr;
  if (event->messageType == NVTX_MESSAGE_TYPE_UNICODE) return wide_name;
  if (event->messageType == NVTX_MESSAGE_TYPE_REGISTERED)
    return reinterpret_cast<const char*>(event->message.registered);
  return event->messageType == NVTX_MESSAGE_TYPE_ASCII ? event->message.ascii : nullptr;
}

int push_wide(const wchar_t*) { return push(wide_name); }
int push_event(const nvtxEventAttributes_t* event) { return push(name_in(event)); }

/// The ranges that have been started and not ended. A program may never end some, so the oldest are
/// forgotten.
struct started_ranges {
  static constexpr const char* shared_name = "started NVTX ranges";
  std::mutex mutex;
  std::map<nvtxRangeId_t, gpuguard::detail::started_range> by_id;
  nvtxRangeId_t last_id = 0;
};

nvtxRangeId_t start(const char* name) {
  constexpr std::size_t most_ranges = 10'000;
  nvtxRangeId_t id = 0;
  session::visit([&](session& active) {
    auto& all = gpuguard::detail::shared_until_fork<started_ranges>();
    const std::lock_guard lock(all.mutex);
    all.by_id[id = ++all.last_id] = active.start_range(name != nullptr ? name : "");
    if (all.by_id.size() > most_ranges) all.by_id.erase(all.by_id.begin());
  });
  return id;
}

void end(nvtxRangeId_t id) {
  session::visit([id](session& active) {
    auto& all = gpuguard::detail::shared_until_fork<started_ranges>();
    const std::lock_guard lock(all.mutex);
    if (const auto started = all.by_id.extract(id)) active.end_range(started.mapped());
  });
}

nvtxRangeId_t start_wide(const wchar_t*) { return start(wide_name); }
nvtxRangeId_t start_event(const nvtxEventAttributes_t* event) { return start(name_in(event)); }
nvtxRangeId_t start_in(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  return is_own(domain) ? start_event(event) : 0;
}
void end_in(nvtxDomainHandle_t, nvtxRangeId_t id) { end(id); }

int push_in(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  return is_own(domain) ? push_event(event) : NVTX_NO_PUSH_POP_TRACKING;
}

int pop_in(nvtxDomainHandle_t domain) { return is_own(domain) ? pop() : NVTX_NO_PUSH_POP_TRACKING; }

void* create_domain(const char* name) {
  const std::string_view text = name != nullptr ? name : "";
  // XLA describes every operation once it has a domain, which would slow it.
  if (text == "TSL") return nullptr;
  for (const std::string_view library :
       {"NCCL", "CCCL", "CUB", "cuBLAS", "cuDNN", "cuFFT", "cuSOLVER", "cuSPARSE", "NVSHMEM"}) {
    if (text.substr(0, library.size()) == library) return &library_domain;
  }
  return &own_domain;
}

struct registered_names {
  static constexpr const char* shared_name = "registered NVTX names";
  std::mutex mutex;
  std::unordered_set<std::string> names;
};

/// The handle is the text itself.
const char* register_name(nvtxDomainHandle_t domain, const char* name) {
  constexpr std::size_t most_names = 20'000;
  if (name == nullptr || !is_own(domain)) return "";
  auto& all = gpuguard::detail::shared_until_fork<registered_names>();
  const std::lock_guard lock(all.mutex);
  const auto known = all.names.size() < most_names ? all.names.emplace(name).first : all.names.find(name);
  return known != all.names.end() ? known->c_str() : "";
}

}  // namespace
}  // namespace inject

/// Each library that has NVTX built in calls this at its first use of it.
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t table_of) noexcept {
  using namespace inject;
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr) return 0;
  const auto attach = [callbacks](NvtxCallbackModule module, unsigned id, auto* function) {
    NvtxFunctionTable slots = nullptr;
    unsigned count = 0;
    if (callbacks->GetModuleFunctionTable(module, &slots, &count) != 0 && id < count &&
        slots[id] != nullptr) {
      *slots[id] = reinterpret_cast<NvtxFunctionPointer>(function);
    }
  };
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA, push);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushW, push_wide);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushEx, push_event);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePop, pop);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartA, start);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartW, start_wide);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartEx, start_event);
  attach(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeEnd, end);
  attach(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeStartEx, start_in);
  attach(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeEnd, end_in);
  attach(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePushEx, push_in);
  attach(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePop, pop_in);
  attach(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainCreateA, create_domain);
  attach(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRegisterStringA, register_name);
  return 1;
}
