#include "pulse/sampler.hpp"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <mutex>
#include <utility>

#include <gpuguard/detail/explain/stacks.hpp>
#include <gpuguard/detail/record/session.hpp>

#include "common/fork_gate.hpp"

namespace pulse {
namespace {

using namespace gpuguard::detail;
using gpuguard::stack_id;

nanoseconds steady_time() { return std::chrono::steady_clock::now().time_since_epoch(); }

/// The imports come before CUDA starts, and are a part of the run too.
nanoseconds start_of_process() {
  timespec since_boot{};
  ::clock_gettime(CLOCK_BOOTTIME, &since_boot);
  const auto ticks = static_cast<std::int64_t>(look_up_process(::getpid()).value_or(process_entry()).start);
  const nanoseconds age = std::chrono::seconds(since_boot.tv_sec) + nanoseconds(since_boot.tv_nsec) -
                          std::chrono::milliseconds(1000 * ticks / ::sysconf(_SC_CLK_TCK));
  return steady_time() - (ticks > 0 ? std::max(age, {}) : nanoseconds(0));
}

/// The stacks within a compiler or an import are deep and never come again, and would fill the table.
bool hides_its_callees(const named_frame& frame) {
  return frame.kind == gpuguard::frame_kind::library &&
         ((traits_of_file(frame.file).activity == activity::compiling && frame.name != "run") ||
          contains(frame.file, "importlib._bootstrap"));
}

host_state state_in(call_kind call) {
  if (call == call_kind::load_module) return host_state::loading;
  if (call == call_kind::compile) return host_state::compiling;
  return call == call_kind::wait || call == call_kind::copy ? host_state::waiting : host_state::running;
}

constexpr std::size_t most_frames = 100'000;

}  // namespace

sampler::sampler()
    : began_(start_of_process()),
      python_(log_, python_reader(runtime_, ::getpid()), most_frames, hides_its_callees) {
  part_.ticks.push_back({steady_time() - began_});
  cupti_link& link = cupti_link::own();
  const std::lock_guard lock(link.changing);
  if (link.was_wanted() || !link.connect().empty()) return;
  link.api().for_each_function([this](int domain, std::uint32_t id, std::string_view name) {
    const call_kind kind = kind_of_call(name);
    const bool is_launch = kind == call_kind::launch && !contains(name, "Memset");
    if (domain != cupti::driver_domain || (!is_launch && state_in(kind) == host_state::running)) return;
    kinds_[id] = kind;
    launches_graph_[id] = name == "cuGraphLaunch";
  });
  if (!link.join(listener_role::pulse, *this).empty()) return;
  for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
    if (kinds_[id] != call_kind::other) link.watch(listener_role::pulse, cupti::driver_domain, id);
  }
  link.watch(listener_role::pulse, cupti::resource_domain, cupti::module_unloading);
}

void sampler::on_displaced() {
  cupti_link::own().leave(listener_role::pulse);
  for (calling_thread* each : threads_.threads()) each->call = call_kind::other;
}

__attribute__((hot)) void sampler::on_callback(int domain, std::uint32_t id, const void* data) {
  if (GPUGUARD_DETAIL_RARELY(domain == cupti::resource_domain)) return forget_addresses();
  const auto& call = *static_cast<const cupti::callback_data*>(data);
  const bool is_entry = call.callbackSite == cupti::on_entry;
  const bool is_launch = kinds_[id] == call_kind::launch;
  if (is_launch && !is_entry) return;
  calling_thread* const own = threads_.own_thread();
  known_kernel* const kernel = is_launch ? (launches_graph_[id] ? &graphs_ : &kernel_of(call)) : nullptr;
  // A locked addition would wait for the sampler's core. Two threads may now and then count as one.
  if (kernel != nullptr)
    kernel->launches.store(kernel->launches.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (own == nullptr) return;
  if (GPUGUARD_DETAIL_RARELY(!is_launch))
    own->call.store(is_entry ? kinds_[id] : call_kind::other, std::memory_order_relaxed);
  if (GPUGUARD_DETAIL_RARELY(is_entry && !runtime_.is_there())) {
    own->native.find(log_, is_launch ? static_cast<const void*>(kernel) : &kinds_[id],
                     [](std::uintptr_t) -> const std::string* { return nullptr; });
  }
  if (!is_launch) return;
  const std::uint64_t launches = own->launches.load(std::memory_order_relaxed);
  own->launches.store(launches + 1, std::memory_order_relaxed);
  // These can be read only on the thread itself, and change slowly.
  constexpr std::uint64_t launches_between_looks = 16;
  if (launches % launches_between_looks != 0) return;
  own->python_state.store(runtime_.own_thread(), std::memory_order_relaxed);
  const pytorch_api* const torch = pytorch_api::found();
  if (torch == nullptr) return;
  // Nodes are counted even where gradients are off, so both looks must have found them on.
  thread_local std::optional<std::uint64_t> nodes;
  const std::optional<std::uint64_t> before =
      std::exchange(nodes, torch->wants_gradients() ? std::optional(torch->nodes_made()) : std::nullopt);
  if (before && nodes) own->nodes_seen.fetch_add(*nodes - *before, std::memory_order_relaxed);
}

stack_id sampler::stack_of(const calling_thread* thread) {
  if (runtime_.is_there()) {
    if (main_thread_ == nullptr) main_thread_ = python_.reader().main_thread();
    const bool is_main = thread == nullptr || thread->id == static_cast<std::uint32_t>(::getpid());
    python_.read(is_main ? main_thread_ : thread->python_state.load());
    return python_.add_to(stack_id::none);
  }
  const native_stack* last = thread != nullptr ? thread->native.latest.load() : nullptr;
  if (last == nullptr) return stack_id::none;
  const std::unique_lock no_fork(common::fork_gate(), std::try_to_lock);
  return no_fork ? stack_since(*last, log_, most_frames).value_or(last->id) : last->id;
}

/// The main thread runs the loop, unless another that has the program's own code launches far more.
/// Autograd's and XLA's threads have none.
void sampler::choose_leader() {
  const calling_thread* best = nullptr;
  std::uint64_t most = 0;
  for (const calling_thread* each : threads_.threads()) {
    const bool is_main = each->id == static_cast<std::uint32_t>(::getpid());
    const std::uint64_t weight = is_main ? 10 * each->launches + 1 : each->launches.load();
    if (weight <= most || (!is_main && (!is_alive(each->id) || stack_of(each) == stack_id::none))) continue;
    most = weight;
    best = each;
  }
  leader_ = best;
}

std::uint32_t sampler::count_launches() {
  std::uint32_t kernels = 0;
  for (const known_kernel* each = latest_kernel(); each != nullptr; each = each->earlier) {
    const std::uint32_t launches = each->launches.load(std::memory_order_relaxed);
    counted_kernel& counted = counted_[each];
    if (launches == counted.launches) continue;
    if (counted.name == gpuguard::text_id::none) counted.name = log_.add_text(each->name);
    part_.launches.push_back({counted.name, launches - std::exchange(counted.launches, launches)});
    ++kernels;
  }
  return kernels;
}

void sampler::sample() {
  if (leader_ == nullptr || part_.ticks.empty()) choose_leader();
  tick now{{}, stack_of(leader_), count_launches()};
  now.at = steady_time() - began_;
  now.is_recorded = cupti_link::own().is_tracing();
  if (leader_ != nullptr) {
    const std::uint64_t nodes = leader_->nodes_seen;
    now.state = state_in(leader_->call);
    now.made_graph = std::exchange(nodes_made_, nodes) != nodes;
  }
  if (runtime_.is_there() && runtime_.is_running() == 0) now.state = host_state::exiting;
  part_.ticks.push_back(now);
}

void sampler::read_gpus() {
  // Starting NVML and listing the libraries both take the loader's lock.
  const std::unique_lock no_fork(common::fork_gate(), std::try_to_lock);
  if (!no_fork || !may_call_cuda()) return;
  int count = 0;
  driver().device_count(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const auto is_it = [ordinal](const watched_gpu& each) { return each.device.ordinal == ordinal; };
    if (!has_primary_context(ordinal) || stdx::any_of(gpus_, is_it)) continue;
    if (!nvml_) nvml_.emplace().stay_started();
    gpus_.emplace_back(*nvml_, ordinal);
    part_.framework = loaded_framework();
  }
  part_.gpus.clear();
  part_.neighbours.clear();
  for (watched_gpu& gpu : gpus_) {
    gpu.device.samples.clear();
    gpu.sensors.sample({});
    update_card_memory(*nvml_, gpu.sensors.instance(), 0, gpu.memory);
    gpu.device.samples.resize(1);
    const gpuguard::device_sample& now = gpu.device.samples.front();
    part_.gpus.push_back({gpu.device.ordinal.value_or(0), now.utilization_percent.value_or(-1),
                          now.sm_clock_mhz.value_or(-1), now.temperature_c.value_or(-1),
                          gpu.memory.own ? static_cast<std::int64_t>(*gpu.memory.own) : -1,
                          gpu.memory.capacity > 0 ? static_cast<std::int64_t>(gpu.memory.capacity) : -1});
    for (const listed_process& each : gpu.memory.others) part_.neighbours.push_back(each.name);
  }
}

part sampler::take_part() {
  gpuguard::recording tables = log_.take_part();
  part taken = part_;
  part_.ticks.clear();
  part_.launches.clear();
  taken.began = began_;
  taken.texts.assign(tables.texts.begin(), tables.texts.end());
  taken.frames = std::move(tables.frames);
  return taken;
}

}  // namespace pulse
