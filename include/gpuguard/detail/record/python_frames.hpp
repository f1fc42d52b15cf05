// Reads a thread's Python frames. The caller may not hold the interpreter's lock, and taking that could
// deadlock. So this reads the interpreter's own structures, and calls only functions that allocate nothing.

#pragma once

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/explain/own_code.hpp>
#include <gpuguard/detail/record/tables.hpp>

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
    python_layout{"3.15.", 72, python_layout::absent, 8, 0, 56, 208, 2, 112, 136, 80},
};

/// One of the interpreter's functions or objects; null if the process has none of that name.
template <class Symbol>
Symbol* python_symbol(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) clear_loader_error();
  return reinterpret_cast<Symbol*>(address);
}

/// Reads memory that may be gone, or another process's. What cannot be read stays as it was.
inline bool read_memory(int process, void* to, const void* from, std::size_t bytes) {
  const iovec here{to, bytes};
  const iovec there{const_cast<void*>(from), bytes};
  return ::process_vm_readv(process, &here, 1, &there, 1, 0) == static_cast<ssize_t>(bytes);
}

/// A frame, as the interpreter holds it.
struct python_frame {
  const std::byte* address;
  const std::byte* code;
  std::uintptr_t instruction;
  /// It is read with the rest, as another thread's frame is soon gone.
  const std::byte* first_argument;
};

/// The process's interpreter, if it has one.
struct python_runtime {
  python_runtime() {
    const auto version = python_symbol<const char*()>("Py_GetVersion");
    // These builds lay their objects out in another way.
    if (version == nullptr || contains(version(), "free-threading") ||
        python_symbol<void()>("_Py_NegativeRefcount") != nullptr)
      return;
    for (const python_layout& each : python_layouts) {
      if (starts_with(version(), each.version)) layout = &each;
    }
  }

  [[nodiscard]] bool is_there() const { return is_running != nullptr; }
  [[nodiscard]] bool is_readable() const { return layout != nullptr && is_running() != 0; }
  /// Null if the calling thread has run no Python.
  [[nodiscard]] const std::byte* own_thread() const { return is_readable() ? own_state() : nullptr; }

  /// Empty for the user's own file.
  [[nodiscard]] std::string path_in_library(const std::string& file) const {
    if (is_library_file(file)) return imported_path(file);
    return starts_with(file, pytorch + "/") && !pytorch.empty() ? "torch" + file.substr(pytorch.size()) : "";
  }

  [[nodiscard]] named_frame frame_at(std::string function, const std::string& file,
                                     std::uint32_t line) const {
    // A traceback has frames of Cython's, whose paths are relative.
    const std::string library = ends_with(file, ".pyx") ? file : path_in_library(file);
    return {library.empty() ? frame_kind::own : frame_kind::library, std::move(function),
            library.empty() ? file : library, line};
  }

  /// PyTorch may have been built in place, or installed with `--target`. Its library shows where it is.
  static std::string find_pytorch() {
    const std::string library = shared_library::if_loaded("libtorch_python.so").path();
    return library.empty() ? "" : directory_of(directory_of(library));
  }

  const python_layout* layout = nullptr;
  std::string pytorch = find_pytorch();
  int (*is_running)() = python_symbol<int()>("Py_IsInitialized");
  const std::byte* (*own_state)() = python_symbol<const std::byte*()>("PyGILState_GetThisThreadState");
  const std::byte* (*main_interpreter)() = python_symbol<const std::byte*()>("PyInterpreterState_Main");
  const std::byte* (*newest_thread)(const void*) =
      python_symbol<const std::byte*(const void*)>("PyInterpreterState_ThreadHead");
  int (*line_at)(const void*, int) = python_symbol<int(const void*, int)>("PyCode_Addr2Line");
  std::ptrdiff_t (*length_of)(const void*) =
      python_symbol<std::ptrdiff_t(const void*)>("PyUnicode_GetLength");
  std::uint32_t (*character_at)(const void*, std::ptrdiff_t) =
      python_symbol<std::uint32_t(const void*, std::ptrdiff_t)>("PyUnicode_ReadChar");
  const std::byte* globals = python_symbol<const std::byte>("_PyRuntime");
  const std::byte* string_type = python_symbol<const std::byte>("PyUnicode_Type");
  const std::byte* code_type = python_symbol<const std::byte>("PyCode_Type");
  const std::byte* integer_type = python_symbol<const std::byte>("PyLong_Type");
  const void* evaluator = python_symbol<const void>("_PyEval_EvalFrameDefault");
  /// Where the file that holds the interpreter begins.
  std::uintptr_t base = [this] {
    Dl_info own{};
    return dladdr(code_type, &own) != 0 ? reinterpret_cast<std::uintptr_t>(own.dli_fbase) : 0;
  }();
};

/// One thread uses it at a time.
class python_reader {
 public:
  /// For the calling thread, whose frames stand still while it is in a call.
  explicit python_reader(const python_runtime& python) : python_(python), layout_(python.layout) {}

  /// For any thread of `process`, which is this one or runs the same interpreter. Such frames may go at any
  /// time, so the kernel reads them.
  python_reader(const python_runtime& python, int process)
      : python_(python), layout_(python.layout), process_(process), page_(page_size) {
    if (process != ::getpid() && layout_ != nullptr) find_interpreter();
  }

  /// Innermost first. It is empty for a thread that runs no Python.
  void read_frames(const std::byte* thread, std::vector<python_frame>& frames) {
    constexpr std::size_t most_frames = 400;
    frames.clear();
    page_address_ = nullptr;
    if (!python_.is_readable()) return;
    const std::byte* frame = read(thread, layout_->frame);
    if (layout_->frame_within != python_layout::absent) frame = read(frame, layout_->frame_within);
    for (; frame != nullptr && frames.size() < most_frames; frame = read(frame, layout_->previous)) {
      const std::uintptr_t instruction = layout_->bytecode == python_layout::absent
                                             ? read<std::uint32_t>(frame, layout_->instruction)
                                             : read<std::uintptr_t>(frame, layout_->instruction);
      frames.push_back({frame, untagged(read(frame, layout_->code)), instruction,
                        untagged(read(frame, layout_->arguments))});
    }
  }

  /// The oldest thread's state; null if it cannot be found.
  [[nodiscard]] const std::byte* main_thread() {
    constexpr int next_offset = 8;
    constexpr int most_threads = 1000;
    page_address_ = nullptr;
    if (!python_.is_readable() || python_.globals == nullptr || !is_same_interpreter_) return nullptr;
    // Where the two pointers lie differs between versions, so they are looked for in our own interpreter.
    const std::byte* own = python_.main_interpreter();
    const std::byte* interpreter = read(python_.globals + shift_, offset_of(own, python_.globals));
    const std::byte* thread = read(interpreter, offset_of(python_.newest_thread(own), own));
    for (int i = 0; i < most_threads && read(thread, next_offset) != nullptr; ++i)
      thread = read(thread, next_offset);
    return thread;
  }

  [[nodiscard]] std::string file_of(const python_frame& frame) {
    return class_of(frame.code) == python_.code_type + shift_ ? text_of(read(frame.code, layout_->file_name))
                                                              : "";
  }

  /// Nothing for a frame that only marks a call from C, or that has gone.
  [[nodiscard]] std::optional<named_frame> name_of(const python_frame& frame) {
    const std::string file = file_of(frame);
    if (is_any_of(file, {"", "<shim>", "__init__"})) return std::nullopt;
    const auto offset = static_cast<int>(
        layout_->bytecode == python_layout::absent
            ? frame.instruction * static_cast<unsigned>(layout_->instruction_size)
            : frame.instruction - reinterpret_cast<std::uintptr_t>(frame.code + layout_->bytecode));
    return python_.frame_at(text_of(read(frame.code, layout_->file_name + 8)), file,
                            static_cast<std::uint32_t>(std::max(line_in(frame.code, offset), 0)));
  }

  [[nodiscard]] const std::byte* class_of(const std::byte* object) { return read(object, type_offset); }

  [[nodiscard]] std::string class_name_of(const std::byte* object) {
    constexpr int name_offset = 24;
    constexpr int longest = 100;
    const std::byte* letters = read(class_of(object), name_offset);
    std::string name;
    for (int i = 0; i < longest && read<char>(letters, i) != '\0'; ++i) name += read<char>(letters, i);
    return name;
  }

  /// Which of `torch.multiprocessing.spawn`'s processes this is, if the calling thread runs under it. It sets
  /// no variable, and tells that only to its function `_wrap(fn, i, ...)`.
  [[nodiscard]] std::optional<int> spawn_index() {
    std::vector<python_frame> frames;
    read_frames(python_.own_thread(), frames);
    for (const python_frame& frame : frames) {
      const std::optional<named_frame> named = name_of(frame);
      if (!named || named->name != "_wrap" || !ends_with(named->file, "torch/multiprocessing/spawn.py"))
        continue;
      const std::byte* number = untagged(read(frame.address, layout_->arguments + 8));
      constexpr int digits_offset = 24;
      if (class_of(number) != python_.integer_type) break;
      // Before 3.12, zero has no digits.
      return read<std::size_t>(number, length_offset) == 0 ? 0 : read<int>(number, digits_offset);
    }
    return std::nullopt;
  }

 private:
  static constexpr int type_offset = 8;
  static constexpr int length_offset = 16;
  static constexpr std::size_t page_size = 4096;

  /// From 3.14 on, the lowest bits of a frame's references are flags.
  static const std::byte* untagged(const std::byte* object) {
    return object - (reinterpret_cast<std::uintptr_t>(object) & 3U);
  }

  /// A worker that was spawned, and not forked, has the interpreter at another address.
  void find_interpreter() {
    is_same_interpreter_ = false;
    const auto start_of = [](const std::string& line) {
      return parse_integer<std::uintptr_t>(line.substr(0, line.find('-')), 16).value_or(0);
    };
    const auto file_of = [](const std::string& line) {
      return line.substr(std::min(line.find('/'), line.size()));
    };
    const auto base = python_.base;
    std::string file;
    for (const std::string& line : mappings_of(::getpid())) {
      if (start_of(line) == base) file = file_of(line);
    }
    for (const std::string& line : mappings_of(process_)) {
      if (file.empty() || file_of(line) != file) continue;
      shift_ = static_cast<std::ptrdiff_t>(start_of(line) - base);
      is_same_interpreter_ = true;
      return;
    }
  }

  static std::vector<std::string> mappings_of(int process) {
    constexpr std::size_t most_bytes = 16 << 20;
    std::string table;
    read_whole(cat("/proc/", process, "/maps"), most_bytes, table);
    return split(table, "\n");
  }

  /// Where this process's `object` holds `pointer`; `absent` if it does not.
  static int offset_of(const std::byte* pointer, const std::byte* object) {
    std::array<const std::byte*, page_size / sizeof pointer> words{};
    for (int first = 0; first < static_cast<int>(4 * page_size); first += static_cast<int>(page_size)) {
      read_memory(::getpid(), static_cast<void*>(words.data()), object + first, page_size);
      const auto* const found = std::find(words.cbegin(), words.cend(), pointer);
      if (found != words.cend())
        return first + static_cast<int>(found - words.cbegin()) * static_cast<int>(sizeof pointer);
    }
    return python_layout::absent;
  }

  template <class Value = const std::byte*>
  [[nodiscard]] Value read(const std::byte* from, int offset) {
    Value value{};
    if (from != nullptr && offset != python_layout::absent)
      copy(static_cast<void*>(&value), from + offset, sizeof(Value));
    return value;
  }

  /// Frames lie side by side, so one system call reads many.
  void copy(void* to, const std::byte* from, std::size_t bytes) {
    if (process_ == 0) return static_cast<void>(std::memcpy(to, from, bytes));
    const std::size_t within = reinterpret_cast<std::uintptr_t>(from) % page_size;
    if (within + bytes > page_size) return static_cast<void>(read_memory(process_, to, from, bytes));
    if (page_address_ != from - within)
      page_address_ = read_memory(process_, page_.data(), from - within, page_size) ? from - within : nullptr;
    if (page_address_ != nullptr) std::memcpy(to, page_.data() + within, bytes);
  }

  /// It copies a string or bytes, with zeros after it, and nothing if that is too long. Python's own
  /// functions would crash on an object that has been freed.
  [[nodiscard]] std::vector<std::byte> copy_of(const std::byte* object, std::size_t item_bytes) {
    constexpr std::size_t most_items = 1 << 20;
    constexpr std::size_t header_bytes = 80;
    const auto items = read<std::size_t>(object, length_offset);
    if (object == nullptr || items > most_items) return {};
    std::vector<std::byte> bytes(2 * header_bytes + items * item_bytes);
    copy(bytes.data(), object, header_bytes + items * item_bytes);
    std::memcpy(bytes.data() + length_offset, &items, sizeof items);
    return bytes;
  }

  [[nodiscard]] int line_in(const std::byte* code, int offset) {
    if (process_ == 0) return python_.line_at(code, offset);
    const std::vector<std::byte> table = copy_of(read(code, layout_->line_table), 1);
    if (table.empty()) return 0;
    // Only the numbers and the table are copied.
    alignas(std::max_align_t) std::array<std::byte, 256> own{};
    copy(own.data(), code, static_cast<std::size_t>(layout_->file_name));
    const std::byte* own_table = table.data();
    std::memcpy(own.data() + layout_->line_table, static_cast<const void*>(&own_table), sizeof own_table);
    return python_.line_at(own.data(), offset);
  }

  [[nodiscard]] std::string text_of(const std::byte* string) {
    std::vector<std::byte> own;
    if (process_ != 0) {
      // A compact string holds its characters itself.
      constexpr std::size_t flags_offset = 32;
      constexpr std::byte compact{0x20};
      if (class_of(string) != python_.string_type + shift_) return {};
      own = copy_of(string, 4);
      if (own.empty() || (own[flags_offset] & compact) != compact) return {};
      std::memcpy(own.data() + type_offset, static_cast<const void*>(&python_.string_type), sizeof(void*));
      string = own.data();
    }
    std::string text;
    for (std::ptrdiff_t i = 0, length = python_.length_of(string); i < length; ++i) {
      const std::uint32_t code = python_.character_at(string, i);
      const int more_bytes = code < 0x80 ? 0 : (code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3));
      text +=
          static_cast<char>(more_bytes == 0 ? code : (0xFF80U >> more_bytes) | (code >> (6 * more_bytes)));
      for (int byte = more_bytes - 1; byte >= 0; --byte)
        text += static_cast<char>(0x80U | ((code >> (6 * byte)) & 0x3FU));
    }
    return text;
  }

  const python_runtime& python_;
  const python_layout* layout_;
  /// 0 for the calling thread.
  int process_ = 0;
  /// How much further up that process has the interpreter's own objects.
  std::ptrdiff_t shift_ = 0;
  bool is_same_interpreter_ = true;
  std::vector<std::byte> page_;
  const std::byte* page_address_ = nullptr;
};

GPUGUARD_DETAIL_END_INTERNAL
