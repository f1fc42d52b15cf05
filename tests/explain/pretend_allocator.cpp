// Preloaded into PyTorch on the CPU, this tells of each tensor as the allocator for CUDA does. A tensor
// counts a thousand times its size.

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

namespace c10 {

struct Device {
  std::int8_t type;
  std::int8_t index;
};

__attribute__((weak, noinline)) void reportMemoryUsageToProfiler(void*, std::int64_t, std::size_t,
                                                                 std::size_t, Device) {}
__attribute__((weak, noinline)) void reportOutOfMemoryToProfiler(std::int64_t, std::size_t, std::size_t,
                                                                 Device) {}

namespace {

constexpr std::size_t scale = 1024;
constexpr Device gpu{1, 0};

struct pool {
  std::mutex mutex;
  std::unordered_map<void*, std::size_t> blocks;
  std::size_t live = 0;
  std::size_t room = 0;
  void (*hold)(unsigned long long) = nullptr;
};

pool& own() {
  static auto* const one = new pool;
  return *one;
}

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libc10.so", RTLD_NOW | RTLD_NOLOAD), name));
}

}  // namespace

extern "C" void pretend_gpu_with(std::size_t room, void (*hold)(unsigned long long)) {
  own().room = room;
  own().hold = hold;
}

void* alloc_cpu(std::size_t bytes) {
  static auto* const allocate = original<void*(std::size_t)>("_ZN3c109alloc_cpuEm");
  if (own().room == 0 || bytes == 0) return allocate(bytes);
  const std::lock_guard lock(own().mutex);
  const auto size = static_cast<std::int64_t>(bytes * scale);
  if (own().live + bytes * scale > own().room) {
    reportOutOfMemoryToProfiler(size, own().live, own().live, gpu);
    throw std::runtime_error("CUDA out of memory");
  }
  void* const block = allocate(bytes);
  own().live += own().blocks[block] = bytes * scale;
  own().hold(own().live + (1U << 29U));
  reportMemoryUsageToProfiler(block, size, own().live, own().live, gpu);
  return block;
}

void free_cpu(void* block) {
  static auto* const release = original<void(void*)>("_ZN3c108free_cpuEPv");
  const std::lock_guard lock(own().mutex);
  if (const auto known = own().blocks.extract(block)) {
    own().live -= known.mapped();
    own().hold(own().live + (1U << 29U));
    reportMemoryUsageToProfiler(block, -static_cast<std::int64_t>(known.mapped()), own().live, own().live,
                                gpu);
  }
  release(block);
}

}  // namespace c10
