// A cudnn-frontend graph as a problem for the tuner.

#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/cudnn.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/tuning/candidates.hpp>
#include <gpuguard/detail/tuning/cudnn_calls.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Only its type is used, which is the frontend's `NumericalNote_t`.
template <class Graph, class Note>
Note note_taken_by(Graph& (Graph::*)(const std::vector<Note>&));

/// Newer releases of the frontend build without the handle, and mean to drop the other form.
template <class Graph>
auto build_plan(Graph& graph, std::int64_t index, cudnnHandle_t, int)
    -> decltype(graph.build_plan_at_index(index)) {
  return graph.build_plan_at_index(index);
}
template <class Graph>
auto build_plan(Graph& graph, std::int64_t index, cudnnHandle_t handle, long) {
  return graph.build_plan_at_index(handle, index);
}

/// Such a graph's own key leaves its sizes out. Before 1.18, the frontend does not say.
template <class Graph>
auto may_be_dynamic(const Graph& graph, int) -> decltype(graph.context.get_dynamic_shape_enabled()) {
  return graph.context.get_dynamic_shape_enabled();
}
template <class Graph>
bool may_be_dynamic(const Graph&, long) {
  return true;
}

/// Nothing unless `tensor` starts inside `output`.
inline std::optional<std::size_t> offset_in(const graph_output& output, const void* tensor) {
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(tensor) - reinterpret_cast<std::uintptr_t>(output.memory);
  return offset < output.bytes ? std::optional(offset) : std::nullopt;
}

template <class Graph, class Tensors>
class graph_problem final : public tuning_problem {
 public:
  graph_problem(const tuner_options& options, cudnnHandle_t handle, cudaStream_t stream, Graph& graph,
                const Tensors& tensors, const std::vector<graph_output>& outputs, call_site where)
      : options_(options),
        handle_(handle),
        stream_(stream),
        graph_(graph),
        tensors_(tensors),
        outputs_(outputs),
        where_(where) {
    using note = decltype(note_taken_by(&Graph::deselect_numeric_notes));
    if (options.deterministic) graph.deselect_numeric_notes({note::NONDETERMINISTIC});
  }

  /// A choice made among other plans is stale.
  [[nodiscard]] std::string version() const {
    std::vector<std::string> names;
    names.reserve(static_cast<std::size_t>(graph_.get_execution_plan_count()));
    for (std::int64_t index = 0; index < graph_.get_execution_plan_count(); ++index)
      names.push_back(name_of(index));
    std::sort(names.begin(), names.end());
    return "plans " + fingerprint(join(names, "\n"));
  }

  /// It goes by name, because the order depends on the heuristic modes that the application asked for.
  bool adopt(const std::string& name) override {
    for (std::int64_t index = 0; index < graph_.get_execution_plan_count(); ++index) {
      if (name_of(index) == name && adopt_index(index)) return true;
    }
    return false;
  }

  void adopt_heuristic() override {
    for (std::int64_t index = 0; index < graph_.get_execution_plan_count(); ++index) {
      if (adopt_index(index)) return;
    }
    reject(cat("none of the graph's ", graph_.get_execution_plan_count(), " plans can be built",
               limits_text(options_), "; create_execution_plans() must come first"),
           where_);
  }

  void search(const race_function& race) override {
    adopt_heuristic();
    // Building a plan can mean compiling it, and the heuristic's later guesses seldom win.
    constexpr std::size_t most_plans = 16;
    std::vector<graph_plan> built;
    for (std::int64_t index = chosen.index;
         index < graph_.get_execution_plan_count() && built.size() < most_plans; ++index) {
      if (adopt_index(index)) built.push_back(chosen);
    }
    scratch_memory scratch;
    Tensors substitutes = tensors_;
    if (!substitute_outputs(scratch, substitutes)) return;
    const search_workspace workspace = take_workspace(scratch, built);
    if (workspace.memory == nullptr) return;
    std::vector<candidate> candidates;
    for (const graph_plan& each : built) {
      if (each.workspace_bytes > workspace.bytes) continue;
      candidates.push_back(
          {name_of(each.index), [&, index = each.index] {
             return graph_.execute_plan_at_index(handle_, substitutes, workspace.memory, index).is_good();
           }});
    }
    race(candidates, workspace.meets_all);
  }

  graph_plan chosen;

 private:
  [[nodiscard]] std::string name_of(std::int64_t index) const {
    std::string name;
    return graph_.get_plan_name_at_index(index, name).is_good() ? name : "";
  }

  bool adopt_index(std::int64_t index) {
    std::int64_t bytes = 0;
    if (!build_plan(graph_, index, handle_, 0).is_good() ||
        !graph_.get_workspace_size_plan_at_index(index, bytes).is_good() ||
        static_cast<std::size_t>(bytes) > options_.workspace_limit_bytes) {
      return false;
    }
    chosen = {index, static_cast<std::size_t>(bytes)};
    return true;
  }

  /// Copies, since a graph may read what it writes. Returns false if the device has no room.
  bool substitute_outputs(scratch_memory& scratch, Tensors& substitutes) const {
    for (const graph_output& output : outputs_) {
      void* copy = scratch.take(output.bytes);
      if (copy == nullptr) return false;
      require({driver().copy_async(copy, output.memory, output.bytes, stream_), "cuMemcpyAsync"}, where_);
      for (auto& [tensor, memory] : substitutes) {
        if (const auto offset = offset_in(output, memory)) memory = static_cast<char*>(copy) + *offset;
      }
    }
    return true;
  }

  const tuner_options& options_;
  cudnnHandle_t handle_;
  cudaStream_t stream_;
  Graph& graph_;
  const Tensors& tensors_;
  const std::vector<graph_output>& outputs_;
  call_site where_;
};

template <class Graph, class Tensors>
graph_plan plan_graph(tuner& tuning, cudnnHandle_t handle, tuning_key key, Graph& graph,
                      const Tensors& tensors, const std::vector<graph_output>& outputs, call_site where) {
  if (outputs.empty()) reject("list what the graph writes, so that tuning can leave it as it is", where);
  for (const graph_output& output : outputs) {
    const auto is_it = [&output](const auto& tensor) { return offset_in(output, tensor.second).has_value(); };
    if (!stdx::any_of(tensors, is_it)) {
      reject("each output needs its size, and the address that the variant pack has for it", where);
    }
  }
  if (key.shape.empty()) {
    // What every graph answers under CUDNN_FRONTEND_SKIP_JSON_LIB.
    constexpr std::size_t no_key = 1;
    const std::size_t graph_key = may_be_dynamic(graph, 0) ? no_key : graph.key();
    if (graph_key == no_key) {
      reject(
          "describe the graph in key.shape: cudnn-frontend cannot tell graphs apart with dynamic shapes, "
          "without its JSON library, or before 1.18",
          where);
    }
    key.shape = "graph " + hex(graph_key, 16);
  }
  append_item(key.version, cudnn_platform());
  cudaStream_t stream = stream_of(handle, where);
  graph_problem<Graph, Tensors> problem(tuning.options(), handle, stream, graph, tensors, outputs, where);
  append_item(key.version, problem.version());
  const plan_origin origin = solve(tuning, key, stream, problem, where);
  return {problem.chosen.index, problem.chosen.workspace_bytes, origin};
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

template <class Graph, class Tensors>
GPUGUARD_DETAIL_THROWS graph_plan tune_graph(tuner& tuning, cudnnHandle_t handle, tuning_key key,
                                             Graph& graph, const Tensors& tensors,
                                             const std::vector<graph_output>& outputs,
                                             source_location where) {
  return detail::plan_graph(tuning, handle, std::move(key), graph, tensors, outputs,
                            detail::call_site(where));
}

GPUGUARD_DETAIL_END_INTERFACE
