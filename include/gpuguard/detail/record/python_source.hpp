// Reads a thread's Python frames. The caller may not hold the interpreter's lock, and taking that could
// deadlock. So this reads the interpreter's own structures, and calls only functions that allocate nothing.

#pragma once

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Offsets in 64-bit CPython.
struct python_layout {
  static constexpr int absent = -1;

  const char* version;
  /// This offset leads from the thread state to its frame, in some versions by way of a second structure.
  int frame;
  int frame_within;
  int previous;
  int code;
  int instruction;
  /// This is the offset of the bytecode in a code object. Where it is absent, `instruction` is a count of
  /// this many bytes.
  int bytecode;
  int instruction_size;
  /// The function's name comes next.
  int file_name;
  int line_table;
  /// This is the offset of a frame's arguments.
  int arguments;
};

inline constexpr std::array python_layouts{
    python_layout{"3.9.", 24, python_layout::absent, 24, 32, 104, python_layout::absent, 1, 104, 120, 360},
    python_layout{"3.10.", 24, python_layout::absent, 24, 32, 96, python_layout::absent, 2, 104, 120, 352},
    python_layout{"3.11.", 56, 8, 48, 32, 56, 184, 2, 112, 136, 72},
    python_layout{"3.12.", 56, 0, 8, 0, 56, 192, 2, 112, 136, 72},
    python_layout{"3.13.", 72, python_layout::absent, 8, 0, 56, 200, 2, 112, 136, 72},
    python_layout{"3.14.", 72, python_layout::absent, 8, 0, 56, 208, 2, 112, 136, 80},
};

/// Installed packages, the standard library and generated code are not the user's own.
inline bool is_own_python(std::string_view file) {
  return !contains(file, "-packages/") && !contains(file, "/lib/python3") &&
         !contains(file, "/torchinductor_") &&
         (!starts_with(file, "<") || file == "<string>" || file == "<stdin>" ||
          starts_with(file, "<ipython"));
}

class python_frames {
 public:
  /// A thread's own frames stand still while it is in a CUDA call. Another's may go at any time, so the
  /// kernel reads those.
  enum class owner { this_thread, another_thread };

  explicit python_frames(owner frames = owner::this_thread) : owner_(frames) {
    const auto version = find<const char*()>("Py_GetVersion");
    // These builds lay their objects out in another way.
    if (version == nullptr || contains(version(), "free-threading") ||
        find<void()>("_Py_NegativeRefcount") != nullptr)
      return;
    for (const python_layout& layout : python_layouts) {
      if (starts_with(version(), layout.version)) layout_ = &layout;
    }
  }

  [[nodiscard]] bool is_python() const { return is_running_ != nullptr; }
  [[nodiscard]] bool is_readable() const { return layout_ != nullptr; }

  /// The calling thread's, for `source`. Null if it has run no Python.
  [[nodiscard]] const std::byte* own_thread() const { return layout_ != nullptr ? own_state_() : nullptr; }

  /// The user's innermost line, and the library's within it; empty if the thread runs no Python.
  [[nodiscard]] std::string source() const { return source(own_thread()); }
  [[nodiscard]] std::string source(const std::byte* thread) const {
    std::string in_library;
    bool is_in_package = false;
    const std::byte* frame = innermost_frame(thread);
    for (int depth = 0; frame != nullptr && depth < most_frames;
         ++depth, frame = read(frame, layout_->previous)) {
      const std::byte* code = code_of(frame);
      if (code == nullptr) continue;
      const std::string file = text_of(read(code, layout_->file_name));
      if (file.empty() || file == "<shim>") continue;
      if (is_own_python(file))
        return cat(place(file_name(file), frame, code), in_library.empty() ? "" : ", through ", in_library);
      const std::size_t package = file.rfind("-packages/");
      // A package's line says more than the standard library's within it.
      if (is_in_package || (package == std::string::npos && !in_library.empty())) continue;
      is_in_package = package != std::string::npos;
      in_library =
          place(is_in_package ? std::string_view(file).substr(package + 10) : file_name(file), frame, code);
    }
    return in_library;
  }

  /// Which of `torch.multiprocessing.spawn`'s processes this is, if the calling thread runs under it. It sets
  /// no variable, and tells that only to its function `_wrap(fn, i, ...)`.
  [[nodiscard]] std::optional<int> spawn_index() const {
    const std::byte* frame = innermost_frame(own_thread());
    for (int depth = 0; frame != nullptr && depth < most_frames;
         ++depth, frame = read(frame, layout_->previous)) {
      const std::byte* code = code_of(frame);
      if (code == nullptr || text_of(read(code, layout_->file_name + 8)) != "_wrap" ||
          !ends_with(text_of(read(code, layout_->file_name)), "torch/multiprocessing/spawn.py"))
        continue;
      const std::byte* number = untagged(read(frame, layout_->arguments + 8));
      constexpr int digits_offset = 24;
      if (read(number, type_offset) != find<const std::byte>("PyLong_Type")) break;
      // Before 3.12, zero has no digits.
      return read<std::size_t>(number, length_offset) == 0 ? 0 : read<int>(number, digits_offset);
    }
    return std::nullopt;
  }

 private:
  static constexpr int most_frames = 200;
  static constexpr int type_offset = 8;
  static constexpr int length_offset = 16;

  template <class Function>
  static Function* find(const char* name) {
    void* address = dlsym(RTLD_DEFAULT, name);
    if (address == nullptr) clear_loader_error();
    return reinterpret_cast<Function*>(address);
  }

  template <class Value = const std::byte*>
  [[nodiscard]] Value read(const std::byte* from, int offset) const {
    Value value{};
    if (from != nullptr) copy(static_cast<void*>(&value), from + offset, sizeof(Value));
    return value;
  }

  void copy(void* to, const std::byte* from, std::size_t bytes) const {
    if (owner_ == owner::this_thread) return static_cast<void>(std::memcpy(to, from, bytes));
    const iovec here{to, bytes};
    const iovec there{const_cast<std::byte*>(from), bytes};
    ::process_vm_readv(::getpid(), &here, 1, &there, 1, 0);
  }

  /// It copies a string or bytes, with zeros after it, and nothing if that is too long. Python's own
  /// functions would crash on an object that has been freed.
  [[nodiscard]] std::vector<std::byte> copy_of(const std::byte* object, std::size_t item_bytes) const {
    constexpr std::size_t most_items = 1 << 20;
    constexpr std::size_t header_bytes = 80;
    const auto items = read<std::size_t>(object, length_offset);
    if (object == nullptr || items > most_items) return {};
    std::vector<std::byte> bytes(2 * header_bytes + items * item_bytes);
    copy(bytes.data(), object, header_bytes + items * item_bytes);
    std::memcpy(bytes.data() + length_offset, &items, sizeof items);
    return bytes;
  }

  [[nodiscard]] int line_in(const std::byte* code, int offset) const {
    if (owner_ == owner::this_thread) return line_at_(code, offset);
    const std::vector<std::byte> table = copy_of(read(code, layout_->line_table), 1);
    if (table.empty()) return 0;
    // Only the numbers and the table are copied.
    alignas(std::max_align_t) std::array<std::byte, 256> own{};
    copy(own.data(), code, static_cast<std::size_t>(layout_->file_name));
    const std::byte* own_table = table.data();
    std::memcpy(own.data() + layout_->line_table, static_cast<const void*>(&own_table), sizeof own_table);
    return line_at_(own.data(), offset);
  }

  [[nodiscard]] const std::byte* innermost_frame(const std::byte* thread) const {
    if (layout_ == nullptr || is_running_() == 0) return nullptr;
    const std::byte* frame = read(thread, layout_->frame);
    return layout_->frame_within != python_layout::absent ? read(frame, layout_->frame_within) : frame;
  }

  /// From 3.14 on, the lowest bits of a frame's references are flags.
  static const std::byte* untagged(const std::byte* object) {
    return object - (reinterpret_cast<std::uintptr_t>(object) & 3U);
  }

  /// Null for a frame that only marks a call from C.
  [[nodiscard]] const std::byte* code_of(const std::byte* frame) const {
    const std::byte* code = untagged(read(frame, layout_->code));
    return read(code, type_offset) == code_type_ ? code : nullptr;
  }

  [[nodiscard]] std::string text_of(const std::byte* string) const {
    std::vector<std::byte> own;
    if (owner_ == owner::another_thread) {
      // A compact string holds its characters itself.
      constexpr std::size_t flags_offset = 32;
      constexpr std::byte compact{0x20};
      own = copy_of(string, 4);
      string = own.data();
      if (own.empty() || read(string, type_offset) != string_type_ ||
          (own[flags_offset] & compact) != compact)
        return {};
    }
    std::string text;
    for (std::ptrdiff_t i = 0, length = length_of_(string); i < length; ++i) {
      const std::uint32_t code = character_at_(string, i);
      const int more_bytes = code < 0x80 ? 0 : (code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3));
      text +=
          static_cast<char>(more_bytes == 0 ? code : (0xFF80U >> more_bytes) | (code >> (6 * more_bytes)));
      for (int byte = more_bytes - 1; byte >= 0; --byte)
        text += static_cast<char>(0x80U | ((code >> (6 * byte)) & 0x3FU));
    }
    return text;
  }

  [[nodiscard]] std::string place(std::string_view file, const std::byte* frame,
                                  const std::byte* code) const {
    const int offset = layout_->bytecode == python_layout::absent
                           ? read<int>(frame, layout_->instruction) * layout_->instruction_size
                           : static_cast<int>(read(frame, layout_->instruction) - (code + layout_->bytecode));
    return cat(file, ":", line_in(code, offset), " in ", text_of(read(code, layout_->file_name + 8)));
  }

  owner owner_;
  const python_layout* layout_ = nullptr;
  int (*is_running_)() = find<int()>("Py_IsInitialized");
  const std::byte* (*own_state_)() = find<const std::byte*()>("PyGILState_GetThisThreadState");
  int (*line_at_)(const void*, int) = find<int(const void*, int)>("PyCode_Addr2Line");
  std::ptrdiff_t (*length_of_)(const void*) = find<std::ptrdiff_t(const void*)>("PyUnicode_GetLength");
  std::uint32_t (*character_at_)(const void*, std::ptrdiff_t) =
      find<std::uint32_t(const void*, std::ptrdiff_t)>("PyUnicode_ReadChar");
  const void* string_type_ = find<const std::byte>("PyUnicode_Type");
  const void* code_type_ = find<const std::byte>("PyCode_Type");
};

GPUGUARD_DETAIL_END_INTERNAL
