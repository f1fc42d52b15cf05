// Keeps the ledger of memory up to date: from the driver's calls, PyTorch's allocator, Python and NVML.

#pragma once

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/threads.hpp>
#include <gpuguard/detail/record/allocation_calls.hpp>
#include <gpuguard/detail/record/allocation_owners.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>
#include <gpuguard/detail/record/python_memory.hpp>
#include <gpuguard/detail/record/pytorch_allocator.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A process has one at a time, which `gpuguard run` and a recorder share.
class memory_monitor final : public cupti_listener {
 public:
  /// It gets a recording that has only memory. `is_urgent` means that the process may be about to end.
  using reader = std::function<void(recording, bool is_urgent)>;

  /// It lasts until the last user lets go. Hold the link's `changing` for both.
  static std::shared_ptr<memory_monitor> acquire(bool may_use_cupti) {
    current& known = shared_until_fork<current>();
    std::shared_ptr<memory_monitor> own = known.owner.lock();
    if (own == nullptr) {
      own = std::make_shared<memory_monitor>();
      known.owner = own;
      known.active = own.get();
      pytorch_allocator::listen(on_pytorch);
      python_memory::own().ask({}, false);
      own->start_thread();
    }
    if (may_use_cupti) own->join_link();
    return own;
  }

  memory_monitor() = default;
  memory_monitor(const memory_monitor&) = delete;
  memory_monitor& operator=(const memory_monitor&) = delete;
  ~memory_monitor() {
    current& known = shared_until_fork<current>();
    known.active = nullptr;
    leave_link();
    wake([this] { is_ending_ = true; });
    if (thread_) pthread_join(*thread_, nullptr);
    while (known.visitors > 0) std::this_thread::yield();
  }

  [[nodiscard]] nanoseconds now() const { return steady_time() - origin_; }

  /// From now on `to` is told every second or so, and before a failed allocation returns to the program.
  /// The caller must keep the monitor for as long as the process lives.
  void tell(reader to) {
    shared_until_fork<current>().lasts = true;
    const std::lock_guard lock(reading_);
    reader_ = std::move(to);
    has_reader_ = true;
    // The traceback holds the tensors only until Python goes on to end.
    python_memory::own().on_exception = [] { visit([](memory_monitor& own) { own.wait_for_reader(); }); };
    python_memory::own().ask({}, true);
  }

  /// It reads the cards again first.
  void add_to(recording& run) {
    const std::lock_guard lock(reading_);
    read();
    copy_into(run);
  }

  void tell_now() {
    const std::lock_guard lock(reading_);
    read();
    tell_reader(true);
  }

  /// The reader is told for the last time, and CUDA is left alone from then on.
  void end(int exit_status) {
    const std::lock_guard lock(reading_);
    if (exit_status_) return;
    read();
    exit_status_ = exit_status;
    tell_reader(true);
    reader_ = nullptr;
    has_reader_ = false;
  }

 private:
  static constexpr std::chrono::milliseconds tick{200};

  struct current {
    static constexpr const char* shared_name = "monitor of memory";
    std::weak_ptr<memory_monitor> owner;
    std::atomic<memory_monitor*> active{nullptr};
    std::atomic<int> visitors{0};
    /// Visitors need no counting once the monitor is never to be destroyed.
    std::atomic<bool> lasts{false};
  };

  struct driver_function {
    memory_call kind = memory_call::none;
    bool launches = false;
    std::string_view name;
  };

  struct watched_card {
    nvml::device handle = nullptr;
    card_memory memory;
  };

  static nanoseconds steady_time() { return std::chrono::steady_clock::now().time_since_epoch(); }

  /// A signal handler may have cut a change short, and the books are then left alone.
  template <class Change>
  void in_ledger(Change change) {
    const std::lock_guard lock(mutex_);
    if (mutex_.was_interrupted()) return;
    ledger_.catch_up();
    change(ledger_);
  }

  void join_link() {
    cupti_link& link = cupti_link::own();
    if (link.listener_in(listener_role::memory) != nullptr || !link.connect().empty()) return;
    api_ = &link.api();
    api_->for_each_function([this](int domain, std::uint32_t id, std::string_view name) {
      if (domain == cupti::driver_domain)
        functions_[id] = {memory_call_of(name), kind_of_call(name) == call_kind::launch, name};
    });
    if (!link.join(listener_role::memory, *this).empty()) return;
    for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
      if (functions_[id].kind != memory_call::none)
        link.watch(listener_role::memory, cupti::driver_domain, id);
    }
  }

  void leave_link() {
    cupti_link& link = cupti_link::own();
    const std::lock_guard lock(link.changing);
    if (link.listener_in(listener_role::memory) == this) link.leave(listener_role::memory);
    counts_launches_ = false;
    last_change_ = nanoseconds(0);
  }

  void on_displaced() override {
    leave_link();
    in_ledger([](memory_ledger& ledger) { ledger.remove_drivers_blocks(true); });
  }

  void on_callback(int, std::uint32_t id, const void* data) override {
    const auto& call = *static_cast<const cupti::callback_data*>(data);
    const driver_function& function = functions_[id];
    if (function.launches) return count_launch();
    // A free may wait long for the GPU, and NVML counts its block until then.
    const bool is_slow = function.kind <= memory_call::release && !ends_with(function.name, "Async");
    if (is_slow)
      last_change_.store(call.callbackSite == cupti::on_entry ? nanoseconds::max() : now(),
                         std::memory_order_relaxed);
    // Once a block is free, another thread may get its address before this call returns.
    if (call.callbackSite == cupti::on_entry) {
      if (function.kind == memory_call::release && call.functionParams != nullptr)
        in_ledger([&call](memory_ledger& ledger) { ledger.remove(argument_of<std::uintptr_t>(call, 0)); });
      if (function.kind == memory_call::reset)
        in_ledger([](memory_ledger& ledger) { ledger.remove_drivers_blocks(false); });
      return;
    }
    const bool has_failed = cupti::has_failed(call);
    const driver_block made = allocated_by(function.kind, call);
    const bool lacks_memory = has_failed && cupti::read<int>(call.functionReturnValue) == cu::out_of_memory;
    if (function.kind == memory_call::may_fail ? !lacks_memory
                                               : made.bytes == 0 || has_failed != lacks_memory)
      return;

    new_block block{made.key, made.bytes, made.gpu.value_or(0), pool_kind::stream_ordered};
    if (!made.gpu && call.context != nullptr) api_->device_id(call.context, &block.gpu);
    if (function.name == "cuDevicePrimaryCtxRetain") block.gpu = argument_of<std::uint32_t>(call, 1);
    calling_library library;
    if (function.kind != memory_call::allocate_in_stream)
      block.pool = (library = owners_.library_of_call()).pool;
    const bool is_told_by_pytorch = block.pool == pool_kind::pytorch &&
                                    function.kind != memory_call::may_fail &&
                                    pytorch_allocator::listen(on_pytorch);
    // The program may import PyTorch at any time.
    if (is_told_by_pytorch) pytorch_api::find();
    // PyTorch empties its cache and tries again.
    if (has_failed) return is_told_by_pytorch ? void() : fail(block, function.name);
    if (block.pool > pool_kind::stream_ordered)
      return in_ledger([&block](memory_ledger& ledger) { ledger.add_segment(block); });
    std::optional<block_owner> owner;
    if (budget_.allows(block.bytes) || library.name != text_id::none)
      owner = owners_.of_call(now(), library.name);
    in_ledger([&](memory_ledger& ledger) { ledger.add(block, owner); });
  }

  /// Calls `use` with the process's monitor, if it has one. That cannot end meanwhile.
  template <class Use>
  static void visit(Use use) noexcept {
    current& known = shared_until_fork<current>();
    if (GPUGUARD_DETAIL_RARELY(known.active.load(std::memory_order_relaxed) == nullptr)) return;
    const bool may_end = !known.lasts;
    if (GPUGUARD_DETAIL_RARELY(may_end)) ++known.visitors;
    if (memory_monitor* own = known.active) run_or_tell([&] { use(*own); }, [](const char*) {});
    if (GPUGUARD_DETAIL_RARELY(may_end)) --known.visitors;
  }

  __attribute__((hot, flatten)) static void on_pytorch(const pytorch_allocation& change) noexcept {
    visit([&change](memory_monitor& own) { own.note(change); });
  }

  void note(const pytorch_allocation& change) {
    const auto bytes = static_cast<std::uint64_t>(std::max<std::int64_t>(change.bytes, 0));
    if (GPUGUARD_DETAIL_RARELY(change.address == nullptr)) return note_failure(change, bytes);
    const new_block block{reinterpret_cast<std::uintptr_t>(change.address), bytes, change.gpu,
                          pool_kind::pytorch};
    const bool wants_owner = bytes > 0 && budget_.allows(bytes);
    if (bytes > 0 && !wants_owner) owners_.pass_over();
    if (GPUGUARD_DETAIL_RARELY(wants_owner || !ledger_.try_to_count(block, change.live, change.reserved)))
      note_in_ledger(change, block, wants_owner);
  }

  __attribute__((noinline)) void note_in_ledger(const pytorch_allocation& change, const new_block& block,
                                                bool wants_owner) {
    const std::optional<block_owner> owner =
        wants_owner ? std::optional(owners_.of_call(now())) : std::nullopt;
    in_ledger(
        [&](memory_ledger& ledger) { ledger.change_in_pytorch(block, change.live, change.reserved, owner); });
  }

  __attribute__((noinline, cold)) void note_failure(const pytorch_allocation& change, std::uint64_t bytes) {
    note_in_ledger(change, {0, 0, change.gpu}, false);
    fail({0, bytes, change.gpu, pool_kind::pytorch}, {});
  }

  /// The program may abort as soon as it has its error, so it waits for the reader.
  void fail(const new_block& block, std::string_view call) {
    if (!has_reader_) return;
    failed_allocation failure{block.bytes, block.pool, std::string(call), owners_.of_call(now()).stack,
                              owners_.share_of_model()};
    in_ledger([&](memory_ledger& ledger) { ledger.fail(block.gpu, std::move(failure), now()); });
    launches_ = 0;
    wait_for_reader();
  }

  /// It waits a second at most, and not at all if it is called again and again.
  void wait_for_reader() {
    std::unique_lock lock(waking_);
    if (waits_left_ == 0 || !thread_) return;
    --waits_left_;
    const std::uint64_t number = ++failures_;
    woken_.notify_all();
    woken_.wait_for(lock, std::chrono::seconds(1), [&] { return failures_told_ >= number; });
  }

  /// A program that keeps launching has survived its failure. Each launch comes here twice.
  void count_launch() {
    constexpr int enough = 200;
    const auto judge = [](const failed_allocation& failure, bool& has_gone_on) {
      has_gone_on = has_gone_on || failure.pool != pool_kind::pytorch;
    };
    if (++launches_ == enough) in_ledger([&judge](memory_ledger& ledger) { ledger.judge_failures(judge); });
  }

  /// Whoever holds the link may be waiting for this thread, so it only tries.
  void adjust_link(bool counts_launches) {
    cupti_link& link = cupti_link::own();
    const std::unique_lock lock(link.changing, std::try_to_lock);
    if (!lock || link.listener_in(listener_role::memory) != this) return;
    if (std::exchange(counts_launches_, counts_launches) == counts_launches) return;
    for (std::uint32_t id = 1; id < cupti::most_functions; ++id) {
      if (functions_[id].launches)
        link.watch(listener_role::memory, cupti::driver_domain, id, counts_launches);
    }
  }

  template <class Change>
  void wake(Change change) {
    const std::lock_guard lock(waking_);
    change();
    woken_.notify_all();
  }

  void start_thread() {
    const auto body = [](void* own) -> void* {
      pthread_setname_np(pthread_self(), "gpuguard-memory");
      run_or_tell([own] { static_cast<memory_monitor*>(own)->keep_reading(); }, [](const char*) {});
      return nullptr;
    };
    if (pthread_t thread{}; start_quiet_thread(thread, body, this) == 0) thread_ = thread;
  }

  void keep_reading() {
    constexpr unsigned ticks_a_second = 5;
    bool had_failure = false;
    for (unsigned ticks = 1;; ++ticks) {
      std::unique_lock lock(waking_);
      woken_.wait_for(lock, tick, [this] { return is_ending_ || failures_ > failures_told_; });
      if (is_ending_) return;
      const std::uint64_t failures = failures_;
      const bool is_urgent = failures > failures_told_;
      if (!is_urgent) waits_left_ = std::min(waits_left_ + 1, most_waits);
      lock.unlock();

      if (ticks % (10 * ticks_a_second) == 0) budget_.look_closely();
      std::unique_lock reading(reading_);
      const bool is_exiting = exit_status_.has_value();
      read();
      bool has_failure = false;
      in_ledger([&has_failure](const memory_ledger& ledger) { has_failure = ledger.has_open_failure(); });
      const unsigned period =
          ticks < 60 * ticks_a_second || has_failure ? ticks_a_second : 5 * ticks_a_second;
      const bool is_news = std::exchange(had_failure, has_failure) != has_failure || is_urgent;
      if (is_news || ticks % period == 0) tell_reader(is_news);
      reading.unlock();
      wake([&] { failures_told_ = failures; });
      // The thread that has failed was inside a callback until now.
      if (!is_exiting) adjust_link(has_failure);
    }
  }

  /// From here on, all need `reading_`.
  void read() {
    if (!may_call_cuda() || exit_status_) return;
    const std::optional<uncaught_exception> exception = python_memory::own().take_exception();
    read_python(exception.has_value());
    std::vector<std::uint32_t> gpus;
    in_ledger([&gpus](const memory_ledger& ledger) { gpus = ledger.gpus(); });
    int count = 0;
    driver().device_count(&count);
    for (int gpu = 0; gpu < count; ++gpu) {
      if (!holds(gpus, static_cast<std::uint32_t>(gpu)) && has_primary_context(gpu))
        gpus.push_back(static_cast<std::uint32_t>(gpu));
    }
    for (const std::uint32_t gpu : gpus) read_card(gpu);
    if (!exception) return;
    const stack_id stack = owners_.stack_of(exception->frames);
    std::optional<std::uint32_t> failed;
    in_ledger([&](memory_ledger& ledger) { failed = note_exception(*exception, stack, ledger); });
    if (failed) read_card(*failed);
  }

  void read_card(std::uint32_t gpu) {
    if (!nvml_) nvml_.emplace().stay_started();
    const auto [known, is_new] = cards_.try_emplace(gpu);
    watched_card& card = known->second;
    if (is_new) card.handle = find_by_ordinal(*nvml_, static_cast<int>(gpu));
    bool has_streams_pool = false;
    in_ledger([&](memory_ledger& ledger) {
      has_streams_pool = ledger.pool(gpu, pool_kind::stream_ordered).live.has_value();
    });
    const std::uint64_t idle = has_streams_pool ? idle_in_streams_pool(static_cast<int>(gpu)) : 0;
    const nanoseconds began = now();
    std::uint64_t reserved = 0;
    in_ledger([&](memory_ledger& ledger) {
      memory_pool& pool = ledger.pool(gpu, pool_kind::stream_ordered);
      pool.reserved = pool.live.value_or(0) + idle;
      reserved = ledger.reserved_on(gpu);
    });
    update_card_memory(
        *nvml_, card.handle,
        reserved > 0 || has_primary_context(static_cast<int>(gpu)) ? std::optional(reserved) : std::nullopt,
        card.memory);
    in_ledger([&](memory_ledger& ledger) {
      ledger.add_reading(gpu, card.memory,
                         last_change_.load() < began ? std::optional(reserved) : std::nullopt, now());
    });
  }

  /// The pool that `cudaMallocAsync` uses. Any other might be destroyed while it is asked.
  static std::uint64_t idle_in_streams_pool(int gpu) {
    const capture_safe_scope capture_safe;
    cudaMemPool_t pool = nullptr;
    std::uint64_t reserved = 0;
    std::uint64_t used = 0;
    if (driver().device_pool(&pool, gpu) != cu::success) return 0;
    driver().pool_attribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved);
    driver().pool_attribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
    return excess(reserved, used);
  }

  void read_python(bool has_failed) {
    python_memory& python = python_memory::own();
    const std::vector<pool_reading> readings = python.take_readings();
    std::vector<std::uint32_t> pytorchs_gpus;
    in_ledger([&](memory_ledger& ledger) {
      for (const pool_reading& each : readings) {
        if (each.pool.kind == pool_kind::pytorch) {
          ledger.pool(each.gpu, pool_kind::pytorch).limit = each.pool.limit;
        } else if (each.pool.reserved > 0 || holds(ledger.gpus(), each.gpu) || has_failed) {
          ledger.set_pool(each.gpu, each.pool, each.peak);
        }
      }
      for (const std::uint32_t gpu : ledger.gpus()) {
        if (ledger.pool(gpu, pool_kind::pytorch).live) pytorchs_gpus.push_back(gpu);
      }
    });
    python.ask(std::move(pytorchs_gpus), has_reader_);
  }

  /// It settles whether the program has died of a failure. Returns the GPU of one that was not known before.
  std::optional<std::uint32_t> note_exception(const uncaught_exception& exception, stack_id stack,
                                              memory_ledger& ledger) const {
    bool is_known = false;
    ledger.judge_failures([&](failed_allocation& failure, bool& has_gone_on) {
      // PyTorch's pool always raises its own error, while a library may word the driver's in any way.
      if (failure.call.empty()) has_gone_on = exception.pool != failure.pool;
      if (exception.pool != pool_kind::none && exception.pool != failure.pool) has_gone_on = true;
      failure.is_uncaught = !has_gone_on && exception.is_out_of_memory;
      is_known = is_known || !has_gone_on;
    });
    if (!exception.is_out_of_memory || (is_known && exception.pool <= pool_kind::pytorch) || cards_.empty())
      return std::nullopt;
    const auto free_on = [](const auto& card) {
      return card.second.memory.capacity - card.second.memory.used;
    };
    const auto need_of = [&](const auto& card) {
      return std::pair(
          exception.pool == pool_kind::none ? 0 : ledger.pool(card.first, exception.pool).reserved,
          ~free_on(card));
    };
    const auto& fullest = *std::max_element(
        cards_.begin(), cards_.end(), [&](const auto& a, const auto& b) { return need_of(a) < need_of(b); });
    // The host's memory runs out in the same words.
    if (exception.pool == pool_kind::none && 20 * free_on(fullest) >= fullest.second.memory.capacity)
      return std::nullopt;
    // The traceback does not keep all that was live. JAX knows its peak, and CuPy frees what is idle before
    // it fails.
    memory_pool& pool = ledger.pool(fullest.first, exception.pool);
    if (exception.pool > pool_kind::pytorch)
      pool.live = exception.pool == pool_kind::jax ? ledger.pools_peak(fullest.first) : pool.reserved;
    ledger.fail(
        fullest.first,
        {exception.bytes, exception.pool, exception.pool == pool_kind::none ? "CUDA" : "", stack, {}, true},
        now());
    return fullest.first;
  }

  void copy_into(recording& run) {
    recorded_memory memory;
    memory.has_ended = exit_status_.has_value();
    memory.exit_status = exit_status_;
    in_ledger([&](const memory_ledger& ledger) { memory.gpus = ledger.summary(now()); });
    owners_.copy_stacks(run, std::move(memory));
  }

  void tell_reader(bool is_urgent) {
    if (!reader_) return;
    recording run;
    copy_into(run);
    if (!run.memory.gpus.empty()) reader_(std::move(run), is_urgent);
  }

  static constexpr int most_waits = 10;

  const nanoseconds origin_ = steady_time();
  /// It is loaded now, as loading it beside a fork could leave the child's loader locked.
  const shared_library nvml_library_ = shared_library::load("libnvidia-ml.so.1");
  const cupti_api* api_ = nullptr;
  std::array<driver_function, cupti::most_functions> functions_{};
  allocation_owners owners_;
  owner_budget budget_;
  interruptible_mutex mutex_;
  memory_ledger ledger_{budget_, [this] { return now(); }};
  std::atomic<int> launches_{0};
  /// When the driver last allocated or freed a block; the largest time while it is doing so.
  std::atomic<nanoseconds> last_change_{nanoseconds(0)};
  /// The link's `changing` guards it.
  bool counts_launches_ = false;

  std::mutex reading_;
  std::optional<nvml_session> nvml_;
  std::map<std::uint32_t, watched_card> cards_;
  reader reader_;
  std::atomic<bool> has_reader_{false};
  std::optional<int> exit_status_;

  std::optional<pthread_t> thread_;
  std::mutex waking_;
  std::condition_variable woken_;
  bool is_ending_ = false;
  std::uint64_t failures_ = 0;
  std::uint64_t failures_told_ = 0;
  int waits_left_ = most_waits;
};

GPUGUARD_DETAIL_END_INTERNAL
