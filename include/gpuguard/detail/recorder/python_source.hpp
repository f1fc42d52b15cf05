#pragma once

// Reads the calling thread's Python frames. It is inside a CUDA call, so they stand still, but it may not
// hold the interpreter's lock, and taking that could deadlock. So this reads the interpreter's own
// structures, and calls only functions that allocate nothing.

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Offsets in 64-bit CPython.
struct python_layout {
  static constexpr int absent = -1;

  const char* version;
  /// From the thread state to its frame, in some versions by way of a second structure.
  int frame;
  int frame_within;
  int previous;
  int code;
  int instruction;
  /// Of the bytecode in a code object. Where it is absent, `instruction` is a count of this many bytes.
  int bytecode;
  int instruction_size;
  /// The function's name comes next.
  int file_name;
};

inline constexpr std::array python_layouts{
    python_layout{"3.9.", 24, python_layout::absent, 24, 32, 104, python_layout::absent, 1, 104},
    python_layout{"3.10.", 24, python_layout::absent, 24, 32, 96, python_layout::absent, 2, 104},
    python_layout{"3.11.", 56, 8, 48, 32, 56, 184, 2, 112},
    python_layout{"3.12.", 56, 0, 8, 0, 56, 192, 2, 112},
    python_layout{"3.13.", 72, python_layout::absent, 8, 0, 56, 200, 2, 112},
    python_layout{"3.14.", 72, python_layout::absent, 8, 0, 56, 208, 2, 112},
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
  python_frames() {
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

  /// The user's innermost line, and the library's within it; empty if the thread runs no Python.
  [[nodiscard]] std::string source() const {
    if (layout_ == nullptr || is_running_() == 0) return {};
    const std::byte* frame = read(own_state_(), layout_->frame);
    if (layout_->frame_within != python_layout::absent) frame = read(frame, layout_->frame_within);

    std::string in_library;
    constexpr int most_frames = 200;
    for (int depth = 0; frame != nullptr && depth < most_frames;
         ++depth, frame = read(frame, layout_->previous)) {
      const std::byte* code = code_of(frame);
      if (code == nullptr) continue;
      const std::string file = text_of(read(code, layout_->file_name));
      if (file.empty() || file == "<shim>") continue;
      if (is_own_python(file))
        return cat(place(file_name(file), frame, code), in_library.empty() ? "" : ", through ", in_library);
      const std::size_t package = file.rfind("-packages/");
      if (in_library.empty())
        in_library = place(
            package != std::string::npos ? std::string_view(file).substr(package + 10) : file_name(file),
            frame, code);
    }
    return in_library;
  }

 private:
  template <class Function>
  static Function* find(const char* name) {
    void* address = dlsym(RTLD_DEFAULT, name);
    if (address == nullptr) dlerror();
    return reinterpret_cast<Function*>(address);
  }

  template <class Value = const std::byte*>
  static Value read(const std::byte* from, int offset) {
    Value value{};
    if (from != nullptr) std::memcpy(static_cast<void*>(&value), from + offset, sizeof(Value));
    return value;
  }

  /// Null for a frame that only marks a call from C.
  [[nodiscard]] const std::byte* code_of(const std::byte* frame) const {
    // From 3.14 on, the lowest bits are flags.
    const std::byte* code = read(frame, layout_->code);
    code -= reinterpret_cast<std::uintptr_t>(code) & 3U;
    constexpr int type_offset = 8;
    return read(code, type_offset) == code_type_ ? code : nullptr;
  }

  [[nodiscard]] std::string text_of(const std::byte* string) const {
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
    return cat(file, ":", line_at_(code, offset), " in ", text_of(read(code, layout_->file_name + 8)));
  }

  const python_layout* layout_ = nullptr;
  int (*is_running_)() = find<int()>("Py_IsInitialized");
  const std::byte* (*own_state_)() = find<const std::byte*()>("PyGILState_GetThisThreadState");
  int (*line_at_)(const void*, int) = find<int(const void*, int)>("PyCode_Addr2Line");
  std::ptrdiff_t (*length_of_)(const void*) = find<std::ptrdiff_t(const void*)>("PyUnicode_GetLength");
  std::uint32_t (*character_at_)(const void*, std::ptrdiff_t) =
      find<std::uint32_t(const void*, std::ptrdiff_t)>("PyUnicode_ReadChar");
  const void* code_type_ = find<const std::byte>("PyCode_Type");
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
