// The stacks of machine code. The compiler's unwinder takes microseconds, so it reads each stack once. After
// that the stack is known by its return addresses, which lie where they lay before.

#pragma once

#include <unwind.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <gpuguard/detail/checks/module_scan.hpp>
#include <gpuguard/detail/record/python_frames.hpp>
#include <gpuguard/detail/record/record_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Its wrappers stand between the user and the C library, `backtrace` included.
inline bool is_sanitizer_runtime(std::string_view path) {
  return is_any_of(library_stem(path), {"libasan", "libtsan", "liblsan"}) ||
         starts_with(file_name(path), "libclang_rt.");
}

inline bool is_framework_library(std::string_view path) {
  const std::string_view stem = library_stem(path);
  return is_nvidia_library(path) || is_pytorch(path) || starts_with(stem, "libc10") ||
         is_any_of(stem, {"libc", "libstdc++", "libpthread"}) || is_sanitizer_runtime(path);
}

/// The frames within such a library's are gpuguard's own.
inline bool calls_back(std::string_view path) {
  return is_any_of(library_stem(path), {"libcupti", "libc10_cuda"});
}

struct native_frame {
  std::uintptr_t return_address = 0;
  std::uintptr_t function = 0;
  /// The frame's stack pointer at that call.
  std::uintptr_t stack_pointer = 0;
};

/// The calling thread's, innermost first, up to a frame of the function `last`.
inline std::vector<native_frame> unwind(const void* last = nullptr, std::size_t most_frames = 160) {
  struct progress {
    std::vector<native_frame> frames;
    std::uintptr_t last;
    std::size_t most;
  } so_far{{}, reinterpret_cast<std::uintptr_t>(last), most_frames};
  so_far.frames.reserve(most_frames);
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* argument) {
        progress& own = *static_cast<progress*>(argument);
        const native_frame frame{_Unwind_GetIP(context), _Unwind_GetRegionStart(context),
                                 _Unwind_GetCFA(context)};
        if (frame.return_address == 0 || frame.function == own.last) return _URC_END_OF_STACK;
        own.frames.push_back(frame);
        return own.frames.size() < own.most ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &so_far);
  return std::move(so_far.frames);
}

/// The call before `return_address`, as an offset in its file; the file is empty if nothing is loaded there.
/// Unlike `dladdr`, this does not wait for a thread that is inside `dlopen`.
inline named_frame frame_before(std::uintptr_t return_address) {
  named_frame frame{frame_kind::address};
  visit_mapped_modules([&](const mapped_module& module) {
    if (!holds_address(module, return_address - 1)) return true;
    frame.file = module.dlpi_name[0] != '\0' ? module.dlpi_name : "/proc/self/exe";
    frame.line = static_cast<std::uint32_t>(return_address - 1 - module.dlpi_addr);
    return false;
  });
  if (starts_with(frame.file, "/proc/") || (!frame.file.empty() && frame.file.front() != '/'))
    frame.file = real_path(frame.file);
  return frame;
}

/// A stack that has been unwound. It never changes.
struct native_stack {
  struct slot {
    const std::uintptr_t* address;
    std::uintptr_t return_address;
    /// Whether the frame is in the recording, and the stack around it there.
    bool is_kept;
    stack_id caller;
  };

  /// Innermost first.
  std::vector<slot> slots;
  stack_id id = stack_id::none;
  /// The outermost of PyTorch's operators in it; null if there is none.
  const std::string* operation = nullptr;
};

/// One thread's stacks.
class native_stacks {
 public:
  /// It is called within a callback. `site` is anything that helps to tell stacks apart, and
  /// `operator_at` is given the start of each function. Null once there are too many.
  template <class OperatorAt>
  __attribute__((noinline)) const native_stack* find(record_log& log, const void* site,
                                                     OperatorAt operator_at) {
    const auto depth = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    const std::uint64_t key = mixed(depth, site);
    for (auto [each, end] = by_site_.equal_range(key); each != end; ++each) {
      if (is_current(*each->second)) return latest = each->second;
    }
    constexpr std::size_t most_stacks = 8000;
    if (stacks_.size() >= most_stacks) return latest = nullptr;
    native_stack& found = stacks_.emplace_back();
    const std::vector<native_frame> frames = unwind();
    bool is_past_hook = false;
    std::vector<named_frame> kept;
    for (const native_frame& frame : frames) {
      if (const std::string* name = operator_at(frame.function)) found.operation = name;
      if (frame.stack_pointer <= depth) continue;
      named_frame named = frame_before(frame.return_address);
      is_past_hook = is_past_hook || calls_back(named.file);
      const bool is_kept = is_past_hook && !named.file.empty() && !is_framework_library(named.file);
      const std::uintptr_t* address = slot_of(frame, depth);
      if (address == nullptr) continue;
      found.slots.push_back({address, *address, is_kept, stack_id::none});
      if (is_kept) kept.push_back(std::move(named));
    }
    for (auto each = found.slots.rbegin(); each != found.slots.rend(); ++each) {
      if (!each->is_kept) continue;
      each->caller = found.id;
      found.id = log.add_frame(found.id, kept.back());
      kept.pop_back();
    }
    by_site_.emplace(key, &found);
    return latest = &found;
  }

  /// Another thread may read it.
  std::atomic<const native_stack*> latest{nullptr};

 private:
  /// On x86 a return address lies just below its frame's stack pointer, and on Arm somewhere in the frame
  /// below.
  __attribute__((no_sanitize("address", "thread"))) static const std::uintptr_t* slot_of(
      const native_frame& frame, std::uintptr_t lowest) {
    // The upper bits may hold a signature.
    constexpr std::uintptr_t address_bits = (std::uintptr_t{1} << 48U) - 1;
    for (std::uintptr_t at = frame.stack_pointer - sizeof at; at >= lowest; at -= sizeof at) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the unwinder gives addresses as numbers
      const auto* word = reinterpret_cast<const std::uintptr_t*>(at);
      if ((*word & address_bits) == frame.return_address) return word;
    }
    return nullptr;
  }

  /// A return address fixes the size of its frame, and so where the next one lies.
  __attribute__((no_sanitize("address", "thread"))) static bool is_current(const native_stack& stack) {
    for (const native_stack::slot& each : stack.slots) {
      if (*each.address != each.return_address) return false;
    }
    return true;
  }

  std::deque<native_stack> stacks_;
  std::unordered_multimap<std::uint64_t, const native_stack*> by_site_;
};

/// Where a thread has gone since it had the stack `last`, with no signal that could cut a system call short.
/// The outermost frame that now calls something else has put that call's return address in the same slot.
/// What lies within that call is not known. It returns nothing if no frame has changed.
inline std::optional<stack_id> stack_since(const native_stack& last, record_log& log,
                                           std::size_t most_frames) {
  constexpr std::uintptr_t longest_function = 1 << 18;
  for (auto each = last.slots.rbegin(); each != last.slots.rend(); ++each) {
    std::uintptr_t now = each->return_address;
    if (each->is_kept) read_memory(::getpid(), &now, each->address, sizeof now);
    if (now == each->return_address) continue;
    if (now - each->return_address + longest_function > 2 * longest_function) return each->caller;
    return log.add_frame(each->caller, frame_before(now), most_frames);
  }
  return std::nullopt;
}

GPUGUARD_DETAIL_END_INTERNAL
