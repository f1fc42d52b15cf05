// Gives the frames of machine code their functions and lines, once a recording has ended.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/own_code.hpp>
#include <gpuguard/detail/record/tables.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct source_line {
  std::string function;
  std::string file = {};
  std::uint32_t line = 0;
};

/// For each offset: its function, and then those that it was inlined into.
using lines_by_offset = std::map<std::uint32_t, std::vector<source_line>>;

/// It fills in the lines of the offsets that it is given, as far as the file tells them.
using symbolizer = void (*)(const std::string& file, lines_by_offset& lines);

/// The headers may depend on no library, so they ask binutils. The command has a symbolizer of its own.
inline void ask_addr2line(const std::string& file, lines_by_offset& lines) {
  // A shell takes at most 128 KiB.
  constexpr std::size_t longest_command = 120'000;
  std::string command = cat("addr2line 2>/dev/null -aCfi -e '", replace_all(file, "'", "'\\''"), "'");
  for (const auto& entry : lines)
    command += command.size() < longest_command ? " " + hex(entry.first, 8) : "";
  std::string output;
  // NOLINTNEXTLINE(bugprone-command-processor): the one word that is not ours is quoted
  if (std::FILE* pipe = ::popen(command.c_str(), "re")) {
    for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
    ::pclose(pipe);
  }
  std::vector<source_line>* current = nullptr;
  const std::vector<std::string> rows = split(output, "\n");
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (starts_with(rows[i], "0x")) {
      current = &lines[parse_integer<std::uint32_t>(rows[i].substr(2), 16).value_or(0)];
    } else if (current != nullptr && i + 1 < rows.size()) {
      const std::string place = rows[i + 1].substr(0, rows[i + 1].find(" (discriminator"));
      const std::size_t colon = place.rfind(':');
      current->push_back({rows[i++], place.substr(0, colon),
                          parse_integer<std::uint32_t>(place.substr(colon + 1)).value_or(0)});
    }
  }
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

/// Adds a function to a stack if it is the user's. An inlined lambda may have its caller's name, so a file
/// counts for more than a name.
inline void add_own_line(const source_line& line, std::vector<named_frame>& stack) {
  // nvcc calls its stub from a host function that has the kernel's name and line. The launch is further out.
  if (starts_with(line.function, "__device_stub") && !stack.empty()) {
    const std::string unqualified = stack.back().name.substr(stack.back().name.rfind(':') + 1);
    if (contains(line.function, cat(unqualified.size(), unqualified))) stack.pop_back();
  }
  const std::string name = bare_function(line.function);
  const bool is_own_name = !is_library_function(name);
  if (line.line == 0 ? is_own_name : !is_library_file(line.file))
    stack.push_back({frame_kind::own, is_own_name ? name : "", line.line == 0 ? "" : line.file, line.line});
}

/// Replaces each frame of machine code with the user's own functions in it.
inline void name_addresses(recording& run, symbolizer look_up) {
  std::map<text_id, lines_by_offset> lines;
  for (const stack_frame& frame : run.frames) {
    if (frame.kind == frame_kind::address) lines[frame.file][frame.line];
  }
  if (lines.empty()) return;
  for (auto& [file, offsets] : lines) look_up(run.text(file), offsets);

  const std::vector<stack_frame> old = std::exchange(run.frames, {});
  recording_tables tables(run);
  std::vector<stack_id> ids{stack_id::none};
  const auto renumber = [&ids](stack_id& id) { id = ids[static_cast<std::size_t>(id)]; };
  for (stack_frame frame : old) {
    renumber(frame.caller);
    if (frame.kind != frame_kind::address) {
      ids.push_back(tables.add(frame));
      continue;
    }
    // The caller is taken off and put back, as a stub takes it away.
    stack_id stack = frame.caller;
    std::vector<named_frame> own;
    if (stack != stack_id::none) {
      const stack_frame& caller = run.frames[static_cast<std::size_t>(stack) - 1];
      own.push_back({caller.kind, run.text(caller.name), run.text(caller.file), caller.line});
      stack = caller.caller;
    }
    const std::vector<source_line>& inlined = lines[frame.file][frame.line];
    for (auto each = inlined.rbegin(); each != inlined.rend(); ++each) add_own_line(*each, own);
    // A program that has been stripped is known by its file.
    if (own.size() > 1 && own.front().kind == frame_kind::library) own.erase(own.begin());
    if (own.empty() && stack == stack_id::none)
      own.push_back({frame_kind::library, "", std::string(file_name(run.text(frame.file)))});
    for (const named_frame& each : own) stack = tables.add(stack, each);
    ids.push_back(stack);
  }
  for (gpu_work& each : run.work) renumber(each.captured_at);
  for (host_call& each : run.calls) renumber(each.stack);
  for (stack_sample& each : run.samples) renumber(each.stack);
  visit_memory_ids(run.memory, renumber, [](text_id) {});
}

GPUGUARD_DETAIL_END_INTERNAL
