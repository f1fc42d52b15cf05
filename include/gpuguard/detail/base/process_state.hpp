// State that all the modules of a process share.

#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/base/text.hpp>

// One pointer that every module of the process agrees on. Symbols cannot give that: hidden visibility,
// version scripts and RTLD_LOCAL each split an inline variable into copies. So each module that uses
// gpuguard carries an ELF note that points at a zeroed slot, and all use the first note in load order.
// The note names the release, so modules that may disagree on a layout never meet.
#define GPUGUARD_DETAIL_NOTE_OWNER "gpuguard " GPUGUARD_DETAIL_TEXT(GPUGUARD_DETAIL_RELEASE)

GPUGUARD_DETAIL_BEGIN_INTERNAL

using rendezvous_slot = std::atomic<void*>;

/// Looks for the note in one note segment.
inline rendezvous_slot* slot_in_notes(std::uintptr_t at, std::uintptr_t end, std::uintptr_t alignment) {
  const auto aligned = [alignment](std::uintptr_t address) {
    return (address + alignment - 1) & ~(alignment - 1);
  };
  constexpr std::string_view owner(GPUGUARD_DETAIL_NOTE_OWNER, sizeof(GPUGUARD_DETAIL_NOTE_OWNER));
  // NOLINTBEGIN(performance-no-int-to-ptr): the loader reports addresses as integers
  while (at + sizeof(elf_note) <= end) {
    const auto* note = reinterpret_cast<const elf_note*>(at);
    const std::uintptr_t name = at + sizeof(elf_note);
    const std::uintptr_t body = aligned(name + note->n_namesz);
    at = aligned(body + note->n_descsz);
    if (at <= end && note->n_type == 1 &&
        std::string_view(reinterpret_cast<const char*>(name), note->n_namesz) == owner) {
      std::uintptr_t distance = 0;
      std::memcpy(&distance, reinterpret_cast<const void*>(body), sizeof distance);
      return reinterpret_cast<rendezvous_slot*>(body + distance);
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)
  return nullptr;
}

/// Shared state points at its makers' code, so a module that touches it must survive dlclose.
inline void keep_loaded(const void* address_in_module) {
  Dl_info symbol{};
  void* module = nullptr;
  if (dladdr1(address_in_module, &symbol, &module, RTLD_DL_LINKMAP) == 0) return;
  const char* name = static_cast<const loader_entry*>(module)->l_name;
  if (name[0] != '\0' && dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr)
    clear_loader_error();
}

__attribute__((noinline)) inline rendezvous_slot& rendezvous() {
#ifndef __CUDA_ARCH__
  __asm__ volatile(
      ".pushsection .bss\n"
      ".balign 8\n"
      "771: .zero 8\n"
      ".popsection\n"
      ".pushsection .note.gpuguard, \"a\", %note\n"
      ".balign 4\n"
      ".long 773f - 772f, 8, 1\n"
      "772: .asciz \"" GPUGUARD_DETAIL_NOTE_OWNER
      "\"\n"
      "773: .balign 4\n"
      ".quad 771b - .\n"
      ".popsection\n");
#endif
  rendezvous_slot* first = nullptr;
  visit_mapped_modules([&first](const mapped_module& module) {
    for (int i = 0; i < module.dlpi_phnum && first == nullptr; ++i) {
      const elf_segment& segment = module.dlpi_phdr[i];
      const std::uintptr_t start = module.dlpi_addr + segment.p_vaddr;
      if (segment.p_type == segment_type::note) {
        first = slot_in_notes(start, start + segment.p_memsz, segment.p_align == 8 ? 8 : 4);
      }
    }
    return first == nullptr;
  });

  // Serves where a linker script has discarded the notes.
  static rendezvous_slot fallback{nullptr};
  if (first == nullptr) first = &fallback;
  keep_loaded(first);
  return *first;
}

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
  // This is no guarded static, because a fork in the middle of its set-up would leave the child waiting for
  // ever.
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

/// It reports a failure that cannot be thrown. Each `topic` is printed once in a process, so a loop cannot
/// flood the log.
inline void warn_once(std::string_view topic, std::string_view message) {
  struct flag {
    std::atomic<bool> said{false};
  };
  if (static_cast<flag*>(find_or_make(cat("warning ", topic), make_new<flag>))->said.exchange(true)) return;
  std::fprintf(stderr, "gpuguard: %s\n", printable(message).c_str());
}

/// How an error learns where on the GPU a fault struck. A watch with `hang_after` sets it.
struct fault_tracer {
  static constexpr const char* shared_name = "fault tracer";
  std::atomic<std::string (*)(int code)> trace{nullptr};
};

/// What to add to the message for a CUDA error; mostly nothing.
inline std::string fault_remark(int code) {
  const auto trace = cu::is_lasting(code) ? shared_until_fork<fault_tracer>().trace.load() : nullptr;
  return trace != nullptr ? trace(code) : "";
}

GPUGUARD_DETAIL_END_INTERNAL
