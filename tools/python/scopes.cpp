#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <mutex>

#include <gpuguard/timing.hpp>
#include <gpuguard/detail/base/driver_api.hpp>

#include "python/answer.hpp"
#include "python/c_interface.hpp"
#include "python/thread_scopes.hpp"

namespace {

volatile std::sig_atomic_t is_interrupted = 0;
struct sigaction pythons_action {};
thread_local bool has_given_up = false;

/// CUDA's own wait ignores signals. This gives up on Ctrl-C, which Python then raises as usual.
bool wait_unless_interrupted(cudaStream_t stream) {
  const bool gets_interrupts = ::syscall(SYS_gettid) == ::getpid() &&
                               ::sigaction(SIGINT, nullptr, &pythons_action) == 0 &&
                               (pythons_action.sa_flags & SA_SIGINFO) == 0 &&
                               pythons_action.sa_handler != SIG_DFL && pythons_action.sa_handler != SIG_IGN;
  if (!gets_interrupts) return true;
  struct sigaction ours = pythons_action;
  ours.sa_handler = [](int signal) {
    is_interrupted = 1;
    pythons_action.sa_handler(signal);
  };
  is_interrupted = 0;
  ::sigaction(SIGINT, &ours, nullptr);
  while (is_interrupted == 0 &&
         gpuguard::detail::driver().stream_query(stream) == gpuguard::detail::cu::not_ready)
    ::sched_yield();
  ::sigaction(SIGINT, &pythons_action, nullptr);
  has_given_up = is_interrupted != 0;
  return !has_given_up;
}

}  // namespace

gpuguard_scope* gpuguard_begin(gpuguard_scope_kind kind, const char* name, void* stream, std::uint64_t items,
                               std::uint64_t bytes, const gpuguard_flops* flops,
                               const gpuguard_scope* parent) {
  using namespace gpuguard::detail;
  auto scope = std::make_unique<gpuguard_scope>();
  scope->kind = kind;
  scope->thread = python::thread_scopes::own();
  auto* const on = gpuguard::stream_ref(static_cast<cudaStream_t>(stream)).get();
  gpuguard::scope_options options = gpuguard::scope_options().items(items).bytes(bytes);
  if (flops != nullptr) options = options.flops(flops->count, static_cast<gpuguard::arithmetic>(flops->type));
  std::unique_lock lock(scope->thread->mutex);
  scope->thread->prepare(*scope, parent);
  has_given_up = false;
  if (kind == gpuguard_sync_timer) {
    scope->is_timed = sync_engine<>::prepare(scope->timer, name, on,
                                             settings_of(waiting_through(options, wait_unless_interrupted)));
  }
  scope->thread->begin_range(*scope, name);
  if (kind == gpuguard_sync_timer && scope->is_timed) sync_engine<>::start(scope->timer);
  if (kind == gpuguard_host_timer)
    scope->is_timed = host_engine<>::begin(scope->timer, name, settings_of(options));
  if (kind == gpuguard_async_timer && timers_are_on()) {
    scope->is_timed = true;
    async_engine<>::begin(scope->timer, name, on, settings_of(options));
  }
  scope->thread->add(*scope);
  lock.unlock();
  if (!has_given_up) return scope.release();
  // Python is about to raise, and would never end it.
  gpuguard_end(scope.release(), nullptr);
  return nullptr;
}

void gpuguard_end(gpuguard_scope* scope, std::int64_t* times) {
  using namespace gpuguard::detail;
  // In a forked child, the lock may be held by a thread that is not there.
  if (scope == nullptr || scope->thread->is_of_parent_process()) return;
  const std::unique_ptr<gpuguard_scope> ending(scope);
  const std::lock_guard lock(scope->thread->mutex);
  if (scope->is_timed && scope->kind == gpuguard_async_timer) async_engine<>::end(scope->timer);
  if (scope->is_timed && scope->kind == gpuguard_host_timer) host_engine<>::end(scope->timer);
  if (scope->is_timed && scope->kind == gpuguard_sync_timer) {
    const gpuguard::sync_result result = sync_engine<>::finish(scope->timer);
    for (const auto& time : {result.gpu, result.host, result.backlog}) {
      if (times != nullptr) *times++ = time ? time->count() : -1;
    }
  }
  scope->thread->remove(*scope);
}

char* gpuguard_timings() {
  return python::answer([] { return python::in_both_forms(gpuguard::timings()); });
}

void gpuguard_reset_timings() { gpuguard::reset_timings(); }
