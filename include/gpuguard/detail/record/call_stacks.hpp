// The stack of each call into CUDA: the program's frames, its modules, and the operator. A call of the
// backward pass continues the stack of its forward pass.

#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/record/native_stacks.hpp>
#include <gpuguard/detail/record/python_facts.hpp>
#include <gpuguard/detail/record/pytorch_api.hpp>
#include <gpuguard/detail/record/record_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Gives Python's stacks their ids. A stack that has been seen costs one look-up, by the hash of its
/// pointers.
class python_stacks {
 public:
  /// With `hides_callees` the stacks are outlines: they end at a frame that it picks, and name no modules.
  python_stacks(record_log& log, python_reader reader,
                std::size_t most_frames = recording_tables::most_frames,
                bool (*hides_callees)(const named_frame&) = nullptr)
      : log_(log), reader_(std::move(reader)), most_frames_(most_frames), hides_callees_(hides_callees) {}

  [[nodiscard]] python_reader& reader() { return reader_; }

  /// Within a backward pass, the frames that started that pass are left out.
  void read(const std::byte* thread, bool is_in_backward = false) {
    reader_.read_frames(thread, frames_);
    is_recomputing_ = false;
    for (std::size_t i = 0; is_in_backward && i < frames_.size(); ++i) {
      is_recomputing_ = is_recomputing_ || frames_[i].code == recomputing_code_;
      if (frames_[i].code == engine_code_) frames_.resize(i);
    }
  }

  /// Reads a worker's frames, from its loop on. Returns false if the thread is no data loader's worker.
  bool read_worker(const std::byte* thread) {
    reader_.read_frames(thread, frames_);
    for (std::size_t i = 0; i < frames_.size() && worker_code_ == &no_code; ++i) {
      if (reader_.name_of(frames_[i]).value_or(named_frame()).name == "_worker_loop")
        worker_code_ = frames_[i].code;
    }
    while (!frames_.empty() && frames_.back().code != worker_code_) frames_.pop_back();
    return !frames_.empty();
  }

  /// The frames that were read, within `base`.
  stack_id add_to(stack_id base) {
    hashes_.clear();
    std::uint64_t hash = mixed(static_cast<std::uint64_t>(base) << 32U, std::uint64_t{facts_.naming});
    for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
      hash = mixed(mixed(hash, frame->code), std::uint64_t{frame->instruction});
      if (frame->code == module_code_) hash = mixed(hash, frame->first_argument);
      if (holds(passing_codes_, frame->code))
        hash = mixed(hash, std::hash<std::string>()(reader_.file_of(*frame)));
      hashes_.push_back(hash);
      if (holds(hiding_codes_, frame->code)) break;
    }
    std::size_t known = hashes_.size();
    for (; known > 0; --known) {
      const auto found = ids_.find(hashes_[known - 1]);
      if (found == ids_.end()) continue;
      base = found->second;
      break;
    }
    constexpr std::size_t most_hashes = 100'000;
    if (ids_.size() > most_hashes) ids_.clear();
    const std::size_t passing_before = passing_count_;
    for (; known < hashes_.size(); ++known) {
      base = add(base, frames_[frames_.size() - 1 - known]);
      if (passing_count_ == passing_before) ids_[hashes_[known]] = base;
    }
    return base;
  }

  /// A hash of the innermost frames, which say what is being called.
  [[nodiscard]] std::uint64_t innermost() const {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < frames_.size() && i < 3 && frames_[i].code != module_code_; ++i)
      hash = mixed(mixed(hash, frames_[i].code), std::uint64_t{frames_[i].instruction});
    return hash;
  }

  /// The modules among the frames, innermost first. Call it after `add_to`.
  template <class Visit>
  void for_each_module(Visit visit) const {
    for (const python_frame& frame : frames_) {
      if (frame.code == module_code_) visit(frame.first_argument);
    }
  }

  /// A checkpoint runs its forward pass again, and throws those nodes away.
  [[nodiscard]] bool is_recomputing() const { return is_recomputing_; }

  /// Whether any of the frames that were read is a PyTorch data loader's, waiting for its workers.
  [[nodiscard]] bool awaits_workers() const {
    return stdx::any_of(frames_, [this](const python_frame& frame) { return frame.code == waiting_code_; });
  }

 private:
  stack_id add(stack_id caller, const python_frame& frame) {
    const std::optional<named_frame> named = reader_.name_of(frame);
    if (!named) return caller;
    if (named->name == "<module>" && named->kind == frame_kind::own && &frame != &frames_.back() &&
        !holds(passing_codes_, frame.code))
      passing_codes_[passing_count_++ % passing_codes_.size()] = frame.code;
    if (named->name == "_engine_run_backward") engine_code_ = frame.code;
    if (named->name == "recompute_fn") recomputing_code_ = frame.code;
    if (named->name == "_try_get_data") waiting_code_ = frame.code;
    constexpr std::size_t most_hiding_codes = 64;
    if (hides_callees_ != nullptr && hiding_codes_.size() < most_hiding_codes && hides_callees_(*named) &&
        !holds(hiding_codes_, frame.code))
      hiding_codes_.push_back(frame.code);
    if (hides_callees_ != nullptr || !is_module_call(*named))
      return log_.add_frame(caller, *named, most_frames_);
    // Until now the hashes have not told modules apart.
    if (std::exchange(module_code_, frame.code) != frame.code) ++facts_.naming;
    return log_.add_frame(caller, facts_.frame_of_module(reader_, frame.first_argument), most_frames_);
  }

  /// No code object lies there, and a frame that is being torn down may have none.
  static constexpr std::byte no_code{};

  record_log& log_;
  python_reader reader_;
  std::size_t most_frames_;
  bool (*hides_callees_)(const named_frame&);
  std::vector<const std::byte*> hiding_codes_;
  python_facts& facts_ = python_facts::own();
  std::vector<python_frame> frames_;
  std::vector<std::uint64_t> hashes_;
  std::unordered_map<std::uint64_t, stack_id> ids_;
  const std::byte* module_code_ = &no_code;
  const std::byte* engine_code_ = &no_code;
  const std::byte* recomputing_code_ = &no_code;
  const std::byte* waiting_code_ = &no_code;
  const std::byte* worker_code_ = &no_code;
  /// The code of a notebook's cell is freed once it has run, and the next cell's gets its address.
  std::array<const std::byte*, 4> passing_codes_{&no_code, &no_code, &no_code, &no_code};
  std::size_t passing_count_ = 0;
  bool is_recomputing_ = false;
};

inline bool is_alive(std::uint32_t thread) {
  return thread != 0 && ::syscall(SYS_tgkill, ::getpid(), thread, 0) == 0;
}

/// A thread that has called CUDA. The sampler reads the atomic members.
struct calling_thread {
  explicit calling_thread(record_log& log) : python(log, python_reader(python_facts::own().runtime)) {}

  std::atomic<std::uint32_t> id{0};
  std::atomic<const std::byte*> python_state{nullptr};
  /// When it last left a call; `in_a_call` while it is in one.
  std::atomic<nanoseconds> left_at{nanoseconds(0)};
  static constexpr nanoseconds in_a_call = nanoseconds::max();
  /// These three are the pulse's: the call that it is in, its launches, and autograd's count of its nodes.
  std::atomic<call_kind> call{call_kind::other};
  std::atomic<std::uint64_t> launches{0};
  std::atomic<std::uint64_t> nodes_seen{0};

  python_stacks python;
  native_stacks native;
  std::unordered_map<std::uint64_t, stack_id> inner_frames;
  std::unordered_map<std::uint64_t, const std::string*> operators;
  std::uint64_t nodes_made = 0;
  stack_id last_forward = stack_id::none;
};

struct recording_counter {
  static constexpr const char* shared_name = "count of recordings";
  std::atomic<std::uint64_t> recordings{0};
};

/// A process has at most one `call_stacks` for each at a time.
enum class stacks_of : std::uint8_t { calls, allocations, pulse };

class call_stacks {
 public:
  call_stacks(record_log& log, stacks_of subject) : log_(log), subject_(subject) {
    // Its first use may load a library, which must not happen inside a CUDA call.
    unwind();
    pytorch_api::find();
  }

  /// It tells this recording from the earlier ones.
  const std::uint64_t serial = ++shared<recording_counter>().recordings;
  std::atomic<bool> has_seen_anomaly_mode{false};

  /// Null if there are too many.
  calling_thread* own_thread() {
    thread_local std::array<std::pair<std::uint64_t, calling_thread*>, 3> for_each;
    auto& own = for_each[static_cast<std::size_t>(subject_)];
    if (GPUGUARD_DETAIL_RARELY(own.first != serial)) own = {serial, take_thread()};
    return own.second;
  }

  [[nodiscard]] std::vector<calling_thread*> threads() {
    const std::lock_guard lock(mutex_);
    std::vector<calling_thread*> all;
    all.reserve(threads_.size());
    for (calling_thread& each : threads_) all.push_back(&each);
    return all;
  }

  /// For the calling thread, within a callback of CUPTI's or of PyTorch's allocator. `site` stands for the
  /// kernel or the function, and may be null.
  stack_id own_stack(const void* site) {
    calling_thread* const own = own_thread();
    if (own == nullptr) return stack_id::none;
    const pytorch_api* const torch = pytorch_api::found();
    const std::optional<autograd_node> node = torch != nullptr ? torch->current_node() : std::nullopt;
    stack_id stack = node ? backward_stack(*own, *node) : stack_id::none;
    const std::string* operation = nullptr;
    if (python_.is_there()) {
      const std::byte* state = python_.own_thread();
      own->python_state.store(state, std::memory_order_relaxed);
      own->python.read(state, node.has_value());
      stack = own->python.add_to(stack);
      if (torch != nullptr && site != nullptr)
        operation = operator_of(
            *own, *torch, mixed(mixed(own->python.innermost(), site), node ? node->virtual_table : nullptr));
    } else if (const native_stack* native = own->native.find(log_, site, [torch](std::uintptr_t function) {
                 return torch != nullptr ? torch->operator_at(function) : nullptr;
               })) {
      if (!node) stack = native->id;
      operation = native->operation;
    }
    if (torch == nullptr) return stack;
    if (torch->detects_anomalies()) has_seen_anomaly_mode.store(true, std::memory_order_relaxed);
    note_new_nodes(*own, torch->nodes_made(), stack);
    if (operation == nullptr) return stack;
    return inner_frame(*own, stack, operation, [operation] {
      return named_frame{frame_kind::operation, *operation};
    });
  }

 private:
  /// More nodes than a forward pass makes.
  static constexpr std::size_t most_nodes = 1 << 17;

  __attribute__((noinline, cold)) calling_thread* take_thread() {
    constexpr std::size_t most_threads = 64;
    const std::lock_guard lock(mutex_);
    calling_thread* taken = nullptr;
    for (calling_thread& each : threads_) {
      if (taken == nullptr && !is_alive(each.id)) taken = &each;
    }
    if (taken == nullptr && threads_.size() < most_threads) taken = &threads_.emplace_back(log_);
    if (taken != nullptr) taken->id = thread_id();
    return taken;
  }

  template <class Make>
  stack_id inner_frame(calling_thread& own, stack_id caller, const void* key, Make make) {
    const auto [known, is_new] =
        own.inner_frames.try_emplace(mixed(mixed(0, key), static_cast<std::uint64_t>(caller)));
    if (is_new) known->second = log_.add_frame(caller, make());
    return known->second;
  }

  /// An operator makes its node before it launches anything. A view launches nothing, so its node gets the
  /// stack of the next call.
  void note_new_nodes(calling_thread& own, std::uint64_t made, stack_id stack) {
    constexpr std::uint64_t most_views = 256;
    const std::uint64_t first =
        std::max(std::exchange(own.nodes_made, made), made - std::min(made, most_views));
    for (std::uint64_t node = first; node < made && !own.python.is_recomputing(); ++node)
      forward_[node % most_nodes].store(node << 32U | static_cast<std::uint64_t>(stack),
                                        std::memory_order_relaxed);
  }

  stack_id backward_stack(calling_thread& own, const autograd_node& node) {
    // A parameter's node has no number. It runs right after the node that made its gradient.
    if (node.sequence != ~std::uint64_t{0}) {
      const std::uint64_t noted = forward_[node.sequence % most_nodes].load(std::memory_order_relaxed);
      own.last_forward =
          noted >> 32U == (node.sequence & ~0U) ? static_cast<stack_id>(noted & ~0U) : stack_id::none;
    }
    return inner_frame(own, own.last_forward, node.virtual_table, [&node] {
      return named_frame{frame_kind::backward, node.name()};
    });
  }

  /// One instruction that launches one kernel runs one operator, so the stack is unwound only the first time.
  const std::string* operator_of(calling_thread& own, const pytorch_api& torch, std::uint64_t site) const {
    constexpr std::size_t most_sites = 50'000;
    if (const auto known = own.operators.find(site); known != own.operators.end()) return known->second;
    if (own.operators.size() >= most_sites) return nullptr;
    const std::string*& outermost = own.operators[site];
    for (const native_frame& frame : unwind(python_.evaluator)) {
      if (const std::string* name = torch.operator_at(frame.function)) outermost = name;
    }
    return outermost;
  }

  record_log& log_;
  stacks_of subject_;
  const python_runtime& python_ = python_facts::own().runtime;
  /// Each holds a node's number and its forward stack. Threads count by themselves, and the latest one wins.
  std::vector<std::atomic<std::uint64_t>> forward_ = std::vector<std::atomic<std::uint64_t>>(most_nodes);
  std::mutex mutex_;
  std::deque<calling_thread> threads_;
};

GPUGUARD_DETAIL_END_INTERNAL
