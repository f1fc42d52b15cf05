// The part of an explanation on memory, as text.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/memory_rules.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Such a finding has no saving.
inline bool is_of_memory(const finding& each) {
  return each.check == growth_check || each.check == failure_check;
}

inline bool has_memory_warning(const explanation& why) {
  return stdx::any_of(why.findings, [](const step_finding& each) {
    return is_of_memory(each) && each.status < status::pass;
  });
}

/// Calls `visit(explanation, finding)` for each, on any GPU or rank.
template <class Visit>
void visit_memory_warnings(const explanation& why, Visit visit) {
  for (const step_finding& each : why.findings) {
    if (is_of_memory(each) && each.status < status::pass) visit(why, each);
  }
  for (const explanation& other : why.others) visit_memory_warnings(other, visit);
}

/// Calls `visit(kind, bytes)` for each that has any.
template <class Visit>
void visit_memory_kinds(const memory_use& use, Visit visit) {
  for (const std::string_view kind : held_as::all) {
    if (const std::uint64_t bytes = bytes_held_as(use.holders, kind)) visit(kind, bytes);
  }
}

/// "3.8 GiB of 80 GiB at the peak: parameters 2 GiB, ..."; empty if nothing is known.
inline std::string memory_text(const memory_use& use) {
  if (!use.peak_bytes) return {};
  std::string used;
  std::string besides;
  visit_memory_kinds(use, [&](std::string_view kind, std::uint64_t bytes) {
    const bool is_of_training =
        is_any_of(kind, {held_as::parameters, held_as::gradients, held_as::optimizer, held_as::activations});
    if ((100 * bytes < *use.peak_bytes && !is_of_training) || kind == held_as::driver) return;
    if (kind == held_as::cache) return append_item(besides, "idle cache " + bytes_text(bytes));
    if (kind == held_as::other_process) return append_item(besides, "other processes " + bytes_text(bytes));
    const std::string_view name =
        kind == held_as::library ? "libraries"
                                 : (kind == held_as::other && used.empty() ? "the program's blocks" : kind);
    append_item(used, cat(name, " ", bytes_text(bytes)));
  });
  return cat(bytes_text(*use.peak_bytes), use.capacity_bytes ? " of " + bytes_text(*use.capacity_bytes) : "",
             " at the peak",
             use.limit_bytes ? cat(" (the pool's limit is ", bytes_text(*use.limit_bytes), ")") : "",
             used.empty() ? "" : ": " + used, besides.empty() ? "" : "; besides, " + besides);
}

inline std::string memory_line(const memory_use& use) {
  return use.peak_bytes ? cat("GPU memory: ", memory_text(use), "\n") : "";
}

inline std::string holders_table(const memory_use& use, std::size_t most) {
  std::vector<table_row> rows{{"memory", "blocks", "holder"}};
  std::uint64_t rest = 0;
  for (const memory_holder& each : use.holders) {
    if (rows.size() > most) {
      rest += each.bytes;
      continue;
    }
    rows.push_back({bytes_text(each.bytes), each.blocks > 0 ? cat(each.blocks) : "-",
                    printable(each.blocks > 0 && each.kind != held_as::other ? cat(each.kind, ": ", each.name)
                                                                             : each.name)});
  }
  if (rest > 0) rows.push_back({bytes_text(rest), "-", cat(use.holders.size() - most, " more")});
  return rows.size() > 1 ? "\n" + aligned(rows, 0) : "";
}

GPUGUARD_DETAIL_END_INTERNAL
