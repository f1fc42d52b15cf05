// Who is allocating: the stack, the modules, autograd's state and the library that calls the driver.

#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/record/call_stacks.hpp>
#include <gpuguard/detail/record/memory_ledger.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct calling_library {
  /// The framework's pool that takes the block, if any does.
  pool_kind pool = pool_kind::none;
  /// It is set for a library of NVIDIA's.
  text_id name = text_id::none;
};

/// Its functions are for the calling thread. It has tables of its own, as it outlives any window.
class allocation_owners {
 public:
  [[nodiscard]] block_owner of_call(nanoseconds now, text_id library = text_id::none) {
    calling_thread* const own = stacks_.own_thread();
    if (own == nullptr) return {stack_id::none, library, 0, now};
    const std::uint64_t nodes_before = own->nodes_made;
    block_owner owner{stacks_.own_stack(nullptr), library, 0, now};
    const pytorch_api* const torch = pytorch_api::found();
    if (torch == nullptr) return owner;
    std::uint64_t modules = 0;
    own->python.for_each_module([&modules](const std::byte* module) { modules = mixed(modules, module); });
    owner.instance = mixed(modules, own->python.innermost());
    // The thread may have made nodes long before its first block was noted.
    owner.has_graph = nodes_before > 0 && own->nodes_made != nodes_before;
    owner.is_in_backward = torch->current_node().has_value();
    owner.is_in_module = modules != 0;
    owner.forward = own->last_forward;
    owner.is_recomputed = owner.is_in_backward && (modules != 0 || own->python.is_recomputing());
    return owner;
  }

  /// Call it for a block whose owner is not noted, or the next one's stack would get its nodes.
  void pass_over() {
    const pytorch_api* const torch = pytorch_api::found();
    if (calling_thread* const own = torch != nullptr ? stacks_.own_thread() : nullptr)
      own->nodes_made = torch->nodes_made();
  }

  /// As in `failed_allocation`. Call it right after `of_call`.
  [[nodiscard]] std::optional<double> share_of_model() {
    std::optional<double> share;
    if (const calling_thread* const own = stacks_.own_thread()) {
      own->python.for_each_module([&share](const std::byte* module) {
        if (!share) share = python_facts::own().place_in_model(module);
      });
    }
    return share;
  }

  /// Within a callback of CUPTI's, it is the first code beyond the driver and the runtime.
  [[nodiscard]] calling_library library_of_call() {
    constexpr std::size_t enough_frames = 24;
    bool is_past_cupti = false;
    for (const native_frame& frame : unwind(nullptr, enough_frames)) {
      const known_code code = code_at(frame.return_address);
      if (is_past_cupti && !code.passes_on) return code.library;
      is_past_cupti = is_past_cupti || code.is_cupti;
    }
    return {};
  }

  [[nodiscard]] stack_id stack_of(const std::vector<named_frame>& frames) {
    stack_id stack = stack_id::none;
    for (const named_frame& each : frames) stack = log_.add_frame(stack, each);
    return stack;
  }

  /// Gives `run` that memory, with the stacks that it names.
  void copy_stacks(recording& run, recorded_memory memory) {
    log_.edit([&](const recording& own) { set_memory(run, std::move(memory), own); });
  }

 private:
  struct known_code {
    bool is_cupti = false;
    bool passes_on = false;
    calling_library library;
  };

  known_code code_at(std::uintptr_t return_address) {
    std::unique_lock lock(mutex_);
    if (const auto known = code_.find(return_address); known != code_.end()) return known->second;
    lock.unlock();
    const std::string path = frame_before(return_address).file;
    const std::string_view stem = library_stem(path);
    known_code code{stem == "libcupti", is_any_of(stem, {"libcupti", "libcuda", "libcudart"}), {}};
    if (stem == "libc10_cuda") code.library.pool = pool_kind::pytorch;
    if (stem == "xla_cuda_plugin") code.library.pool = pool_kind::jax;
    if (contains(path, "/cupy_backends/")) code.library.pool = pool_kind::cupy;
    if (is_nvidia_library(path)) code.library.name = log_.add_text(stem);
    lock.lock();
    return code_[return_address] = code;
  }

  record_log log_{0};
  call_stacks stacks_{log_, stacks_of::allocations};
  std::mutex mutex_;
  std::unordered_map<std::uintptr_t, known_code> code_;
};

GPUGUARD_DETAIL_END_INTERNAL
