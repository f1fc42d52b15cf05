#include "hangs/host_threads.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/explain/stacks.hpp>
#include <gpuguard/detail/record/stack_sampler.hpp>

#include "common/processes.hpp"
#include "hangs/saved_state.hpp"
#include "stacks/thread_stacks.hpp"

namespace hangs {
namespace {

using namespace gpuguard::detail;

bool is_drivers_compiler(const stacks::stack_frame& frame) {
  return is_any_of(library_stem(frame.library),
                   {"libnvidia-ptxjitcompiler", "libnvidia-gpucomp", "libnvidia-nvvm"});
}

/// What lies between a library and the driver, or between a thread and our handler.
bool only_passes_on(const stacks::stack_frame& frame) {
  const std::string_view stem = library_stem(frame.library);
  return frame.library.empty() || is_part_of_driver(stem) || is_sanitizer_runtime(frame.library) ||
         is_any_of(stem, {"libcudart", "libcupti", "libc", "libpthread", "libstdc++", "libm", "linux-vdso",
                          "libgpuguard-inject"});
}

/// With lazy loading, a library's PTX is compiled within its own first launch.
std::string caller_of_driver(const std::vector<stacks::stack_frame>& frames) {
  const auto caller = std::find_if_not(frames.begin(), frames.end(), only_passes_on);
  return caller != frames.end() ? real_path(caller->library) : "";
}

std::string offsets_of(const std::vector<stacks::stack_frame>& frames) {
  constexpr std::size_t most_bytes = 2000;
  std::string text;
  for (const stacks::stack_frame& frame : frames) {
    if (!only_passes_on(frame) && !is_framework_library(frame.library) && text.size() < most_bytes)
      text += cat(hex(frame.offset, 12), " ", real_path(frame.library), "\n");
  }
  return text.empty() ? "" : cat(offsets_mark, text);
}

std::vector<stacks::stack_frame> own_frames() {
  std::vector<stacks::stack_frame> frames;
  for (const native_frame& each : unwind()) {
    const named_frame frame = frame_before(each.return_address);
    frames.push_back({frame.file, frame.line});
  }
  return frames;
}

/// The user's line, and if that waits for a data loader, the line of the worker that holds it up.
std::string python_source(const std::byte* thread) {
  constexpr std::size_t most_workers = 64;
  record_log log;
  python_stacks stacks(log, python_reader(python_facts::own().runtime, ::getpid()));
  stacks.read(thread);
  const gpuguard::stack_id own = stacks.add_to(gpuguard::stack_id::none);
  std::list<worker_process> workers;
  if (stacks.awaits_workers()) find_workers(log, recording_tables::most_frames, most_workers, workers);
  std::vector<std::pair<int, gpuguard::stack_id>> of_workers;
  for (worker_process& each : workers)
    of_workers.emplace_back(each.id, each.read_within(gpuguard::stack_id::none));
  const gpuguard::recording run = log.take();
  const stack_tree tree(run);
  for (const auto& [id, stack] : of_workers) {
    // The others wait for their next task.
    bool is_fetching = false;
    for (gpuguard::stack_id frame = stack; frame != gpuguard::stack_id::none; frame = tree[frame].caller)
      is_fetching =
          is_fetching || tree[frame].name == "fetch" || tree[frame].kind == gpuguard::frame_kind::own;
    if (is_fetching)
      return cat(tree.place_text(own), "; ", stuck_worker, " ", id, " is ",
                 common::is_running(static_cast<std::uint32_t>(id)) ? "running" : "asleep", ", at ",
                 tree.place_text(stack));
  }
  return tree.place_text(own);
}

bool waits_for_gpu(const cuda_function* call) {
  return call != nullptr && (call->kind == call_kind::wait || call->kind == call_kind::copy ||
                             call->kind == call_kind::launch || call->kind == call_kind::release);
}

}  // namespace

host_threads::host_threads() {
  stacks::prepare_to_read_stacks();
  // The thread that starts CUDA is listed, even if it leaves all other calls to other threads.
  if (entry* own = own_entry()) own->python = python_.own_thread();
}

__attribute__((noinline, cold)) host_threads::entry* host_threads::take_entry() {
  for (entry& each : entries_) {
    std::uint32_t before = each.id;
    if (is_alive(before) || !each.id.compare_exchange_strong(before, thread_id())) continue;
    each.calls_made = 0;
    return &each;
  }
  return nullptr;
}

host_threads::entry* host_threads::own_entry() {
  thread_local std::optional<entry*> own;
  if (GPUGUARD_DETAIL_RARELY(!own)) own = take_entry();
  return *own;
}

void host_threads::enter(std::size_t level, const cuda_function* function) {
  entry* own = own_entry();
  if (GPUGUARD_DETAIL_RARELY(own == nullptr)) return;
  own->calls[level].store(function, std::memory_order_release);
  // A thread seldom changes its state in Python, and launches are too many to ask each time.
  constexpr unsigned launches_between_looks = 16;
  const unsigned made = own->calls_made.load(std::memory_order_relaxed);
  if (GPUGUARD_DETAIL_RARELY(function->kind != call_kind::launch || made % launches_between_looks == 0))
    own->python.store(python_.own_thread(), std::memory_order_release);
  own->calls_made.store(made + 1, std::memory_order_relaxed);
}

void host_threads::leave(std::size_t level) {
  entry* own = own_entry();
  if (GPUGUARD_DETAIL_RARELY(own == nullptr)) return;
  own->calls[level].store(nullptr, std::memory_order_release);
  if (own->call() == nullptr) own->is_call_timed.store(false, std::memory_order_release);
}

std::chrono::milliseconds host_threads::time_calls() {
  clock_.advance();
  std::chrono::milliseconds earliest = clock_.now();
  for (entry& each : entries_) {
    if (!each.is_call_timed.exchange(true) || each.call() == nullptr) each.call_began = clock_.now();
    earliest = std::min(earliest, each.call_began);
  }
  return clock_.now() - earliest;
}

bool host_threads::is_any_waiting() const {
  for (const entry& each : entries_) {
    if (each.id == 0) break;
    if (waits_for_gpu(each.call())) return true;
  }
  return false;
}

thread_place host_threads::own_place() {
  const entry* own = own_entry();
  thread_place place{thread_id(), own != nullptr && own->call() != nullptr ? own->call()->name : ""};
  place.source = python_.is_there() ? python_source(python_.own_thread()) : offsets_of(own_frames());
  return place;
}

thread_place host_threads::place_of(const entry& thread) const {
  const cuda_function* call = thread.call();
  const cuda_function* inner = thread.calls[1];
  thread_place place{thread.id, call != nullptr ? call->name : ""};
  place.is_running = common::is_running(place.id);
  place.waits_for_gpu = waits_for_gpu(inner != nullptr ? inner : call);
  if (python_.is_there()) place.source = python_source(thread.python);
  // Python's frames say all but whether the driver is compiling.
  if (python_.is_there() && (call == nullptr || call->kind == call_kind::wait)) return place;

  const std::vector<stacks::stack_frame> frames = stacks::stack_of(place.id, call != nullptr);
  if (!python_.is_there()) place.source = offsets_of(frames);
  place.is_compiling = std::any_of(frames.begin(), frames.end(), is_drivers_compiler);
  // A new context compiles the code of every library that is loaded eagerly.
  const bool is_for_caller = inner == nullptr || inner->kind != call_kind::make_context;
  if (place.is_compiling && is_for_caller) place.library = caller_of_driver(frames);
  return place;
}

std::vector<thread_place> host_threads::places(std::chrono::milliseconds least_call) const {
  constexpr std::size_t most_threads = 8;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  std::vector<thread_place> places;
  for (const bool in_call : {true, false}) {
    for (const entry& each : entries_) {
      if (places.size() == most_threads || std::chrono::steady_clock::now() > deadline) return places;
      if (!is_alive(each.id) || (each.call() != nullptr) != in_call) continue;
      thread_place place = place_of(each);
      if (clock_.now() - each.call_began < least_call) place.call.clear();
      // A framework's idle workers are of no interest.
      if (in_call || places.empty() || !place.source.empty()) places.push_back(std::move(place));
    }
  }
  return places;
}

}  // namespace hangs
