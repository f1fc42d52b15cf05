// The stand-in driver: memory and copies. "Device" memory is ordinary memory that the simulation knows of.

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string>

#include "stand_in/simulation.hpp"

using namespace stand_in;

namespace {

// NOLINTNEXTLINE(performance-no-int-to-ptr): the driver passes addresses as integers
char* pointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

/// With `*memory` null it allocates, and otherwise registers.
CUresult add_allocation(void** memory, std::size_t bytes, bool on_host, unsigned flags, int injected_error) {
  if (const CUresult failure = injected_failure()) return failure;
  const api_call gpu;
  const bool registered = *memory != nullptr;
  if (running_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (gpu.breaks_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (injected_error != 0) return static_cast<CUresult>(injected_error);
  if (registered && gpu.allocation_at(*memory) != nullptr) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  if (!registered && posix_memalign(memory, 4096, bytes + 4096) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  gpu->allocations[static_cast<char*>(*memory)] = {
      bytes, on_host, registered, flags, running_context()->device, ++gpu->last_id};
  return CUDA_SUCCESS;
}

/// Like the real driver, it first waits for the work that was queued before it.
CUresult remove_allocation(void* memory, bool registered) {
  api_call gpu;
  const auto entry = gpu->allocations.find(static_cast<char*>(memory));
  if (entry == gpu->allocations.end() || entry->second.registered != registered) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto waiting_for = std::make_shared<char>();
  for (const auto& stream : gpu->streams) enqueue(*stream, [waiting_for](moment start) { return start; });
  if (const CUresult failure = gpu.wait_until([&] { return waiting_for.use_count() == 1; })) return failure;
  gpu->allocations.erase(static_cast<char*>(memory));
  if (!registered) std::free(memory);
  return CUDA_SUCCESS;
}

/// Every call waits while the simulation works, and a first write to many pages can take seconds under a
/// sanitizer. Pages that are given back read as zeros.
void fill(char* memory, unsigned char value, std::size_t bytes) {
  const bool clears_pages = value == 0 && bytes % static_cast<std::size_t>(::getpagesize()) == 0;
  if (!clears_pages || ::madvise(memory, bytes, MADV_DONTNEED) != 0) std::memset(memory, value, bytes);
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  void* memory = nullptr;
  const CUresult result = add_allocation(
      &memory, bytes, false, 0, bytes > state().device_room.value_or(bytes) ? CUDA_ERROR_OUT_OF_MEMORY : 0);
  *address = reinterpret_cast<CUdeviceptr>(memory);
  return result;
}

CUresult cuMemHostAlloc(void** memory, std::size_t bytes, unsigned flags) {
  *memory = nullptr;
  return add_allocation(memory, bytes, true, flags, state().host_alloc_error);
}

CUresult cuMemHostRegister(void* memory, std::size_t bytes, unsigned flags) {
  return add_allocation(&memory, bytes, true, flags, state().host_register_error);
}
CUresult cuMemFree(CUdeviceptr address) { return remove_allocation(pointer(address), false); }
CUresult cuMemFreeHost(void* memory) { return remove_allocation(memory, false); }
CUresult cuMemHostUnregister(void* memory) { return remove_allocation(memory, true); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  if (const CUresult failure = injected_failure()) return failure;
  *address = reinterpret_cast<CUdeviceptr>(memory);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers,
                                CUdeviceptr address) {
  if (const CUresult failure = injected_failure(false)) return failure;
  const api_call gpu;
  const auto* found = gpu.allocation_at(pointer(address));
  for (unsigned i = 0; i < count && found != nullptr; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      *static_cast<unsigned*>(answers[i]) = found->second.on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    }
    if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
      *static_cast<unsigned long long*>(answers[i]) = found->second.id;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream handle) {
  return api_call().submit(handle, [=](CUstream_st& stream) {
    enqueue(stream, [=](moment start) {
      fill(pointer(to), value, bytes);
      return start;
    });
  });
}

CUresult cuStreamWriteValue32(CUstream handle, CUdeviceptr to, cuuint32_t value, unsigned) {
  if (const CUresult failure = injected_failure()) return failure;
  const api_call gpu;
  if (gpu.allocation_at(pointer(to)) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  ++stand_in::state().words_written;
  return gpu.submit(handle, [=](CUstream_st& stream) {
    enqueue(stream, [=](moment start) {
      __atomic_store_n(reinterpret_cast<cuuint32_t*>(pointer(to)), value, __ATOMIC_RELEASE);
      return start;
    });
  });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, std::size_t count, CUstream handle) {
  require(count == 1, "only one word can be filled");
  return cuStreamWriteValue32(handle, to, value, 0);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  if (const CUresult failure = injected_failure()) return failure;
  api_call gpu;
  bool has_pinned_end = false;
  for (const char* address : {pointer(to), pointer(from)}) {
    const auto* found = gpu.allocation_at(address);
    has_pinned_end = has_pinned_end || (found != nullptr && found->second.on_host);
    if (found != nullptr && address + bytes > found->first + found->second.bytes) {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  ++state().copies;
  if (state().peers_enabled > 0 && gpu.allocation_at(pointer(to)) != nullptr) {
    if (state().peer_copies == machine::peer_fault::vanishes) return CUDA_SUCCESS;
    if (state().peer_copies == machine::peer_fault::hangs) stall("cuStreamSynchronize");
  }
  // Such a copy moves no data: the time that takes would drown the simulated one.
  if (const auto rate = state().link_bytes_per_second; rate && has_pinned_end) {
    const std::chrono::nanoseconds time(std::llround(1e9 * static_cast<double>(bytes) / *rate));
    return gpu.submit(handle, [time](CUstream_st& stream) { enqueue(stream, taking(time)); });
  }
  // Ordinary memory is read at once, and written before the call returns.
  std::shared_ptr<std::string> staged;
  if (gpu.allocation_at(pointer(from)) == nullptr) {
    staged = std::make_shared<std::string>(pointer(from), bytes);
  }
  const auto done = std::make_shared<bool>(false);
  const CUresult result = gpu.submit(handle, [=](CUstream_st& stream) {
    enqueue(stream, [=](moment start) {
      std::memcpy(pointer(to), staged ? staged->data() : pointer(from), bytes);
      *done = true;
      return start;
    });
  });
  const bool waits = result == CUDA_SUCCESS && gpu.allocation_at(pointer(to)) == nullptr;
  return waits ? gpu.wait_until([&] { return *done; }) : result;
}
