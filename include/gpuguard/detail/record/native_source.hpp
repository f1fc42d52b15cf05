// The C++ line behind a call, in three stages: addresses while recording, files and offsets afterwards, and
// names at last, in a process that may start addr2line.

#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/checks/module_scan.hpp>
#include <gpuguard/detail/explain/kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// They begin a text that is not yet a source. Its frames follow, innermost first, one on each line.
inline constexpr std::string_view addresses_mark = "addresses\n";
inline constexpr std::string_view offsets_mark = "offsets\n";

inline std::string native_stack() {
  std::array<void*, 32> frames{};
  const auto count = static_cast<std::size_t>(::backtrace(frames.data(), static_cast<int>(frames.size())));
  std::string text(addresses_mark);
  return text.append(reinterpret_cast<const char*>(frames.data()), count * sizeof(void*));
}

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

/// Lines of "OFFSET FILE", for the frames that called into CUDA.
inline std::string as_offsets(std::string_view addresses) {
  std::string text(offsets_mark);
  bool past_cupti = false;
  for (addresses.remove_prefix(addresses_mark.size()); addresses.size() >= sizeof(void*);
       addresses.remove_prefix(sizeof(void*))) {
    const char* after_call = nullptr;
    std::memcpy(static_cast<void*>(&after_call), addresses.data(), sizeof after_call);
    Dl_info symbol{};
    void* found = nullptr;
    if (dladdr1(after_call - 1, &symbol, &found, RTLD_DL_LINKMAP) == 0) continue;
    const auto* module = static_cast<const loader_entry*>(found);
    past_cupti = past_cupti || library_stem(module->l_name) == "libcupti";
    if (!past_cupti || is_framework_library(module->l_name)) continue;
    text += cat(hex(reinterpret_cast<std::uintptr_t>(after_call - 1) - module->l_addr, 12), " ",
                real_path(module->l_name[0] != '\0' ? module->l_name : "/proc/self/exe"), "\n");
  }
  return text;
}

struct source_line {
  std::string function;
  /// "file:line", or empty.
  std::string place;
};

/// Each offset gets its function, and then those that it was inlined into. The result is empty without
/// addr2line.
inline std::map<std::string, std::vector<source_line>> look_up_lines(
    const std::string& file, const std::vector<std::string>& offsets) {
  const std::string command =
      cat("addr2line -aCfi -e '", replace_all(file, "'", "'\\''"), "' ", join(offsets, " "), " 2>/dev/null");
  std::string output;
  // NOLINTNEXTLINE(bugprone-command-processor): the one word that is not ours is quoted
  if (std::FILE* pipe = ::popen(command.c_str(), "re")) {
    for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
    ::pclose(pipe);
  }
  std::map<std::string, std::vector<source_line>> lines;
  std::vector<source_line>* current = nullptr;
  const std::vector<std::string> rows = split(output, "\n");
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (starts_with(rows[i], "0x") && rows[i].size() > 12) {
      current = &lines[rows[i].substr(rows[i].size() - 12)];
    } else if (current != nullptr && i + 1 < rows.size()) {
      const std::string place = rows[i + 1].substr(0, rows[i + 1].find(" (discriminator"));
      const bool has_line = parse_integer<int>(place.substr(place.rfind(':') + 1)).value_or(0) > 0;
      current->push_back({rows[i++], has_line ? place : ""});
    }
  }
  return lines;
}

/// "train::step" from "void train::step<float>(int) const". A lambda has the name of the function around it.
inline std::string bare_function(const std::string& signature) {
  std::string name;
  int depth = 0;
  for (const char c : replace_all(signature, "(anonymous namespace)::", "")) {
    if (depth == 0 && (c == '(' || (c == ' ' && ends_with(name, "operator")))) break;
    if (c == '<') ++depth;
    if (depth == 0) name += c;
    if (c == '>' && depth > 0) --depth;
  }
  // g++ and clang++ write lambdas in these ways.
  for (const char* lambda : {"::{lambda", "::$_"}) name = name.substr(0, name.find(lambda));
  return name.substr(name.rfind(' ') + 1);
}

/// Such as "train.cu:88 in check"; empty for static runtimes and template libraries, which end up in the
/// user's own file. addr2line may give an inlined lambda its caller's name, so a place counts for more.
inline std::string own_source(const source_line& line) {
  const std::string name = bare_function(line.function);
  bool is_own_name = kind_of_call(name) == call_kind::other && !is_any_of(name, {"backtrace", "operator"});
  for (const char* prefix : {"??", "libcudart_static", "__cuda", "__device_stub", "__wrapper__device_stub",
                             "gpuguard::", "thrust::", "cub::", "cuda::", "std::", "at::", "c10::", "torch::",
                             "__interceptor_", "___interceptor_"}) {
    is_own_name = is_own_name && !starts_with(name, prefix);
  }
  if (line.place.empty()) return is_own_name ? name : "";
  if (contains_any(line.place, {"/include/c++/", "/include/cuda", "/include/crt/", "/include/cccl/",
                                "/include/thrust/", "/include/cub/", "/include/gpuguard/", "/gpuguard.hpp",
                                "/torch/include/", "/tmpxft_", "/libsanitizer/", "/compiler-rt/"}))
    return "";
  return is_own_name ? cat(file_name(line.place), " in ", name) : std::string(file_name(line.place));
}

/// `stack` has the innermost first. Empty if none of it is the user's.
inline std::string first_own_source(const std::vector<source_line>& stack) {
  std::string stub;
  for (const source_line& line : stack) {
    if (starts_with(line.function, "__device_stub")) stub = line.function;
    // nvcc calls its stub from a host function that has the kernel's name and line. The launch is further
    // out.
    const std::string name = bare_function(line.function);
    const std::string unqualified = name.substr(name.rfind(':') + 1);
    if (contains(stub, cat(unqualified.size(), unqualified))) {
      stub.clear();
    } else if (std::string source = own_source(line); !source.empty()) {
      return source;
    }
  }
  return {};
}

/// Replaces each stack of offsets with the user's innermost function and line.
inline void name_native_sources(std::vector<std::string>& texts) {
  const auto frames_of = [](const std::string& text) {
    return starts_with(text, offsets_mark) ? split(std::string_view(text).substr(offsets_mark.size()), "\n")
                                           : std::vector<std::string>();
  };
  constexpr std::size_t most_offsets = 2000;
  std::map<std::string, std::vector<std::string>> offsets;
  for (const std::string& text : texts) {
    for (const std::string& frame : frames_of(text)) {
      std::vector<std::string>& of_file = offsets[frame.substr(frame.find(' ') + 1)];
      const std::string offset =
          hex(parse_integer<std::uint64_t>(frame.substr(0, frame.find(' ')), 16).value_or(0), 12);
      if (of_file.size() < most_offsets && !holds(of_file, offset)) of_file.push_back(offset);
    }
  }
  std::map<std::string, std::map<std::string, std::vector<source_line>>> lines;
  for (const auto& [file, wanted] : offsets) lines[file] = look_up_lines(file, wanted);

  const auto source_in = [&](const std::vector<std::string>& frames) {
    const auto file_of = [](const std::string& frame) { return frame.substr(frame.find(' ') + 1); };
    std::vector<source_line> stack;
    for (const std::string& frame : frames) {
      const std::vector<source_line>& inlined = lines[file_of(frame)][frame.substr(0, frame.find(' '))];
      stack.insert(stack.end(), inlined.begin(), inlined.end());
    }
    std::string source = first_own_source(stack);
    if (!source.empty() || frames.empty()) return source;
    return cat(file_name(file_of(frames.front())), ", which has no symbols that addr2line could read");
  };
  for (std::string& text : texts) {
    if (starts_with(text, offsets_mark)) text = source_in(frames_of(text));
  }
}

inline void name_native_sources(recording& run) {
  name_native_sources(run.texts);
  // Stacks that differ further out are one place now.
  std::map<std::string_view, text_id> first_of{{"", text_id::none}};
  for (host_call& call : run.calls)
    call.source = first_of.emplace(run.text(call.source), call.source).first->second;
}

GPUGUARD_DETAIL_END_INTERNAL
