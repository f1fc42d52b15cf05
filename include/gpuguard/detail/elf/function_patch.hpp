#pragma once

// Sends the callers of a loaded function elsewhere. Its first instructions are replaced by a jump, so it does
// not matter how or when a caller came by the address.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <gpuguard/detail/elf/elf_format.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct machine_code {
  std::array<std::uint8_t, 16> bytes{};
  std::size_t size = 0;

  template <class Value>
  machine_code& add(Value value) {
    std::memcpy(bytes.data() + size, &value, sizeof value);
    size += sizeof value;
    return *this;
  }
};

/// The shortest jump that keeps the arguments. It is empty on a processor that CUDA does not run on.
inline machine_code jump_between([[maybe_unused]] std::uintptr_t from, [[maybe_unused]] std::uintptr_t to) {
  machine_code jump;
#if defined(__x86_64__)
  constexpr std::uint8_t jump_by = 0xE9;
  constexpr std::uint16_t load_rax = 0xB848;
  constexpr std::uint16_t jump_to_rax = 0xE0FF;
  const auto distance = static_cast<std::int64_t>(to - from - 5);
  if (distance == static_cast<std::int32_t>(distance))
    return jump.add(jump_by).add(static_cast<std::int32_t>(distance));
  jump.add(load_rax).add(to).add(jump_to_rax);
#elif defined(__aarch64__)
  constexpr std::uint32_t jump_by = 0x14000000;
  constexpr std::uint32_t load_x16 = 0x58000050;
  constexpr std::uint32_t jump_to_x16 = 0xD61F0200;
  const std::int64_t words = static_cast<std::int64_t>(to - from) / 4;
  if (words >= -(1 << 25) && words < (1 << 25))
    return jump.add(jump_by | (static_cast<std::uint32_t>(words) & 0x3FFFFFFU));
  jump.add(load_x16).add(jump_to_x16).add(to);
#endif
  return jump;
}

/// No thread may be within the function's first instructions while it is applied or undone.
class function_patch {
 public:
  function_patch() = default;

  /// `function` must be exported, or its length is not known.
  function_patch(void* function, void* replacement) {
    Dl_info where{};
    void* symbol = nullptr;
    if (dladdr1(function, &where, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr) return;
    const machine_code jump = jump_between(reinterpret_cast<std::uintptr_t>(function),
                                           reinterpret_cast<std::uintptr_t>(replacement));
    if (jump.size == 0 || jump.size > static_cast<const elf_symbol*>(symbol)->st_size) return;
    function_ = static_cast<char*>(function);
    jump_ = jump;
  }

  [[nodiscard]] void* function() const { return function_; }

  /// Returns false if the function is too short, or the system lets no code be changed.
  bool apply() {
    if (function_ == nullptr) return false;
    if (std::memcmp(function_, jump_.bytes.data(), jump_.size) == 0) return true;
    original_.size = jump_.size;
    std::memcpy(original_.bytes.data(), function_, original_.size);
    return write(jump_);
  }

  void undo() const {
    if (original_.size > 0 && std::memcmp(function_, jump_.bytes.data(), jump_.size) == 0)
      static_cast<void>(write(original_));
  }

 private:
  [[nodiscard]] bool write(const machine_code& code) const {
    const auto page_size = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
    const std::size_t into_page = reinterpret_cast<std::uintptr_t>(function_) % page_size;
    // The page stays executable, as other threads may be running in it.
    if (::mprotect(function_ - into_page, into_page + code.size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
      return false;
    std::memcpy(function_, code.bytes.data(), code.size);
#if !defined(__x86_64__) && !defined(__CUDA_ARCH__)
    __builtin___clear_cache(function_, function_ + code.size);
#endif
    ::mprotect(function_ - into_page, into_page + code.size, PROT_READ | PROT_EXEC);
    return true;
  }

  char* function_ = nullptr;
  machine_code jump_;
  machine_code original_;
};

GPUGUARD_DETAIL_END_INTERNAL
