// The stand-in CUPTI. It is compiled against NVIDIA's headers, so its signatures and records are the real
// ones.

#include "stand_in/cupti.hpp"

#include <cupti_activity.h>
#include <cupti_callbacks.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace {

using kernel_record = CUpti_ActivityKernel9;
using copy_record = CUpti_ActivityMemcpy5;
constexpr std::size_t record_room = 256;

constexpr std::array<const char*, 5> driver_names{nullptr, "cuLaunchKernel", "cuStreamSynchronize",
                                                  "cuMemcpyHtoD_v2", "cuCtxGetDevice"};
constexpr std::array<const char*, 5> runtime_names{nullptr, "cudaLaunchKernel_v7000",
                                                   "cudaStreamSynchronize_v3020", "cudaMemcpy_v3020",
                                                   "cudaGetDevice_v3020"};
enum function : CUpti_CallbackId { launch_kernel = 1, synchronize, copy_memory };

struct profiler {
  std::recursive_mutex mutex;
  std::atomic<std::uint64_t> host_time{1'700'000'000'000'000'000};
  std::uint64_t gpu_free_at = 0;
  std::uint32_t calls = 0;
  CUptiResult refusal = CUPTI_SUCCESS;
  bool is_blind = false;
  std::size_t lost = 0;

  CUpti_CallbackFunc callback = nullptr;
  std::set<std::pair<int, CUpti_CallbackId>> watched;
  std::set<int> kinds;
  std::set<std::string> names;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::uint8_t* buffer = nullptr;
  std::size_t size = 0;
  std::size_t used = 0;

  void flush() {
    if (buffer != nullptr) complete(nullptr, 0, std::exchange(buffer, nullptr), size, std::exchange(used, 0));
  }

  template <class Record>
  void run_on_gpu(Record record, std::uint64_t length) {
    record.start = std::max(gpu_free_at, host_time.load());
    record.end = gpu_free_at = record.start + length;
    record.correlationId = calls;
    record.streamId = 7;
    if (kinds.count(record.kind) == 0 || is_blind) return;
    if (used + record_room > size) flush();
    if (std::size_t most = 0; buffer == nullptr) request(&buffer, &size, &most);
    std::memcpy(buffer + std::exchange(used, used + record_room), &record, sizeof record);
  }

  void tell(CUpti_CallbackDomain domain, function id, CUpti_ApiCallbackSite site) const {
    CUpti_CallbackData data{};
    data.callbackSite = site;
    data.correlationId = calls;
    if (watched.count({domain, id}) == 1) callback(nullptr, domain, id, &data);
  }

  template <class Work>
  void call(function id, Work work) {
    const std::lock_guard lock(mutex);
    ++calls;
    tell(CUPTI_CB_DOMAIN_RUNTIME_API, id, CUPTI_API_ENTER);
    tell(CUPTI_CB_DOMAIN_DRIVER_API, id, CUPTI_API_ENTER);
    work();
    tell(CUPTI_CB_DOMAIN_DRIVER_API, id, CUPTI_API_EXIT);
    tell(CUPTI_CB_DOMAIN_RUNTIME_API, id, CUPTI_API_EXIT);
  }

  void catch_up() { host_time = std::max(host_time.load(), gpu_free_at) + 2000; }

  template <class Change>
  CUptiResult change(Change work) {
    const std::lock_guard lock(mutex);
    work();
    return CUPTI_SUCCESS;
  }
};

profiler& own() {
  static auto* const one = new profiler;
  return *one;
}

}  // namespace

void stand_in_pass(std::int64_t nanoseconds) { own().host_time += static_cast<std::uint64_t>(nanoseconds); }

void stand_in_launch(const char* kernel, std::int64_t nanoseconds) {
  own().call(launch_kernel, [&] {
    stand_in_pass(5000);
    kernel_record record{};
    record.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    record.name = own().names.emplace(kernel).first->c_str();
    own().run_on_gpu(record, static_cast<std::uint64_t>(nanoseconds));
  });
}

void stand_in_wait() {
  own().call(synchronize, [] { own().catch_up(); });
}

void stand_in_upload(std::int64_t bytes) {
  own().call(copy_memory, [bytes] {
    copy_record record{};
    record.kind = CUPTI_ACTIVITY_KIND_MEMCPY;
    record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    record.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    record.bytes = static_cast<std::uint64_t>(bytes);
    own().run_on_gpu(record, record.bytes);
    own().catch_up();
  });
}

void stand_in_refuse(int status) {
  own().change([status] { own().refusal = static_cast<CUptiResult>(status); });
}
void stand_in_go_blind(bool blind) {
  own().change([blind] { own().is_blind = blind; });
}
void stand_in_lose_records(int count) {
  own().change([count] { own().lost = static_cast<std::size_t>(count); });
}

bool stand_in_is_in_use() {
  const std::lock_guard lock(own().mutex);
  return own().callback != nullptr || !own().kinds.empty() || own().buffer != nullptr;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  const std::lock_guard lock(own().mutex);
  if (own().callback != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  if (own().refusal == CUPTI_SUCCESS) own().callback = callback;
  return own().refusal;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  return own().change([] {
    own().callback = nullptr;
    own().watched.clear();
  });
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, std::uint32_t id, const char** name) {
  if (id >= driver_names.size()) return CUPTI_ERROR_INVALID_PARAMETER;
  *name = (domain == CUPTI_CB_DOMAIN_DRIVER_API ? driver_names : runtime_names)[id];
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(std::uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  return own().change([&] { own().watched.insert({domain, id}); });
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return own().change([&] {
    own().request = request;
    own().complete = complete;
  });
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  return own().change([kind] { own().kinds.insert(kind); });
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  return own().change([kind] { own().kinds.erase(kind); });
}
CUptiResult cuptiActivityFlushAll(std::uint32_t) {
  return own().change([] { own().flush(); });
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t used, CUpti_Activity** record) {
  std::uint8_t* next = *record == nullptr ? buffer : reinterpret_cast<std::uint8_t*>(*record) + record_room;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return next < buffer + used ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, std::uint32_t, std::size_t* dropped) {
  return own().change([dropped] { *dropped = std::exchange(own().lost, 0); });
}

CUptiResult cuptiGetTimestamp(std::uint64_t* timestamp) {
  *timestamp = own().host_time;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "CUPTI_ERROR_UNKNOWN";
  return CUPTI_SUCCESS;
}
