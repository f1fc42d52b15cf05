// What only Python can tell of memory: the figures of JAX's and CuPy's pools, PyTorch's cap, and the
// exception that ends the program. The main thread calls only compiled functions for the first three.

#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/record/python_facts.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct pool_reading {
  std::uint32_t gpu = 0;
  /// For PyTorch it has only its limit.
  memory_pool pool;
  /// 0 if the pool keeps none.
  std::uint64_t peak = 0;
};

struct uncaught_exception {
  /// It, or one that led to it, says that memory ran out.
  bool is_out_of_memory = false;
  /// The pool whose words those are, if any.
  pool_kind pool = pool_kind::none;
  std::uint64_t bytes = 0;
  /// The outermost comes first.
  std::vector<named_frame> frames = {};
};

/// The size in "trying to allocate 8.00GiB" or in "allocating 8,589,934,592 bytes"; 0 if there is none.
inline std::uint64_t size_asked_in(std::string_view message) {
  const std::size_t digit = message.find_first_of("0123456789", message.find("allocat"));
  if (digit == std::string_view::npos) return 0;
  const std::size_t end = std::min(message.find_first_not_of("0123456789,.", digit), message.size());
  const std::vector<std::string> parts =
      split(replace_all(std::string(message.substr(digit, end - digit)), ",", ""), ".");
  const std::uint64_t whole = parse_integer<std::uint64_t>(parts.front()).value_or(0);
  const std::string_view unit = trim(message.substr(end, 4));
  const std::size_t power =
      unit.size() >= 3 && unit.substr(1, 2) == "iB" ? std::string_view("KMGT").find(unit[0]) + 1 : 0;
  const std::uint64_t hundredths =
      parts.size() > 1 ? parse_integer<std::uint64_t>((parts[1] + "0").substr(0, 2)).value_or(0) : 0;
  return (whole << (10 * power)) + (hundredths << (10 * power)) / 100;
}

class python_memory : python_objects {
 public:
  static constexpr const char* shared_name = "Python's figures of memory";

  static python_memory& own() { return shared_until_fork<python_memory>(); }

  /// It is called once an exception can be taken.
  std::atomic<void (*)()> on_exception{nullptr};

  /// The answers come to a later `take_readings`. With `watches_exit`, so does the exception.
  void ask(std::vector<std::uint32_t> pytorchs_gpus, bool watches_exit) {
    {
      const std::lock_guard lock(mutex_);
      pytorchs_gpus_ = std::move(pytorchs_gpus);
    }
    if (watches_exit) watches_exit_ = true;
    if (has_exited_ || !runtime_.is_readable() || is_asked_.exchange(true)) return;
    if (add_pending_call_(answer, nullptr) != 0) is_asked_ = false;
  }

  [[nodiscard]] std::vector<pool_reading> take_readings() {
    const std::lock_guard lock(mutex_);
    return std::exchange(readings_, {});
  }

  [[nodiscard]] std::optional<uncaught_exception> take_exception() {
    const std::lock_guard lock(mutex_);
    return std::exchange(exception_, std::nullopt);
  }

 private:
  static int answer(void*) noexcept {
    python_memory& memory = own();
    // A forked child inherits the request, and must leave CUDA alone.
    if (!memory.is_asked_.exchange(false)) return 0;
    run_or_tell([&memory] { memory.read_pools(); }, [](const char*) {});
    if (memory.watches_exit_ && !std::exchange(memory.is_registered_, true)) memory.register_for_exit();
    memory.clear_error_();
    return 0;
  }

  /// Python runs these handlers last first, so this one finds JAX still running.
  void register_for_exit() const {
    static constexpr method callback{"gpuguard", on_exit, takes_a_tuple, nullptr};
    const reference module(*this, import_("atexit"));
    const reference handler(*this, new_function_(&callback, nullptr, nullptr));
    if (module.get != nullptr && handler.get != nullptr)
      release_(call_method_(module.get, "register", "O", handler.get));
  }

  static object on_exit(object, object) noexcept {
    python_memory& memory = own();
    memory.has_exited_ = true;
    // A forked child has an object of its own, which has registered nothing.
    if (memory.is_registered_) run_or_tell([&memory] { memory.read_exception(); }, [](const char*) {});
    memory.clear_error_();
    return memory.build_("");
  }

  [[nodiscard]] std::uint64_t bytes_of(object number) const {
    return static_cast<std::uint64_t>(number_of(number).value_or(0));
  }

  void read_pools(bool has_failed = false) {
    std::vector<pool_reading> all;
    read_jax(all);
    int current = 0;
    CUctx_st* handle = nullptr;
    // The driver would log the second call as an error if there were no context.
    const bool has_context = driver().context_current(&handle) == cu::success && handle != nullptr &&
                             driver().context_device(&current) == cu::success;
    const capture_safe_scope capture_safe;
    // Without a context these might make one. CuPy's limit can refuse the very first array.
    if (has_context || has_failed) read_cupy(static_cast<std::uint32_t>(current), all);
    if (has_context) read_pytorch(all);
    const std::lock_guard lock(mutex_);
    readings_ = std::move(all);
  }

  void read_jax(std::vector<pool_reading>& all) const {
    const reference devices =
        call(item(item(globals_of("jax._src.xla_bridge"), "_backends"), "cuda"), "local_devices");
    for (std::ptrdiff_t i = 0; devices.get != nullptr && i < list_size_(devices.get); ++i) {
      object device = list_item_(devices.get, i);
      const reference figures = call(device, "memory_stats");
      if (item(figures.get, "pool_bytes") == nullptr) continue;
      const auto figure = [&](const char* key) { return bytes_of(item(figures.get, key)); };
      all.push_back({static_cast<std::uint32_t>(bytes_of(attribute(device, "local_hardware_id").get)),
                     {pool_kind::jax, figure("bytes_in_use"), figure("pool_bytes"), figure("bytes_limit")},
                     figure("peak_bytes_in_use")});
    }
  }

  void read_cupy(std::uint32_t gpu, std::vector<pool_reading>& all) {
    object module = item(modules_(), "cupy.cuda.memory");
    if (item(dictionary_of(module), "get_allocator") == nullptr) return;
    const reference pool = attribute(call(module, "get_allocator").get, "__self__");
    // Any other allocator shows in the driver's calls, or belongs to another framework.
    if (pool.get == nullptr || !ends_with(reader_.class_name_of(pool.get), "MemoryPool")) return;
    const auto figure = [&](const char* name) { return bytes_of(call(pool.get, name).get); };
    all.push_back({gpu, {pool_kind::cupy, figure("used_bytes"), figure("total_bytes"), figure("get_limit")}});
  }

  void read_pytorch(std::vector<pool_reading>& all) {
    object module = item(modules_(), "torch._C");
    if (item(dictionary_of(module), "_cuda_getMemoryFraction") == nullptr) return;
    std::unique_lock lock(mutex_);
    const std::vector<std::uint32_t> gpus = pytorchs_gpus_;
    lock.unlock();
    for (const std::uint32_t gpu : gpus) {
      const double share =
          number_of(reference(*this, call_method_(module, "_cuda_getMemoryFraction", "I", gpu)).get)
              .value_or(1);
      std::size_t capacity = 0;
      if (share < 1) driver().device_capacity(&capacity, static_cast<int>(gpu));
      all.push_back(
          {gpu,
           {pool_kind::pytorch, {}, 0, static_cast<std::uint64_t>(share * static_cast<double>(capacity))}});
    }
  }

  void read_exception() {
    object last = item(globals_of("sys"), "last_value");
    uncaught_exception found;
    look_into(last, found, 0);
    read_pools(found.pool == pool_kind::cupy);
    if (last == nullptr) return;
    std::unique_lock lock(mutex_);
    exception_ = std::move(found);
    lock.unlock();
    if (const auto tell = on_exception.load()) tell();
  }

  void look_into(object exception, uncaught_exception& found, int depth) {
    constexpr int deepest = 8;
    const reference traceback = attribute(exception, "__traceback__");
    if (traceback.get == nullptr || depth > deepest) return;
    const std::string text = text_of(reference(*this, as_text_(exception)).get);
    if (!contains_any(lower_case(text), {"out of memory", "_alloc_failed"}))
      return look_into(attribute(exception, "__context__").get, found, depth + 1);
    found.is_out_of_memory = true;
    if (contains(text, "CUDA out of memory")) found.pool = pool_kind::pytorch;
    if (contains(text, "RESOURCE_EXHAUSTED")) found.pool = pool_kind::jax;
    if (starts_with(text, "Out of memory allocating")) found.pool = pool_kind::cupy;
    if (found.pool != pool_kind::none) found.bytes = size_asked_in(text);
    add_frames(traceback.get, found.frames);
  }

  void add_frames(object traceback, std::vector<named_frame>& frames) const {
    constexpr std::size_t most_frames = 200;
    const reference code = attribute(attribute(traceback, "tb_frame").get, "f_code");
    if (code.get == nullptr || frames.size() >= most_frames) return;
    frames.push_back(runtime_.frame_at(
        text_of(attribute(code.get, "co_name").get), text_of(attribute(code.get, "co_filename").get),
        static_cast<std::uint32_t>(bytes_of(attribute(traceback, "tb_lineno").get))));
    add_frames(attribute(traceback, "tb_next").get, frames);
  }

  const python_runtime& runtime_ = python_facts::own().runtime;
  std::atomic<bool> is_asked_{false};
  std::atomic<bool> watches_exit_{false};
  std::atomic<bool> has_exited_{false};
  /// These two belong to the main thread.
  python_reader reader_{runtime_};
  bool is_registered_ = false;

  std::mutex mutex_;
  std::vector<std::uint32_t> pytorchs_gpus_;
  std::vector<pool_reading> readings_;
  std::optional<uncaught_exception> exception_;
};

GPUGUARD_DETAIL_END_INTERNAL
