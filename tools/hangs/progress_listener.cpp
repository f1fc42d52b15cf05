#include "hangs/progress_listener.hpp"

#include <algorithm>
#include <mutex>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/explain/kernel_kinds.hpp>
#include <gpuguard/detail/record/allocation_calls.hpp>

#include "pulse/part.hpp"

namespace hangs {
namespace {

using namespace gpuguard::detail;

/// The tracker's count when this thread began its wait.
thread_local std::uint64_t launches_before_call = 0;

}  // namespace

progress_listener::role progress_listener::role_of(std::string_view name, call_kind kind, bool is_drivers) {
  if (kind == call_kind::copy && !contains(name, "Async")) return role::copies_and_waits;
  // Each launch and memset passes through the driver, and they are too many to watch twice.
  if (kind == call_kind::launch && (!is_drivers || contains(name, "MultiDevice"))) return role::none;
  if (kind == call_kind::copy || contains(name, "Memset")) return role::copies;
  if (name == "cuGraphLaunch") return role::launches_graph;
  if (kind == call_kind::launch) return ends_with(name, "Ex") ? role::launches_by_config : role::launches;
  if (kind == call_kind::wait && contains(name, "Event")) return role::waits_for_event;
  if (kind == call_kind::wait) return contains(name, "Stream") ? role::waits_for_stream : role::waits_for_all;
  if (is_drivers && starts_with(name, "cuStreamBeginCapture")) return role::begins_capture;
  if (name == "cuStreamEndCapture") return role::ends_capture;
  if (starts_with(name, "cuGraphInstantiate")) return role::instantiates;
  if (name == "cuEventQuery" || name == "cuStreamQuery") return role::polls;
  // These may compile, too.
  const bool loads = contains_any(
      name, {"cuLibraryGet", "cuModuleGetFunction", "cuKernelGetFunction", "cuFuncLoad", "cudaGetKernel",
             "cudaFuncGetAttributes", "cudaFuncSetAttribute", "GraphInstantiate"});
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
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the suffix follows the view
    const bool is_per_thread = contains(name.data(), "_ptsz");
    if (does != role::none)
      functions_[is_drivers ? 1 : 0][id] = {{std::string(name), kind}, does, is_per_thread};
  });
  if (std::string problem = link.join(listener_role::progress, *this); !problem.empty()) return problem;
  for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
    if (functions_[0][id].role != role::none) link.watch(listener_role::progress, cupti::runtime_domain, id);
    if (functions_[1][id].role != role::none) link.watch(listener_role::progress, cupti::driver_domain, id);
  }
  link.watch(listener_role::progress, cupti::resource_domain, cupti::context_ending);
  return {};
}

void progress_listener::leave() {
  cupti_link& link = cupti_link::own();
  const std::lock_guard lock(link.changing);
  if (link.listener_in(listener_role::progress) == this) link.leave(listener_role::progress);
}

std::uint32_t progress_listener::number_of(const stream_key& stream) {
  std::uint32_t number = 0;
  const bool is_default = stream.handle == cudaStreamLegacy || stream.thread != 0;
  cupti_link::own().api().stream_id(stream.context, is_default ? nullptr : stream.handle,
                                    stream.thread != 0 ? 1 : 0, &number);
  return std::max(number, 1U);
}

stream_key progress_listener::stream_of(const watched_function& function, const callback_data& call) {
  if (function.role == role::waits_for_event) return {};
  if (function.role == role::waits_for_all || call.functionParams == nullptr) return {call.context};
  cudaStream_t handle = nullptr;
  if (function.role == role::launches) {
    handle = static_cast<const cupti::launch_arguments*>(call.functionParams)->hStream;
  } else if (function.role == role::launches_by_config) {
    if (const auto* const config = argument_of<const cupti::launch_config*>(call, 0))
      handle = config->hStream;
  } else {
    handle =
        static_cast<cudaStream_t>(argument_of<void*>(call, function.role == role::launches_graph ? 1 : 0));
  }
  if (handle == nullptr) handle = function.is_per_thread ? cudaStreamPerThread : cudaStreamLegacy;
  if (!GPUGUARD_DETAIL_RARELY(handle == cudaStreamPerThread)) return {call.context, handle};
  thread_local const std::uint32_t thread = thread_id();
  return {call.context, handle, thread};
}

__attribute__((hot, flatten)) void progress_listener::on_callback(int domain, std::uint32_t id,
                                                                  const void* data) {
  if (GPUGUARD_DETAIL_RARELY(domain == cupti::resource_domain))
    return tracker_.forget(static_cast<const cupti::resource_data*>(data)->context);
  const std::size_t level = domain == cupti::driver_domain ? 1 : 0;
  const watched_function& function = functions_[level][id];
  const auto& call = *static_cast<const callback_data*>(data);
  const bool is_entry = call.callbackSite == cupti::on_entry;
  if (is_entry && function.role != role::polls) threads_.enter(level, &function);
  if (GPUGUARD_DETAIL_RARELY(!function.launches() || launches_block_ ||
                             (!is_entry && cupti::has_failed(call)))) {
    is_entry ? on_entry(function, call) : on_return(function, call);
  } else if (!is_entry) {
    add_launch(function, call);
  }
  if (!is_entry && function.role != role::polls) threads_.leave(level);
}

__attribute__((noinline)) void progress_listener::on_entry(const watched_function& function,
                                                           const callback_data& call) {
  if (function.launches()) add_launch(function, call);
  if (function.waits() || launches_block_) launches_before_call = tracker_.launches();
}

__attribute__((noinline)) void progress_listener::on_return(const watched_function& function,
                                                            const callback_data& call) {
  const int code = cupti::has_failed(call) ? cupti::read<int>(call.functionReturnValue) : cu::success;
  if (cu::is_lasting(code) && !has_faulted_.exchange(true)) {
    tracker_.note_fault(code);
    on_fault_();
  }
  if (code == cu::success) on_success(function, call);
  if (function.role != role::ends_capture) return;
  const bool has_ended = code == cudaSuccess || code == cudaErrorStreamCaptureInvalidated ||
                         code == cudaErrorStreamCaptureUnjoined;
  if (has_ended && captures_ > 0) --captures_;
}

void progress_listener::on_success(const watched_function& function, const callback_data& call) {
  if (function.launches() || function.waits())
    return tracker_.end_wait(launches_before_call, stream_of(function, call));
  if (function.role == role::copies || function.role == role::copies_and_waits)
    tracker_.add_copy(function.role == role::copies_and_waits);
  if (function.role == role::begins_capture) ++captures_;
  if (function.role == role::ends_capture || function.role == role::instantiates)
    follow_graph(function, call);
}

void progress_listener::add_launch(const watched_function& function, const callback_data& call) {
  const stream_key stream = stream_of(function, call);
  const pulse::known_kernel& kernel = GPUGUARD_DETAIL_RARELY(function.role == role::launches_graph)
                                          ? kernels_of_graph(argument_of<const void*>(call, 0))
                                          : pulse::kernel_of(call);
  // What is launched into a capture does not run.
  if (GPUGUARD_DETAIL_RARELY(captures_ > 0) && capture_state_of(stream.handle) != capture_state::none)
    return add_to_capture(kernel);
  tracker_.add_launch(stream, kernel, launches_block_);
}

__attribute__((noinline)) const pulse::known_kernel& progress_listener::kernels_of_graph(const void* graph) {
  const std::lock_guard lock(graphs_mutex_);
  const auto known = graphs_.find(graph);
  return known != graphs_.end() ? *known->second : pulse::kernel_named(pulse::any_graph);
}

__attribute__((noinline)) void progress_listener::add_to_capture(const pulse::known_kernel& kernel) {
  constexpr std::ptrdiff_t most_named = 4;
  const std::lock_guard lock(graphs_mutex_);
  if (kernel.always_ends || contains(captured_, kernel.name)) return;
  const std::ptrdiff_t named = std::count(captured_.begin(), captured_.end(), '\n');
  if (named < most_named ||
      (named == most_named && traits_of_kernel(kernel.name).kind == kernel_kind::collective))
    captured_ += "\n" + kernel.name;
}

/// The GPU tells nothing of the inside of a graph, so a graph is named after what was captured in it.
void progress_listener::follow_graph(const watched_function& function, const callback_data& call) {
  constexpr std::size_t most_graphs = 20'000;
  const std::lock_guard lock(graphs_mutex_);
  if (graphs_.size() >= most_graphs) graphs_.clear();
  const bool is_captured = function.role == role::ends_capture;
  const auto* const made = argument_of<const void* const*>(call, is_captured ? 1 : 0);
  if (made == nullptr) return;
  if (is_captured) {
    graphs_[*made] = &pulse::kernel_named(pulse::any_graph + captured_);
    if (captures_ <= 1) captured_.clear();
  } else if (const auto known = graphs_.find(argument_of<const void*>(call, 1)); known != graphs_.end()) {
    const pulse::known_kernel* const kernels = known->second;
    graphs_[*made] = kernels;
  } else {
    graphs_.erase(*made);
  }
}

}  // namespace hangs
