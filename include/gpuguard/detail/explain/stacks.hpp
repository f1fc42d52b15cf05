// What a recording's stacks say: the user's line, the library within it, the module, and what the code is
// for.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/explain/kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class phase : std::uint8_t { other, data, forward, backward, optimizer };

/// What the host is doing, as far as the libraries in its stack tell.
enum class activity : std::uint8_t {
  unknown,
  /// The framework is on its way to a launch.
  dispatching,
  loading,
  compiling,
  /// It notes where each operator was called from.
  tracing_back,
  /// It waits for the GPU by other means than a call of CUDA's.
  waiting,
  /// It logs, saves or collects garbage, and so is surely loading no data.
  housekeeping,
};

/// What the name of a function or a range says.
struct name_traits {
  detail::phase phase = phase::other;
  bool is_validation = false;
};

inline name_traits traits_of_name(std::string_view name) {
  // What follows a comma is an argument, as in the ranges of PyTorch's operators.
  const std::vector<std::string> words = words_of(name.substr(0, name.find(',')));
  name_traits traits;
  traits.is_validation = has_any_word(words, {"val", "valid", "validate", "validation", "eval", "evaluate",
                                              "evaluation", "sanity", "test"}) &&
                         // Such a function as `train_and_evaluate` holds the whole run.
                         !(has_any_word(words, {"train"}) && has_any_word(words, {"and"}));
  const bool fetches =
      has_any_word(words, {"get", "next", "make", "prepare", "sample", "read", "fetch", "generate"});
  if (has_any_word(words, {"load", "loader", "dataloader", "collate", "augment", "prefetch", "getitem"}) ||
      is_any_of(lower_case(name), {"data", "input"}) ||
      (fetches && has_any_word(words, {"batch", "batches", "data"})))
    traits.phase = phase::data;
  if (has_any_word(words, {"forward", "fwd"})) traits.phase = phase::forward;
  if (has_any_word(words, {"backward", "bwd", "backprop"})) traits.phase = phase::backward;
  if (has_any_word(words, {"optimizer", "optimiser", "adam", "adamw", "sgd"}))
    traits.phase = phase::optimizer;
  return traits;
}

/// What a library's file says. Its path is the one that it is imported by.
struct file_traits {
  detail::activity activity = activity::unknown;
  /// Every program passes through it, so its lines say little.
  bool is_plumbing = false;
};

inline file_traits traits_of_file(std::string_view path) {
  file_traits traits;
  traits.is_plumbing = !contains(path, "/") || starts_with_any(path, {"torch/", "python/", "torchinductor/",
                                                                      "jax/", "cupy/", "triton/", "numpy/"});
  if (starts_with_any(path, {"torch/", "torchinductor/", "jax/_src/", "cupy/", "triton/runtime/"}))
    traits.activity = activity::dispatching;
  if (starts_with_any(path, {"torch/utils/data/", "datasets/", "torchdata/", "webdataset/", "grain/",
                             "nvidia/dali/", "tensorflow/python/data/", "torch_geometric/loader/",
                             "accelerate/data_loader.py", "streaming/", "litdata/", "ffcv/"}))
    traits.activity = activity::loading;
  if (starts_with_any(path,
                      {"torch/_dynamo/convert_frame.py", "torch/_inductor/compile_fx.py", "triton/compiler/",
                       "jax/_src/compiler.py", "jax/_src/interpreters/mlir.py", "cupy/cuda/compiler.py"}))
    traits.activity = activity::compiling;
  if (is_any_of(path, {"torch/fx/traceback.py", "python/traceback.py"}))
    traits.activity = activity::tracing_back;
  if (starts_with_any(path,
                      {"torch/serialization.py", "torch/utils/tensorboard/", "torch/distributed/checkpoint/",
                       "safetensors/", "orbax/", "tqdm/", "rich/", "wandb/", "mlflow/", "tensorboard",
                       "matplotlib/", "sklearn/metrics/", "python/logging/"}))
    traits.activity = activity::housekeeping;
  return traits;
}

/// A frame, and what the stack up to it says.
struct stack_node {
  stack_id caller = stack_id::none;
  frame_kind kind = frame_kind::library;
  std::string_view name;
  std::string_view file;
  std::uint32_t line = 0;

  std::uint32_t depth = 0;
  /// The innermost frame of the user's own.
  stack_id own = stack_id::none;
  /// The frame within that one that says most of what a library is doing.
  stack_id through = stack_id::none;
  stack_id module = stack_id::none;
  stack_id outermost_module = stack_id::none;
  stack_id backward = stack_id::none;
  detail::phase phase = phase::other;
  detail::activity activity = activity::unknown;
  /// `through` is more than plumbing, or is a callback.
  bool is_through_package = false;
  bool is_through_callback = false;
  /// It is within the `step` of one of PyTorch's optimizers.
  bool is_update = false;
  bool is_validation = false;
  /// A checkpoint is running its forward pass again, within the backward pass.
  bool is_recomputed = false;
  bool is_in_worker = false;
  bool is_in_loader = false;
  /// It is within a function that `torch.compile` was given, or within what that made of it.
  bool is_in_compile_wrapper = false;
  bool is_in_compiled_code = false;
  /// Null unless it is within a function that has been compiled again and again.
  const recompiled_function* recompiled = nullptr;
  /// A backward pass continues this stack.
  bool has_backward = false;
  /// It is a line of the user's that takes batches from a loader.
  bool calls_loader = false;
};

/// "h.*.attn" for "h.11.attn", so that the layers of a model add up. An index at the end may be any kind of
/// module, so that one gets its class.
inline std::string module_text(const stack_node& module) {
  std::string path;
  bool ends_in_index = false;
  for (const std::string& part : split(module.name, ".")) {
    ends_in_index = part.find_first_not_of("0123456789") == std::string::npos;
    if (part != "_orig_mod") append_item(path, ends_in_index ? "*" : part.substr(0, part.find('#')), ".");
  }
  return ends_in_index ? cat(path, " [", module.file, "]") : path;
}

/// "train.py:88", with as much as is known.
inline std::string source_text(const stack_node& frame) {
  std::string_view file = frame.kind == frame_kind::own ? file_name(frame.file) : frame.file;
  if (starts_with(file, "python/")) file.remove_prefix(7);
  return frame.line > 0 ? cat(file, ":", frame.line) : std::string(file.empty() ? frame.name : file);
}

/// "train.py:88 in check".
inline std::string frame_text(const stack_node& frame) {
  if (frame.kind == frame_kind::garbage_collection) return "garbage collection";
  if (frame.kind == frame_kind::module) return module_text(frame);
  if (frame.kind == frame_kind::worker) return "a data loader's worker";
  if (frame.name.empty() && frame.line == 0 && !frame.file.empty())
    return cat(frame.file, ", which has no symbols");
  return cat(source_text(frame), frame.file.empty() || frame.name.empty() ? "" : cat(" in ", frame.name));
}

/// It refers to the recording's texts.
class stack_tree {
 public:
  explicit stack_tree(const recording& run) : run_(run), nodes_(1) {
    nodes_.reserve(run.frames.size() + 1);
    text_memo<name_traits> names(run.texts, traits_of_name);
    text_memo<file_traits> files(run.texts, traits_of_file);
    const std::vector<bool> trains = functions_that_train(run);
    for (const stack_frame& frame : run.frames) {
      stack_node node{frame.caller, frame.kind, run.text(frame.name), run.text(frame.file), frame.line};
      // Python writes the methods of a dataclass itself, and Inductor its launchers.
      if (node.file == "<string>" && (starts_with(node.name, "__") || node.name == "launcher"))
        node.kind = frame_kind::library;
      name_traits name = names(frame.name);
      if (name.phase != phase::forward && trains[static_cast<std::size_t>(frame.name)])
        name.phase = phase::other;
      add(node, name, node.kind == frame_kind::library ? files(frame.file) : file_traits());
    }
  }

  [[nodiscard]] const stack_node& operator[](stack_id id) const {
    return nodes_.at(static_cast<std::size_t>(id));
  }
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }

  /// Code outside any module belongs to the forward pass if it has a backward pass, as a loss does.
  [[nodiscard]] phase phase_of(stack_id stack) const {
    const stack_node& node = (*this)[stack];
    const bool has_backward = (*this)[node.kind == frame_kind::operation ? node.caller : stack].has_backward;
    return node.phase == phase::other && has_backward ? phase::forward : node.phase;
  }

  /// A call that has only its source in words, as in the first recordings, gets a stack made of those.
  stack_id stack_of(const host_call& call) {
    if (call.stack != stack_id::none || call.source == text_id::none) return call.stack;
    const auto [known, is_new] = sources_.try_emplace(call.source, stack_id::none);
    const std::string_view source = run_.text(call.source);
    if (!is_new || source == "a thread that runs no Python") return known->second;
    constexpr std::string_view separator = ", through ";
    const std::size_t through = source.find(separator);
    known->second = add_in_words(stack_id::none, source.substr(0, through));
    if (through != std::string_view::npos)
      known->second = add_in_words(known->second, source.substr(through + separator.size()));
    return known->second;
  }

  /// Such as "train.py:12 in main, through timm/layers/mlp.py:44 in forward"; empty if nothing is known.
  [[nodiscard]] std::string place_text(stack_id stack) const {
    const stack_node& node = (*this)[stack];
    std::string text = node.own != stack_id::none ? frame_text((*this)[node.own]) : "";
    if (node.through != stack_id::none) append_item(text, frame_text((*this)[node.through]), ", through ");
    return text;
  }

 private:
  /// For each text, whether a function of that name runs operators that have a backward pass. Such a function
  /// is more than its name says, as `load_and_train` and `forward_backward` are.
  static std::vector<bool> functions_that_train(const recording& run) {
    std::vector<bool> names(run.texts.size());
    std::vector<bool> holds_backward(run.frames.size() + 1);
    for (std::size_t id = run.frames.size(); id > 0; --id) {
      const stack_frame& frame = run.frames[id - 1];
      if (!holds_backward[id] && frame.kind != frame_kind::backward) continue;
      holds_backward.at(static_cast<std::size_t>(frame.caller)) = true;
      names.at(static_cast<std::size_t>(frame.name)) = true;
    }
    return names;
  }

  stack_id add_in_words(stack_id caller, std::string_view place) {
    const std::size_t in = place.find(" in ");
    const std::size_t colon = place.substr(0, in).rfind(':');
    const std::uint32_t line =
        parse_integer<std::uint32_t>(place.substr(0, in).substr(colon + 1)).value_or(0);
    const std::string_view file = line > 0 ? place.substr(0, colon) : "";
    const std::string_view name =
        line == 0 ? place : (in == std::string_view::npos ? "" : place.substr(in + 4));
    const bool is_own = caller == stack_id::none && !contains(file, "/");
    return add({caller, is_own ? frame_kind::own : frame_kind::library, name, file, line},
               traits_of_name(name), traits_of_file(file));
  }

  stack_id add(const stack_node& frame, name_traits name, file_traits file) {
    const auto id = static_cast<stack_id>(nodes_.size());
    stack_node node = (*this)[frame.caller];
    node.caller = frame.caller;
    node.kind = frame.kind;
    node.name = frame.name;
    node.file = frame.file;
    node.line = frame.line;
    node.has_backward = node.calls_loader = false;
    ++node.depth;
    // Whatever a loader or a compiler calls is a part of its work.
    const bool is_settled = node.activity != activity::unknown && node.activity != activity::dispatching;
    if (frame.kind == frame_kind::own) {
      enter_own_code(node, id, name, is_settled);
    } else if (frame.kind == frame_kind::library) {
      enter_library(node, id, file, is_settled);
      node.is_validation = node.is_validation || (name.is_validation && contains(frame.name, "loop")) ||
                           contains(frame.file, "evaluation_loop");
    } else if (frame.kind == frame_kind::module) {
      node.module = id;
      node.is_recomputed = node.backward != stack_id::none;
      if (node.outermost_module == stack_id::none) node.outermost_module = id;
      if (node.phase != phase::backward && node.phase != phase::data) node.phase = phase::forward;
    } else if (frame.kind == frame_kind::backward) {
      node.backward = id;
      node.phase = phase::backward;
      node.activity = activity::dispatching;
      node.is_update = node.is_recomputed = false;
      nodes_[static_cast<std::size_t>(frame.caller)].has_backward = frame.caller != stack_id::none;
    } else if (frame.kind == frame_kind::garbage_collection) {
      node.through = id;
      node.is_through_package = true;
      if (node.activity != activity::compiling) node.activity = activity::housekeeping;
    }
    // Dynamo gives up on a function after eight versions, unless it is told otherwise.
    constexpr std::uint64_t most_versions = 8;
    for (const recompiled_function& each : run_.program.recompiled) {
      if (node.is_in_compile_wrapper && each.times >= most_versions && each.name == node.name &&
          node.recompiled == nullptr)
        node.recompiled = &each;
    }
    if (file.activity == activity::loading && node.own != stack_id::none)
      nodes_[static_cast<std::size_t>(node.own)].calls_loader = true;
    node.is_in_loader = node.is_in_loader || file.activity == activity::loading;
    node.is_in_worker = node.is_in_worker || frame.kind == frame_kind::worker;
    nodes_.push_back(node);
    return id;
  }

  static void enter_own_code(stack_node& node, stack_id id, name_traits name, bool is_settled) {
    node.own = id;
    node.through = stack_id::none;
    node.is_through_package = node.is_through_callback = false;
    // Under pytest, everything runs within a function that is named as a test.
    node.is_validation = node.is_validation || (name.is_validation && !starts_with(node.name, "test_"));
    if (contains(node.name, "closure")) leave_optimizer(node);
    if (name.phase != phase::other && node.phase != phase::backward && !node.is_update &&
        node.module == stack_id::none)
      node.phase = name.phase;
    if (!is_settled) node.activity = node.phase == phase::data ? activity::loading : activity::unknown;
  }

  /// An optimizer may be given the forward and backward passes to run.
  static void leave_optimizer(stack_node& node) {
    node.is_update = false;
    if (node.phase == phase::optimizer) node.phase = phase::other;
  }

  static bool is_callback(const stack_node& node) {
    return starts_with(node.name, "on_") && contains(node.file, "callback");
  }

  /// Of plumbing, the function that the user called says most. Of a package the innermost does, unless that
  /// is within a callback.
  [[nodiscard]] bool says_more(const stack_node& node, file_traits file) const {
    if (starts_with(node.file, "tqdm/") && node.name == "__iter__") return false;
    if (!file.is_plumbing) return is_callback(node) || !node.is_through_callback;
    if (node.own == stack_id::none && !node.is_through_package)
      return !starts_with(node.file, "python/") || node.through == stack_id::none ||
             starts_with((*this)[node.through].file, "python/");
    return node.through == stack_id::none && node.module == stack_id::none &&
           !is_any_of(node.name, {"wrapper", "_use_grad", "decorate_context", "_no_grad_wrapper", "inner",
                                  "_fn", "reraise_with_filtered_traceback"});
  }

  void enter_library(stack_node& node, stack_id id, file_traits file, bool is_settled) const {
    if (says_more(node, file)) {
      node.through = id;
      node.is_through_package = !file.is_plumbing;
      node.is_through_callback = is_callback(node);
    }
    // The compiler's file also holds the function that replays its CUDA graphs.
    if (node.file == "torch/_inductor/compile_fx.py" && node.name == "run")
      file.activity = activity::dispatching;
    // A progress bar is what calls a loader.
    if (file.activity == activity::loading && node.activity == activity::housekeeping) is_settled = false;
    if (!is_settled && (!starts_with(node.file, "python/") || file.activity != activity::unknown))
      node.activity = file.activity;
    const bool is_jax = starts_with(node.file, "jax/");
    if (is_jax && is_any_of(node.name, {"_value", "block_until_ready", "__float__", "__array__", "__bool__",
                                        "item", "_device_get"}))
      node.activity = activity::waiting;
    if (node.file == "torch/cuda/streams.py" && node.name == "query") node.activity = activity::waiting;

    if (node.activity == activity::loading) node.phase = phase::data;
    if (contains(node.name, "closure")) leave_optimizer(node);
    if (starts_with_any(node.file,
                        {"torch/optim/", "torch/amp/grad_scaler.py", "torch/nn/utils/clip_grad.py"}))
      node.phase = phase::optimizer;
    node.is_update = node.is_update || (node.file == "torch/optim/optimizer.py" && node.name == "wrapper");
    if (starts_with(node.file, "torch/autograd/") && is_any_of(node.name, {"backward", "grad"}))
      node.phase = phase::backward;
    if (node.file == "torch/utils/checkpoint.py" && node.name == "recompute_fn") node.is_recomputed = true;
    if (starts_with(node.file, "torchmetrics/")) node.phase = phase::other;
    node.is_in_compile_wrapper = node.is_in_compile_wrapper || node.file == "torch/_dynamo/eval_frame.py";
    node.is_in_compiled_code =
        node.is_in_compiled_code || starts_with_any(node.file, {"torchinductor/", "torch/_functorch/",
                                                                "torch/_inductor/", "<eval_with_key>"});
  }

  const recording& run_;
  /// The first stands for no stack.
  std::vector<stack_node> nodes_;
  std::unordered_map<text_id, stack_id> sources_;
};

GPUGUARD_DETAIL_END_INTERNAL
