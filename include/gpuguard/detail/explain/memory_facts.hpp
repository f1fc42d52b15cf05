// What a recording says of one GPU's memory: who holds it, and how much room is left.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/checks/growth_rules.hpp>
#include <gpuguard/detail/explain/libraries.hpp>
#include <gpuguard/detail/explain/spans.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The values of `memory_holder::kind`.
namespace held_as {
inline constexpr std::string_view parameters = "parameters";
inline constexpr std::string_view gradients = "gradients";
inline constexpr std::string_view optimizer = "optimizer";
inline constexpr std::string_view activations = "activations";
inline constexpr std::string_view other = "other";
inline constexpr std::string_view unattributed = "unattributed";
inline constexpr std::string_view library = "library";
inline constexpr std::string_view context = "context";
inline constexpr std::string_view cache = "cache";
inline constexpr std::string_view other_process = "other process";
inline constexpr std::string_view driver = "driver";
/// First comes what the process uses, and then the rest.
inline constexpr std::array all{parameters, gradients, optimizer, activations,   other, unattributed,
                                library,    context,   cache,     other_process, driver};
}  // namespace held_as

/// "PyTorch's".
inline const char* owner_of(pool_kind pool) {
  constexpr std::array<const char*, 5> names{"the driver's", "the stream-ordered pool's", "PyTorch's",
                                             "JAX's", "CuPy's"};
  return names.at(static_cast<std::size_t>(pool));
}

inline memory_pool pool_in(const memory_census& census, pool_kind kind) {
  for (const memory_pool& each : census.pools) {
    if (each.kind == kind) return each;
  }
  return {kind};
}

inline std::uint64_t idle_in(const memory_pool& pool) { return excess(pool.reserved, pool.live.value_or(0)); }

inline std::uint64_t live_in(const memory_census& census) {
  std::uint64_t sum = 0;
  for (const memory_pool& each : census.pools) sum += each.live.value_or(0);
  return sum;
}

inline std::uint64_t reserved_in(const memory_census& census) {
  std::uint64_t sum = 0;
  for (const memory_pool& each : census.pools) sum += each.reserved;
  return sum;
}

inline std::uint64_t bytes_held_as(const std::vector<memory_holder>& holders, std::string_view kind) {
  std::uint64_t sum = 0;
  for (const memory_holder& each : holders) sum += each.kind == kind ? each.bytes : 0;
  return sum;
}

/// Null if the recording has nothing on it.
inline const gpu_memory* memory_of(const recording& run, std::uint32_t gpu) {
  for (const gpu_memory& each : run.memory.gpus) {
    if (each.gpu == gpu) return &each;
  }
  return nullptr;
}

/// A failure that the program has not gone on after is fatal if the process ends badly, and soon enough. One
/// that a signal ends may have been stuck until NCCL or its launcher gave up.
inline const failed_allocation* fatal_failure(const recording& run, const gpu_memory& gpu) {
  if (!gpu.failure || !run.memory.has_ended || run.memory.exit_status == 0) return nullptr;
  const nanoseconds longest_end = std::chrono::minutes(run.memory.exit_status ? 1 : 15);
  return gpu.failure->is_uncaught || gpu.latest.at - gpu.failure->census.at <= longest_end ? &*gpu.failure
                                                                                           : nullptr;
}

/// The steady steps, on the clock of `recorded_memory`. Both are 0 if none were found.
struct step_pace {
  nanoseconds step{0};
  nanoseconds since{0};
};

struct memory_facts {
  const recording& run;
  const gpu_memory& gpu;
  const stack_tree& stacks;
  const library_code& libraries;
  step_pace pace;

  /// It goes by the code that made the block.
  [[nodiscard]] std::string_view kind_of(stack_id stack, bool has_graph) const {
    const stack_node& node = stacks[stack];
    if (node.is_recomputed) return held_as::activations;
    if (node.backward != stack_id::none || node.phase == phase::backward ||
        libraries.is_in(stack, library_part::gradient_buckets))
      return held_as::gradients;
    if (node.phase == phase::optimizer && !has_graph) return held_as::optimizer;
    if (node.module == stack_id::none && libraries.is_in(stack, library_part::weights))
      return held_as::parameters;
    return has_graph || stacks.phase_of(stack) == phase::forward ? held_as::activations : held_as::other;
  }

  [[nodiscard]] std::string_view kind_of(const memory_site& site) const {
    return site.library != text_id::none ? held_as::library : kind_of(site.stack, site.has_graph);
  }

  /// "train.py:12"; empty if the stack has none of the user's code.
  [[nodiscard]] std::string source_of(stack_id stack) const {
    return stacks[stack].own != stack_id::none ? source_text(stacks[stacks[stack].own]) : "";
  }

  [[nodiscard]] std::uint64_t free_in(const memory_census& census) const {
    return excess(gpu.capacity, census.used);
  }

  /// The most that the program could have in use, as things stand in `census`. It is empty if nothing says.
  [[nodiscard]] std::optional<std::uint64_t> ceiling_in(const memory_census& census) const {
    std::optional<std::uint64_t> ceiling;
    if (gpu.capacity > 0) ceiling = reserved_in(census) + free_in(census);
    for (const memory_pool& each : census.pools) {
      const std::uint64_t with_others = each.limit + live_in(census) - each.live.value_or(0);
      if (each.limit > 0 && each.reserved > 0) ceiling = std::min(ceiling.value_or(with_others), with_others);
    }
    return ceiling;
  }

  /// Those of one kind and one line are joined. The largest comes first.
  [[nodiscard]] std::vector<memory_holder> lines_of(const std::vector<memory_site>& sites) const {
    std::map<std::pair<std::string_view, std::string>, memory_holder> joined;
    for (const memory_site& each : sites) {
      const std::string_view kind = kind_of(each);
      std::string name = run.text(each.library);
      if (const std::string place = stacks.place_text(each.stack); !place.empty())
        append_item(name, place, ", for ");
      if (name.empty()) name = "code whose line is not known";
      memory_holder& holder =
          joined.try_emplace({kind, name}, memory_holder{std::string(kind), 0, name, source_of(each.stack)})
              .first->second;
      holder.bytes += each.bytes;
      holder.blocks += each.blocks;
    }
    std::vector<memory_holder> lines;
    lines.reserve(joined.size());
    for (auto& entry : joined) lines.push_back(std::move(entry.second));
    sort_by_bytes(lines);
    return lines;
  }

  /// They add up to what NVML says is taken on the card.
  [[nodiscard]] std::vector<memory_holder> holders_in(const memory_census& census) const {
    std::vector<memory_holder> holders = shortened_list(lines_of(census.sites));
    const auto add = [&holders](std::string_view kind, std::uint64_t bytes, std::string name) {
      if (bytes > 0) holders.push_back({std::string(kind), bytes, std::move(name)});
    };
    std::uint64_t not_noted = 0;
    for (const memory_pool& pool : census.pools) {
      std::uint64_t left = pool.live.value_or(0);
      for (const memory_site& each : census.sites)
        left = excess(left, each.pool == pool.kind ? each.bytes : 0);
      const bool has_lines = pool.kind <= pool_kind::pytorch;
      has_lines ? void(not_noted += left)
                : add(held_as::unattributed, left,
                      cat("arrays in ", owner_of(pool.kind), " pool, which tells no lines"));
      add(held_as::cache, idle_in(pool),
          cat(owner_of(pool.kind),
              pool.live ? " idle cache and fragments" : " pool, which has not told what is in use"));
    }
    add(held_as::unattributed, not_noted, "blocks whose lines were not noted");
    // No context is this large.
    const std::uint64_t outside = excess(census.held, reserved_in(census));
    outside > (std::uint64_t{2} << 30U)
        ? add(held_as::unattributed, outside,
              "the context, and what was allocated unseen, as before a recorder began")
        : add(held_as::context, outside, "the context, with its kernels and what libraries keep in it");
    std::uint64_t rest = excess(census.used, std::max(census.held, reserved_in(census)));
    for (const gpu_process& each : census.others) {
      add(held_as::other_process, std::min(each.bytes, rest), each.name);
      rest = excess(rest, each.bytes);
    }
    // The driver keeps under a hundredth of a card, and a context takes about as much.
    const bool hides_processes = rest > (std::uint64_t{2} << 30U) && 20 * rest > gpu.capacity;
    add(hides_processes ? held_as::other_process : held_as::driver, rest,
        hides_processes ? "processes that NVML does not list here"
                        : (census.held > 0 ? "the driver" : "the driver and the context"));
    sort_by_bytes(holders);
    return holders;
  }

 private:
  static void sort_by_bytes(std::vector<memory_holder>& holders) {
    stdx::stable_sort(holders,
                      [](const memory_holder& a, const memory_holder& b) { return a.bytes > b.bytes; });
  }

  static std::vector<memory_holder> shortened_list(std::vector<memory_holder> lines) {
    constexpr std::size_t most_lines = 40;
    std::map<std::string, memory_holder> rest;
    for (std::size_t i = most_lines; i < lines.size(); ++i) {
      memory_holder& own =
          rest.try_emplace(lines[i].kind, memory_holder{lines[i].kind, 0, "more lines"}).first->second;
      own.bytes += lines[i].bytes;
      own.blocks += lines[i].blocks;
    }
    lines.resize(std::min(lines.size(), most_lines));
    for (auto& entry : rest) lines.push_back(std::move(entry.second));
    return lines;
  }
};

GPUGUARD_DETAIL_END_INTERNAL
