// What PyTorch's exported symbols tell of the calling thread. Its own profiler is not used, so the program
// can start that at any moment. A release that is not known gets fewer facts.

#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>
#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/explain/operations.hpp>
#include <gpuguard/detail/record/record_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// "aten::add_" for the symbol of `at::_ops::add__Tensor::call`; empty for any other kind of symbol.
inline std::string operator_of_symbol(std::string_view symbol) {
  constexpr std::string_view prefix = "_ZN2at4_ops";
  if (!starts_with(symbol, prefix)) return {};
  symbol.remove_prefix(prefix.size());
  const std::size_t digits = std::min(symbol.find_first_not_of("0123456789"), symbol.size());
  std::string_view name =
      symbol.substr(digits, parse_integer<std::size_t>(symbol.substr(0, digits)).value_or(0));
  // The overload follows the name.
  name = name.substr(0, name.find_first_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ", 1));
  if (ends_with(name, "_") && symbol[digits + name.size()] >= 'A') name.remove_suffix(1);
  for (const std::string_view overload :
       {"_layout", "_dtype", "_dim", "_int", "_device", "_self", "_input", "_other", "_vec"}) {
    if (ends_with(name, overload) && !ends_with(name, "along_dim")) name.remove_suffix(overload.size());
  }
  return cat("aten::", name);
}

/// The node of the autograd graph that a thread is running.
struct autograd_node {
  /// Its class is known by this.
  const void* virtual_table = nullptr;
  /// The number that the forward thread's counter had when the node was made.
  std::uint64_t sequence = 0;

  /// Such as "AddmmBackward0".
  [[nodiscard]] std::string name() const {
    const std::string name = demangled(static_cast<const std::type_info* const*>(virtual_table)[-1]->name());
    const std::string plain = name.substr(0, name.find('<'));
    return plain.substr(plain.rfind(':') + 1);
  }
};

/// PyTorch's `ObserverContext`, which is handed from the start of a `record_function` to its end.
struct pytorch_range {
  virtual ~pytorch_range() = default;
  started_range started;
};

/// The stacks tell as much as these.
inline bool is_pytorchs_own_range(std::string_view name) {
  return starts_with(name, "Optimizer.") || starts_with(name, "enumerate(DataLoader)") ||
         starts_with(name, "## Call") || contains(name, "(dynamo_timed)");
}

class pytorch_api {
 public:
  using range_start = std::unique_ptr<pytorch_range> (*)(const void* function);
  using range_end = void (*)(const void* function, pytorch_range* started);

  /// Null unless the process has loaded PyTorch. It reads a file the first time, and is never destroyed.
  static const pytorch_api* find() {
    std::atomic<const pytorch_api*>& known = shared<holder>().api;
    if (known == nullptr) {
      if (const shared_library library = shared_library::if_loaded("libtorch_cpu.so"))
        known = new pytorch_api(library);
    }
    return known;
  }

  /// Null until `find` has found it.
  static const pytorch_api* found() { return shared<holder>().api; }

  /// How many nodes the calling thread has made.
  [[nodiscard]] std::uint64_t nodes_made() const { return peek_ != nullptr ? peek_() : 0; }

  /// A custom function makes a node even where gradients are off.
  [[nodiscard]] bool wants_gradients() const { return wants_gradients_ != nullptr && wants_gradients_(); }

  [[nodiscard]] std::optional<autograd_node> current_node() const {
    if (shared_node_ != nullptr) return node_at(shared_node_().get(), 3);
    return counted_node_ != nullptr ? node_at(counted_node_().words, 2) : std::nullopt;
  }

  [[nodiscard]] bool detects_anomalies() const { return anomaly_mode_ != nullptr && *anomaly_mode_; }

  /// Null unless an operator's function begins at that address.
  [[nodiscard]] const std::string* operator_at(std::uintptr_t function) const {
    const auto known = operators_.find(function);
    return known != operators_.end() ? &known->second : nullptr;
  }

  /// They are called for each `record_function`, and for no operator. Returns 0 if it cannot be done.
  [[nodiscard]] std::uint64_t watch_ranges(range_start start, range_end end) const {
    constexpr std::size_t user_scope = 7;
    range_callback callback{start, end};
    callback.scopes[user_scope] = true;
    return add(callback);
  }

  /// It is called for each operator, and may ask for its `inputs_text`. Returns 0 if it cannot be done.
  [[nodiscard]] std::uint64_t watch_operators(range_start start) const {
    if (input_sizes_ == nullptr || input_types_ == nullptr || text_of_ == nullptr || has_dispatch_ == nullptr)
      return 0;
    range_callback callback{start, nullptr};
    callback.scopes[0] = callback.needs[0] = true;
    return add(callback);
  }

  /// As in `host_call::operation`. It is empty if an input is one of Python's subclasses: asking for its
  /// sizes could run Python, or change what is being compiled. It throws for a tensor that has no sizes.
  [[nodiscard]] std::string inputs_text(const void* function, std::string_view name) const {
    input_list inputs{};
    std::memcpy(&inputs, static_cast<const std::byte*>(function) + offset_of_inputs, sizeof inputs);
    const std::vector<std::string> types = input_types_(function);
    if (types.empty()) return {};
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (is_tensor_type(types[i]) && has_dispatch_(inputs.first + i * value_bytes)) return {};
    }
    return operation_text(name, types, input_sizes_(function, false), [&](std::size_t place) {
      return text_of_(inputs.first + place * value_bytes, false);
    });
  }

  void stop_watching(std::uint64_t handle) const { remove_callback_(handle); }
  [[nodiscard]] const char* name_of_range(const void* function) const { return name_of_(function); }

 private:
  /// The layouts here were read in the headers of 2.0 to this release.
  static constexpr int newest_known_minor = 16;

  struct holder {
    static constexpr const char* shared_name = "PyTorch's functions";
    std::atomic<const pytorch_api*> api{nullptr};
  };

  /// PyTorch's `RecordFunctionCallback`.
  struct range_callback {
    range_start start;
    range_end end;
    double share_sampled = 1;
    std::array<bool, 10> scopes{};
    std::array<bool, 3> needs{};
  };

  /// A `RecordFunction` has this at `offset_of_inputs`. It points to PyTorch's `IValue`s.
  struct input_list {
    const std::byte* first;
    std::size_t count;
  };
  static constexpr std::size_t offset_of_inputs = 208;
  static constexpr std::size_t value_bytes = 16;

  /// From 2.13 on, a node counts its own references, in its second word. The engine holds others meanwhile.
  struct counted_node {
    counted_node(const counted_node&) = delete;
    counted_node& operator=(const counted_node&) = delete;
    ~counted_node() {
      if (words != nullptr) __atomic_fetch_sub(words + 1, 1, __ATOMIC_ACQ_REL);
    }
    std::uint64_t* words;
  };

  [[nodiscard]] std::uint64_t add(const range_callback& callback) const {
    const bool can =
        is_known_release_ && add_callback_ != nullptr && remove_callback_ != nullptr && name_of_ != nullptr;
    return can ? add_callback_(callback) : 0;
  }

  /// These return strings, and the calls may throw.
  void find_readers_of_inputs([[maybe_unused]] const shared_library& library) {
#if _GLIBCXX_USE_CXX11_ABI && defined(__cpp_exceptions)
    const auto find = [&library](auto*& function, const char* symbol) {
      function = library.find<std::remove_reference_t<decltype(*function)>>(symbol);
    };
    find(input_sizes_, "_ZN5torch8profiler4impl10inputSizesERKN2at14RecordFunctionEb");
    find(input_types_, "_ZN5torch8profiler4impl10inputTypesB5cxx11ERKN2at14RecordFunctionE");
    find(text_of_, "_ZN5torch8profiler4impl11ivalueToStrB5cxx11ERKN3c106IValueEb");
    find(has_dispatch_, "_ZN2at4impl19tensor_has_dispatchERKNS_6TensorE");
    // PyTorch finds the one input, which is None, only if it has the expected layout.
    alignas(input_list) std::array<std::byte, 1024> function{};
    const input_list inputs{function.data(), 1};
    std::memcpy(function.data() + offset_of_inputs, &inputs, sizeof inputs);
    std::size_t found = 0;
    if (is_known_release_ && input_types_ != nullptr)
      run_or_tell([&] { found = input_types_(function.data()).size(); }, [](const char*) {});
    if (found != 1) input_types_ = nullptr;
#endif
  }

  explicit pytorch_api(const shared_library& library)
      : peek_(library.find<std::uint64_t()>("_ZN2at15sequence_number4peekEv")),
        wants_gradients_(library.find<bool()>("_ZN3c108GradMode10is_enabledEv")),
        anomaly_mode_(library.find<const bool>("_ZN5torch8autograd11AnomalyMode8_enabledE")),
        add_callback_(library.find<std::uint64_t(range_callback)>(
            "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")),
        remove_callback_(library.find<void(std::uint64_t)>("_ZN2at14removeCallbackEm")),
        name_of_(library.find<const char*(const void*)>("_ZNK2at14RecordFunction4nameEv")),
        is_known_release_(is_known_release(directory_of(library.path()) + "/..")) {
    find_readers_of_inputs(library);
    loader_entry* loaded = nullptr;
    if (dlinfo(library.handle(), RTLD_DI_LINKMAP, &loaded) != 0) return;
    const file_descriptor file = open_for_reading(library.path());
    for_each_dynamic_symbol(elf_file(file), [&](std::string_view name, const elf_symbol& symbol) {
      if (std::string known = operator_of_symbol(name); !known.empty() && !symbol.is_import())
        operators_.emplace(loaded->l_addr + symbol.st_value, std::move(known));
      // A symbol does not show what its function returns, but this one's argument shows how nodes are held.
      if (!starts_with(name, "_ZN5torch8autograd4impl20set_grad_accumulator")) return;
      constexpr const char* current_node = "_ZN5torch8autograd16get_current_nodeEv";
      if (contains(name, "St8weak_ptr"))
        shared_node_ = library.find<std::shared_ptr<std::uint64_t>()>(current_node);
      if (contains(name, "weak_intrusive_ptr") && is_known_release_)
        counted_node_ = library.find<counted_node()>(current_node);
    });
  }

  /// The first file is the Python package's, and the second is libtorch's.
  static bool is_known_release(const std::string& root) {
    const std::string text =
        read_system_file(root + "/version.py") + read_system_file(root + "/build-version");
    const std::vector<std::string> numbers =
        split(text.substr(std::min(text.find_first_of("0123456789"), text.size()), 8), ".");
    return numbers.size() > 2 && numbers[0] == "2" &&
           parse_integer<int>(numbers[1]).value_or(newest_known_minor + 1) <= newest_known_minor;
  }

  static std::optional<autograd_node> node_at(const std::uint64_t* words, int place_of_sequence) {
    if (words == nullptr) return std::nullopt;
    autograd_node node{nullptr, words[place_of_sequence]};
    std::memcpy(static_cast<void*>(&node.virtual_table), words, sizeof node.virtual_table);
    return node;
  }

  std::uint64_t (*peek_)();
  bool (*wants_gradients_)();
  const bool* anomaly_mode_;
  std::uint64_t (*add_callback_)(range_callback);
  void (*remove_callback_)(std::uint64_t);
  const char* (*name_of_)(const void*);
  bool is_known_release_;
  std::vector<std::vector<std::int64_t>> (*input_sizes_)(const void*, bool) = nullptr;
  std::vector<std::string> (*input_types_)(const void*) = nullptr;
  std::string (*text_of_)(const void*, bool) = nullptr;
  bool (*has_dispatch_)(const void*) = nullptr;
  std::shared_ptr<std::uint64_t> (*shared_node_)() = nullptr;
  counted_node (*counted_node_)() = nullptr;
  std::unordered_map<std::uintptr_t, std::string> operators_;
};

GPUGUARD_DETAIL_END_INTERNAL
