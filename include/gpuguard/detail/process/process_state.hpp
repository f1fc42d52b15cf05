#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>

#include <gpuguard/detail/process/rendezvous.hpp>
#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The root of all state that the modules of one release share.
struct process_state {
  struct entry {
    const char* key;
    void* object;
    entry* next;
  };

  std::atomic<entry*> entries{nullptr};
  /// How many forks lie between the first process and this one.
  std::atomic<unsigned> generation{0};
  std::atomic<bool> cuda_started{false};
  std::atomic<bool> forked_after_cuda{false};
  std::atomic<bool> exiting{false};
};

GPUGUARD_DETAIL_PER_MODULE inline process_state& process();

__attribute__((noinline, cold)) inline process_state& find_process_state(const void* address_in_caller) {
  keep_loaded(address_in_caller);
  rendezvous_slot& slot = rendezvous();
  void* existing = slot.load();
  if (existing != nullptr) return *static_cast<process_state*>(existing);

  auto* made = new process_state;
  if (!slot.compare_exchange_strong(existing, made)) {
    delete made;
    return *static_cast<process_state*>(existing);
  }
  pthread_atfork(nullptr, nullptr, [] {
    ++process().generation;
    process().forked_after_cuda = process().cuda_started.load();
  });
  return *made;
}

GPUGUARD_DETAIL_PER_MODULE inline process_state& process() {
  // Not a guarded static: a fork in the middle of its set-up would leave the child waiting for ever.
  static std::atomic<process_state*> cached{nullptr};
  process_state* state = cached.load(std::memory_order_acquire);
  if (state == nullptr) {
    state = &find_process_state(&cached);
    cached.store(state, std::memory_order_release);
  }
  return *state;
}

/// Call once CUDA is running. The exit handler is registered after CUDA's own, so it runs before them.
inline void note_cuda_started() {
  process_state& state = process();
  if (state.cuda_started.load(std::memory_order_relaxed) || state.cuda_started.exchange(true)) return;
  std::atexit([] { process().exiting = true; });
}

/// False in a child forked after CUDA started, and once the process is on its way out.
inline bool may_call_cuda() {
  const process_state& state = process();
  return !state.forked_after_cuda.load(std::memory_order_relaxed) &&
         !state.exiting.load(std::memory_order_relaxed);
}

/// The object under `key`, made on first use and never destroyed. Lock-free, so that it is safe across fork.
/// Of two that are made at once, one stays unused: to destroy it, users would compile every destructor.
GPUGUARD_DETAIL_PER_MODULE __attribute__((noinline)) inline void* find_or_make(const std::string& key,
                                                                               void* (*make)()) {
  auto& entries = process().entries;
  process_state::entry* head = entries.load();
  const auto find = [&]() -> void* {
    for (const auto* entry = head; entry != nullptr; entry = entry->next) {
      if (key == entry->key) return entry->object;
    }
    return nullptr;
  };
  if (void* object = find()) return object;
  char* kept_key = new char[key.size() + 1];
  std::memcpy(kept_key, key.c_str(), key.size() + 1);
  auto* made = new process_state::entry{kept_key, make(), nullptr};
  while (true) {
    void* winner = find();
    if (winner != nullptr) *kept_key = '\0';
    made->next = head;
    if (entries.compare_exchange_strong(head, made)) return winner != nullptr ? winner : made->object;
  }
}

template <class T>
GPUGUARD_DETAIL_PER_MODULE void* make_new() {
  return new T;
}

GPUGUARD_DETAIL_PER_MODULE __attribute__((noinline, cold)) inline void* find_for_generation(
    const char* name, unsigned generation, void* (*make)()) {
  return find_or_make(cat(name, " ", generation), make);
}

/// The slow path of the two functions below, kept out of their callers.
template <class T>
GPUGUARD_DETAIL_PER_MODULE __attribute__((noinline, cold)) T* fill_cache(std::atomic<T*>& cache,
                                                                         const char* name,
                                                                         unsigned generation) {
  T* object = static_cast<T*>(find_for_generation(name, generation, make_new<T>));
  cache.store(object, std::memory_order_release);
  return object;
}

/// The process's one `T`, named by `T::shared_name`. A forked child inherits it.
template <class T>
GPUGUARD_DETAIL_PER_MODULE inline T& shared() {
  static std::atomic<T*> cached{nullptr};
  T* object = cached.load(std::memory_order_acquire);
  return object != nullptr ? *object : *fill_cache(cached, T::shared_name, 0);
}

/// Like `shared`, but a forked child gets a fresh `T`: the parent's may be locked, and holds dead CUDA
/// handles.
template <class T>
GPUGUARD_DETAIL_PER_MODULE inline T& shared_until_fork() {
  struct stamped {
    unsigned generation = process().generation;
    T object;
  };
  static std::atomic<stamped*> cached{nullptr};
  const unsigned generation = process().generation.load(std::memory_order_relaxed);
  stamped* current = cached.load(std::memory_order_acquire);
  if (current == nullptr || current->generation != generation) {
    current = fill_cache(cached, T::shared_name, generation);
  }
  return current->object;
}

GPUGUARD_DETAIL_END_INTERNAL
