// Facts that can be read only under the interpreter's lock. The main thread is asked to read them between two
// of its instructions. It runs no Python for that, so `torch.compile` and tracers see nothing.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/record/python_objects.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Every call of a PyTorch module passes through this function, whose first argument is the module.
inline bool is_module_call(const named_frame& frame) {
  return frame.name == "_wrapped_call_impl" && ends_with(frame.file, "torch/nn/modules/module.py");
}

class python_facts : python_objects {
 public:
  static constexpr const char* shared_name = "facts of Python";

  /// A request may be served after the recording that made it has ended.
  static python_facts& own() { return shared_until_fork<python_facts>(); }

  const python_runtime runtime;
  std::atomic<bool> is_collecting_garbage{false};
  /// It changes whenever modules get their paths.
  std::atomic<std::uint32_t> naming{0};

  /// From the first request until one that is `is_last`, garbage collections are noticed.
  void ask(bool is_last = false) {
    is_wanted_ = !is_last;
    if (!runtime.is_readable() || is_asked_.exchange(true)) return;
    if (add_pending_call_(answer, nullptr) != 0) is_asked_ = false;
  }

  /// Such as "GPT.blocks.3.mlp". One that is not known yet is asked for, and has its class's name meanwhile.
  named_frame frame_of_module(python_reader& reader, const std::byte* module) {
    named_frame frame{frame_kind::module, {}, reader.class_name_of(module)};
    std::unique_lock lock(mutex_);
    const auto known = paths_.find(module);
    const bool is_known = known != paths_.end() && known->second.type == reader.class_of(module);
    frame.name = is_known ? known->second.path : frame.file;
    lock.unlock();
    if (!is_known && is_wanted_) ask();
    return frame;
  }

  /// The share of its model's modules that are declared before it; nothing if it has no path yet.
  std::optional<double> place_in_model(const std::byte* module) {
    const std::lock_guard lock(mutex_);
    const auto known = paths_.find(module);
    const auto model = known != paths_.end() ? paths_.find(known->second.model) : paths_.end();
    if (model == paths_.end() || model == known || model->second.size == 0) return std::nullopt;
    return static_cast<double>(known->second.order - model->second.order) /
           static_cast<double>(model->second.size);
  }

  void add_to(recorded_program& program) {
    const std::lock_guard lock(mutex_);
    program.has_optimizer = has_optimizer_;
    program.recompiled = recompiled_;
  }

 private:
  struct named_module {
    /// Another object may come to have its address.
    object type = nullptr;
    std::string path;
    /// The outermost module around it, its place among all modules, and how many it consists of.
    object model = nullptr;
    std::size_t order = 0;
    std::size_t size = 0;
  };

  static int answer(void*) noexcept {
    python_facts& facts = own();
    facts.is_asked_ = false;
    run_or_tell([&facts] { facts.read_all(); }, [](const char*) {});
    facts.clear_error_();
    return 0;
  }

  void read_all() {
    watch_collections(is_wanted_);
    if (!is_wanted_) return;
    name_running_modules();
    std::vector<recompiled_function> recompiled = read_recompiled();
    const bool has_optimizer = is_in_use(item(globals_of("torch.optim.optimizer"), "Optimizer"));
    const std::lock_guard lock(mutex_);
    recompiled_ = std::move(recompiled);
    has_optimizer_ = has_optimizer;
  }

  static object on_collection(object, object arguments) noexcept {
    python_facts& facts = own();
    facts.is_collecting_garbage = facts.text_of(facts.tuple_item_(arguments, 0)) == "start";
    return facts.build_("");
  }

  void watch_collections(bool is_wanted) {
    if (is_wanted == (on_collection_ != nullptr)) return;
    static constexpr method callback{"gpuguard", on_collection, takes_a_tuple, nullptr};
    const reference callbacks = attribute(reference(*this, import_("gc")).get, "callbacks");
    if (callbacks.get == nullptr) return;
    if (is_wanted) on_collection_ = new_function_(&callback, nullptr, nullptr);
    const reference result(*this,
                           call_method_(callbacks.get, is_wanted ? "append" : "remove", "O", on_collection_));
    if (!is_wanted) release_(std::exchange(on_collection_, nullptr));
    is_collecting_garbage = false;
  }

  /// Only a module that is running is sure to be alive.
  void name_running_modules() {
    std::vector<python_frame> frames;
    reader_.read_frames(runtime.own_thread(), frames);
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
      const std::optional<named_frame> named = reader_.name_of(*frame);
      object module = named && is_module_call(*named) ? frame->first_argument : nullptr;
      if (module == nullptr) continue;
      // Layers that are called by no module would otherwise all have one name.
      const std::string name = reader_.class_name_of(module);
      const int earlier = models_[name];
      if (name_tree(module, earlier == 0 ? name : cat(name, "#", earlier + 1), module, 0) <= 1) continue;
      ++models_[name];
      ++naming;
    }
  }

  /// Returns how many modules have got a path.
  std::size_t name_tree(object module, const std::string& path, object model, int depth) {
    constexpr int deepest = 32;
    constexpr std::size_t most_modules = 50'000;
    {
      const std::lock_guard lock(mutex_);
      if (depth > deepest || paths_.size() >= most_modules) return 0;
      named_module& known = paths_[module];
      if (known.type == reader_.class_of(module)) return 0;
      known = {reader_.class_of(module), path, model, ++modules_named_};
    }
    std::size_t count = 1;
    for_each_item(item(dictionary_of(module), "_modules"), [&](object name, object child) {
      count += name_tree(child, cat(path, ".", text_of(name)), model, depth + 1);
    });
    const std::lock_guard lock(mutex_);
    return paths_[module].size = count;
  }

  /// Dynamo keeps the reason for each recompile, as in "0/7: self.length == 7  # a line of the source".
  [[nodiscard]] std::vector<recompiled_function> read_recompiled() const {
    constexpr std::size_t most_functions = 100;
    std::vector<recompiled_function> all;
    for_each_item(item(globals_of("torch._dynamo.utils"), "guard_failures"), [&](object code,
                                                                                 object reasons) {
      // Each recompile adds one for every version so far, and the newest version has the highest number.
      std::uint64_t newest = 0;
      std::string reason;
      for (std::ptrdiff_t i = 0; i < list_size_(reasons); ++i) {
        const std::string text = text_of(list_item_(reasons, i));
        const std::string id = text.substr(0, text.find(':'));
        const std::uint64_t version = parse_integer<std::uint64_t>(id.substr(id.rfind('/') + 1)).value_or(0);
        if (version < newest || id.size() == text.size()) continue;
        newest = version;
        reason = trim(std::string_view(text).substr(id.size() + 1));
      }
      clear_error_();
      if (reason.empty() || all.size() >= most_functions) return;
      // Neither the program's values nor its source may be stored.
      for (const char* end : {"\n", "#", " ==", " !=", " <", " >", ". expected", ", "})
        reason = reason.substr(0, reason.find(end));
      all.push_back(
          {text_of(attribute(code, "co_name").get), newest + 1, shortened(std::string(trim(reason)), 100)});
    });
    return all;
  }

  /// An optimizer marks the `step` of its class when it is made.
  [[nodiscard]] bool is_in_use(object optimizer_class) const {
    if (optimizer_class == nullptr) return false;
    if (attribute(attribute(optimizer_class, "step").get, "hooked").get != nullptr) return true;
    const reference subclasses = call(optimizer_class, "__subclasses__");
    for (std::ptrdiff_t i = 0; subclasses.get != nullptr && i < list_size_(subclasses.get); ++i) {
      if (is_in_use(list_item_(subclasses.get, i))) return true;
    }
    return false;
  }

  std::atomic<bool> is_wanted_{false};
  std::atomic<bool> is_asked_{false};
  /// These three belong to the main thread.
  python_reader reader_{runtime};
  object on_collection_ = nullptr;
  std::unordered_map<std::string, int> models_;

  std::mutex mutex_;
  std::unordered_map<object, named_module> paths_;
  std::size_t modules_named_ = 0;
  std::vector<recompiled_function> recompiled_;
  bool has_optimizer_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
