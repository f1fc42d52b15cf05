#include "hangs/progress_listener.hpp"

#include <mutex>
#include <optional>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/explain/kinds.hpp>

namespace hangs {
namespace {

using namespace gpuguard::detail;

const char* name_of(const cupti::work& work) {
  if (work.kind == cupti::kernel) return work.name != nullptr ? work.name : "a kernel";
  if (work.kind == cupti::fill) return "a memset";
  return work.kind == cupti::copy ? "a copy" : "a copy between GPUs";
}

}  // namespace

progress_listener::role progress_listener::role_of(std::string_view name, call_kind kind, bool is_drivers) {
  // These may compile, too.
  const bool loads = contains_any(
      name, {"cuLibraryGet", "cuModuleGetFunction", "cuKernelGetFunction", "cuFuncLoad", "cudaGetKernel",
             "cudaFuncGetAttributes", "cudaFuncSetAttribute", "GraphInstantiate"});
  if (is_drivers && kind == call_kind::launch && !contains(name, "Memset")) return role::launches;
  if (kind == call_kind::wait)
    return contains_any(name, {"Ctx", "Device"}) ? role::waits_for_all : role::waits;
  if (is_drivers && starts_with(name, "cuStreamBeginCapture")) return role::begins_capture;
  if (name == "cuStreamEndCapture") return role::ends_capture;
  if (name == "cuEventQuery" || name == "cuStreamQuery") return role::polls;
  return loads || may_block(kind) || is_set_up(kind) ? role::may_block : role::none;
}

std::string progress_listener::join() {
  cupti_link& link = cupti_link::own();
  const std::lock_guard lock(link.changing);
  if (link.was_wanted()) return wanted_by_another;
  if (std::string problem = link.connect(); !problem.empty()) return problem;
  link.api().for_each_function([this](int domain, std::uint32_t id, std::string_view name) {
    const bool is_drivers = domain == cupti::driver_domain;
    const call_kind kind = kind_of_call(name);
    const role does = role_of(name, kind, is_drivers);
    if (does != role::none) functions_[is_drivers ? 1 : 0][id] = {{std::string(name), kind}, does};
  });
  if (std::string problem = link.join(listener_role::progress, *this); !problem.empty()) return problem;
  for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
    if (functions_[0][id].role != role::none) link.watch(listener_role::progress, cupti::runtime_domain, id);
    if (functions_[1][id].role != role::none) link.watch(listener_role::progress, cupti::driver_domain, id);
  }
  return {};
}

void progress_listener::leave() {
  cupti_link& link = cupti_link::own();
  const std::lock_guard lock(link.changing);
  if (link.listener_in(listener_role::progress) == this) link.leave(listener_role::progress);
}

void progress_listener::on_callback(int domain, std::uint32_t id, const void* data) {
  const std::size_t level = domain == cupti::driver_domain ? 1 : 0;
  const watched_function& function = functions_[level][id];
  const auto& call = *static_cast<const cupti::callback_data*>(data);
  thread_local std::uint64_t launches_before = 0;
  if (call.callbackSite != cupti::on_entry) return on_return(function, level, call, launches_before);

  if (function.role != role::polls) threads_.enter(level, &function);
  if (function.role == role::waits || function.role == role::waits_for_all)
    launches_before = tracker_.launches();
  if (function.role == role::launches && captures_ == 0) {
    const char* kernel = function.name == "cuGraphLaunch" ? "a graph" : call.symbolName;
    tracker_.begin_launch(call.correlationId, call.contextUid, kernel != nullptr ? kernel : "a kernel");
  }
}

void progress_listener::on_return(const watched_function& function, std::size_t level,
                                  const cupti::callback_data& call, std::uint64_t launches_before) {
  const int code =
      call.functionReturnValue != nullptr ? *static_cast<const int*>(call.functionReturnValue) : cu::success;
  const bool is_fault = cu::is_lasting(code);
  // A launch that fails with an earlier fault is no suspect, unless it has waited for its own kernel.
  if (function.role == role::launches && !(is_fault && launches_block_))
    tracker_.end_launch(call.correlationId, code != cu::success);
  if (is_fault && !has_faulted_.exchange(true)) {
    tracker_.note_fault(code);
    on_fault_();
  }
  if (function.role != role::polls) threads_.leave(level);
  if (function.role == role::ends_capture && captures_ > 0) --captures_;
  if (code != cu::success) return;
  if (function.role == role::begins_capture) ++captures_;
  if (function.role == role::launches && launches_block_) tracker_.end_launch(call.correlationId, true);
  if (function.role == role::waits || function.role == role::waits_for_all)
    tracker_.end_wait(launches_before,
                      function.role == role::waits_for_all ? std::optional(call.contextUid) : std::nullopt,
                      !threads_.is_any_waiting());
}

void progress_listener::on_record(const void* record) {
  const std::optional<cupti::work> work = cupti::read_work(record);
  if (!work) return;
  work_record entry{work->correlation, work->stream, name_of(*work), std::nullopt};
  if (work->has_finished()) {
    entry.end = std::chrono::nanoseconds(work->end);
    entry.length = std::chrono::nanoseconds(work->end - work->start);
  }
  tracker_.add(entry);
}

}  // namespace hangs
