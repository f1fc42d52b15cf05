#include "report/flame_graph.hpp"

#include <map>
#include <string_view>
#include <utility>

namespace reporting {
namespace {

using namespace gpuguard::detail;
using gpuguard::frame_kind;

/// Frames that read the same are one, as those of a model's layers are.
struct flame_node {
  flame own;
  std::map<std::string, std::size_t> children = {};

  [[nodiscard]] nanoseconds total() const { return own.gpu_time + own.idle; }
};

const char* style_of(frame_kind kind) {
  if (kind == frame_kind::own) return "own";
  if (kind == frame_kind::module) return "module";
  if (kind == frame_kind::backward) return "backward";
  return kind == frame_kind::operation ? "operation" : "library";
}

void list_within(const std::vector<flame_node>& nodes, std::size_t parent, int depth, nanoseconds least,
                 std::vector<flame>& list) {
  constexpr std::size_t most_flames = 2500;
  constexpr int deepest = 60;
  const auto is_library = [&nodes](std::size_t node) {
    return nodes[node].own.style == std::string_view("library");
  };
  std::vector<std::size_t> children;
  for (const auto& entry : nodes[parent].children) children.push_back(entry.second);
  stdx::stable_sort(children,
                    [&nodes](std::size_t a, std::size_t b) { return nodes[a].total() > nodes[b].total(); });
  for (std::size_t child : children) {
    if (nodes[child].total() <= least || list.size() >= most_flames || depth >= deepest) return;
    // Of a library's frames that only call the next, the last stands for all.
    for (bool passes_on = is_library(child); std::exchange(passes_on, false);) {
      for (const auto& [name, inner] : nodes[child].children) {
        if (!is_library(inner) || 50 * nodes[inner].total() < 49 * nodes[child].total()) continue;
        child = inner;
        passes_on = true;
        break;
      }
    }
    list.emplace_back(nodes[child].own).depth = depth;
    list_within(nodes, child, depth + 1, least, list);
  }
}

}  // namespace

std::vector<flame> flame_graph(const step_facts& facts) {
  const stack_tree& stacks = facts.line.stacks;
  std::vector<stack_time> within = facts.times;
  for (std::size_t i = within.size() - 1; i > 0; --i)
    within[static_cast<std::size_t>(stacks[static_cast<gpuguard::stack_id>(i)].caller)].add(within[i]);

  std::vector<flame_node> nodes{{{"", ""}}};
  std::vector<std::size_t> node_of(within.size());
  for (std::size_t i = 1; i < within.size(); ++i) {
    const auto id = static_cast<gpuguard::stack_id>(i);
    const stack_node& frame = stacks[id];
    const std::size_t parent = node_of[i] = node_of[static_cast<std::size_t>(frame.caller)];
    // Of plumbing, only the function that was called is shown.
    const bool is_hidden =
        frame.kind == frame_kind::library && frame.through != id && traits_of_file(frame.file).is_plumbing;
    if (within[i].total().count() == 0 || is_hidden) continue;
    const auto [known, is_new] = nodes[parent].children.try_emplace(frame_text(frame), nodes.size());
    node_of[i] = known->second;
    if (is_new) nodes.push_back({{known->first, style_of(frame.kind)}});
    nodes[node_of[i]].own.gpu_time += facts.per_step(within[i].gpu);
    nodes[node_of[i]].own.idle += facts.per_step(within[i].idle);
  }
  std::vector<flame> list;
  list_within(nodes, 0, 0, facts.budget.total() / 1000, list);
  return list;
}

}  // namespace reporting
