// Finding CUPTI, and sharing its one subscription.

#pragma once

#include <glob.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>
#include <gpuguard/detail/record/cupti_api.hpp>
#include <gpuguard/detail/record/other_profilers.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void add_matches(const std::string& pattern, std::vector<std::string>& paths) {
  glob_t found{};
  if (::glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    for (std::size_t i = 0; i < found.gl_pathc; ++i) {
      if (!holds(paths, found.gl_pathv[i])) paths.emplace_back(found.gl_pathv[i]);
    }
  }
  ::globfree(&found);
}

/// What to try with `dlopen`, best first. A copy that the process has loaded is the only one: two would
/// fight. Wheels come before the toolkit, as a framework that is imported later must get the copy that it was
/// built for.
inline std::vector<std::string> cupti_candidates(const std::vector<loaded_module>& loaded) {
  std::vector<std::string> wheel_roots;
  std::vector<std::string> toolkits;
  for (const loaded_module& module : loaded) {
    if (library_stem(module.path) == "libcupti") return {module.path};
    const std::size_t wheels = module.path.rfind("/nvidia/");
    const std::size_t packages = module.path.rfind("-packages/");
    if (packages != std::string::npos)
      wheel_roots.push_back(module.path.substr(0, packages) + "-packages/nvidia");
    if (wheels != std::string::npos) wheel_roots.push_back(module.path.substr(0, wheels) + "/nvidia");
    if (library_stem(module.path) == "libcudart") toolkits.push_back(directory_of(module.path) + "/..");
  }
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (!setting(name).empty()) wheel_roots.push_back(setting(name) + "/lib/python3*/site-packages/nvidia");
  }
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (!setting(name).empty()) toolkits.push_back(setting(name));
  }
  for (const std::string& directory : split(setting("PATH"), ":")) {
    if (::access((directory + "/nvcc").c_str(), X_OK) == 0) toolkits.push_back(directory + "/..");
  }
  toolkits.emplace_back("/usr/local/cuda");

  std::vector<std::string> paths;
  // Newest first: one that is too new for the driver says so, but one that is too old for the GPU is silent.
  const auto names = {"libcupti.so.13", "libcupti.so.12"};
  for (const char* name : names) {
    for (std::size_t i = 0; i < wheel_roots.size(); ++i) {
      if (i == 0 || wheel_roots[i] != wheel_roots[i - 1])
        add_matches(cat(wheel_roots[i], "/cu*/lib/", name), paths);
    }
  }
  for (const char* name : names) {
    paths.emplace_back(name);
    for (const std::string& root : toolkits) {
      for (const char* directory : {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"})
        add_matches(cat(root, directory, name), paths);
    }
  }
  return paths;
}

class cupti_listener {
 public:
  virtual void on_callback(int domain, std::uint32_t id, const void* data) = 0;
  virtual void on_record(const void* /*record*/) {}
  virtual void on_lost_records(std::size_t /*count*/) {}
  /// Another profiler is about to take CUPTI, so the listener must leave.
  virtual void on_displaced() = 0;

 protected:
  ~cupti_listener() = default;
};

/// Only the first needs records of the GPU's work. The listeners for progress and the pulse are never
/// destroyed.
enum class listener_role : std::size_t { recorder, progress, memory, pulse };

/// CUPTI serves one subscriber, and its callbacks take no argument of ours. This shares it among a
/// recording, the search for hangs, the ledger of memory and the pulse.
class cupti_link {
 public:
  static constexpr const char* shared_name = "CUPTI link";

  static cupti_link& own() { return shared_until_fork<cupti_link>(); }

  /// While one lives, no listener hears of the thread's calls.
  struct own_calls {
    own_calls() { ++depth(); }
    own_calls(const own_calls&) = delete;
    own_calls& operator=(const own_calls&) = delete;
    ~own_calls() { --depth(); }

    static int& depth() {
      thread_local int count = 0;
      return count;
    }
  };

  /// Hold it from `connect` to `join`, and for `leave`.
  std::recursive_mutex changing;

  /// From now on, another profiler that asks for CUPTI displaces the listeners.
  static void watch_for_other_profilers() {
    other_profilers::own().make_way = [] { own().make_way(); };
    other_profilers::own().notice_loaded_libraries();
  }

  /// Whether another profiler has asked for CUPTI. It may still be using it, and CUPTI would not always tell.
  [[nodiscard]] bool was_wanted() const { return was_wanted_; }

  void make_way() {
    const std::lock_guard lock(changing);
    if (is_calling_) return;
    was_wanted_ = true;
    for (const listener_role role : roles) {
      if (cupti_listener* listener = listener_in(role)) listener->on_displaced();
    }
  }

  /// Returns why CUPTI cannot be had, if so. Otherwise `join` must follow.
  std::string connect() {
    if (has_listener()) return {};
    if (const char* tool = outer_tool()) return cat(tool, " is attached to this process");
    watch_for_other_profilers();
    std::string problem =
        "CUPTI was not found; `pip install nvidia-cuda-cupti` (for CUDA 12, nvidia-cuda-cupti-cu12), which "
        "the Python package's extras gpuguard[cu13] and gpuguard[cu12] bring, or put "
        "libcupti.so's directory on LD_LIBRARY_PATH";
    for (const std::string& path :
         api_ ? std::vector{api_->library.path()} : cupti_candidates(list_loaded_modules())) {
      const cupti_api found(shared_library::load(path.c_str()));
      if (!found.library) continue;
      if (!other_profilers::own().watch(found.library))
        return "this system lets no loaded code be changed, so gpuguard could not make way for other "
               "profilers";
      const int status =
          as_own_call([&] { return found.subscribe(&subscriber_, pass_on_callback, nullptr); });
      if (status == cupti::success) {
        if (!api_) api_.emplace(found);
        other_profilers::own().serve_from(found.library);
        other_profilers::own().notice_loaded_libraries();
        return {};
      }
      problem = failure_text(found, status);
      if (status != cupti::driver_too_old) break;
    }
    return problem;
  }

  /// Returns why it could not, if so.
  std::string join(listener_role role, cupti_listener& listener) {
    slot_for(role).listener = &listener;
    const int status =
        as_own_call([&] { return role == listener_role::recorder ? start_tracing() : cupti::success; });
    if (status == cupti::success) return {};
    leave(role);
    return failure_text(*api_, status);
  }

  /// The listener gets what has finished, and then no more. After the last, CUPTI is free for another
  /// profiler.
  void leave(listener_role role) {
    listener_slot& own_slot = slot_for(role);
    const auto is_there = [this, role](listener_role other) {
      return other != role && listener_in(other) != nullptr;
    };
    if (role == listener_role::recorder) {
      wants_tracing_ = false;
      for (const int kind : traced_kinds) api_->disable(kind);
      api_->flush(cupti::forced_flush);
      // No buffer follows the records that were dropped last.
      tell_of_lost_records(nullptr, 0);
    }
    for (const int domain : {cupti::driver_domain, cupti::runtime_domain, cupti::resource_domain}) {
      for (std::uint32_t id = 1; id < cupti::most_functions; ++id) watch(role, domain, id, false);
    }
    if (!stdx::any_of(roles, is_there)) api_->unsubscribe(subscriber_);
    own_slot.listener = nullptr;
    while (own_slot.visitors > 0) std::this_thread::yield();
  }

  /// Switches a callback on or off for that listener. Hold `changing` for it.
  void watch(listener_role role, int domain, std::uint32_t id, bool is_wanted = true) {
    std::atomic<std::uint8_t>& watchers = watchers_of(domain, id);
    const std::uint8_t before = watchers;
    watchers = static_cast<std::uint8_t>(is_wanted ? before | bit_of(role) : before & ~bit_of(role));
    if ((before == 0) != (watchers == 0)) api_->enable_callback(is_wanted ? 1 : 0, subscriber_, domain, id);
  }

  /// What is launched during a pause leaves no record. It is for the recorder's callbacks.
  void pause_tracing(bool is_paused) {
    // A recorder that is leaving holds the lock until its callbacks have ended.
    std::unique_lock lock(changing, std::defer_lock);
    while (wants_tracing_ && !lock.try_lock()) std::this_thread::yield();
    if (!lock || !wants_tracing_) return;
    as_own_call([&] {
      for (const int kind : traced_kinds) is_paused ? api_->disable(kind) : api_->enable(kind);
      return cupti::success;
    });
  }

  [[nodiscard]] bool is_tracing() { return listener_in(listener_role::recorder) != nullptr; }

  /// It needs a `connect` that has succeeded.
  [[nodiscard]] const cupti_api& api() const { return *api_; }

  [[nodiscard]] cupti_listener* listener_in(listener_role role) { return slot_for(role).listener; }

  /// Calls `use` with that listener, if there is one. It cannot leave meanwhile.
  template <class Use>
  void visit(listener_role role, Use use) noexcept {
    listener_slot& taken = slot_for(role);
    if (taken.listener.load(std::memory_order_relaxed) == nullptr) return;
    ++taken.visitors;
    if (cupti_listener* listener = taken.listener) run_or_tell([&] { use(*listener); }, [](const char*) {});
    --taken.visitors;
  }

 private:
  struct listener_slot {
    std::atomic<cupti_listener*> listener{nullptr};
    std::atomic<int> visitors{0};
  };

  static constexpr std::array<int, 5> traced_kinds{cupti::kernel, cupti::copy, cupti::peer_copy, cupti::fill,
                                                   cupti::overhead};
  static constexpr std::array<listener_role, 4> roles{listener_role::recorder, listener_role::progress,
                                                      listener_role::memory, listener_role::pulse};
  static constexpr std::size_t buffer_bytes = 1 << 20;

  listener_slot& slot_for(listener_role role) { return slots_[static_cast<std::size_t>(role)]; }
  bool has_listener() {
    return stdx::any_of(roles, [this](listener_role role) { return listener_in(role) != nullptr; });
  }

  static unsigned bit_of(listener_role role) { return 1U << static_cast<unsigned>(role); }
  std::atomic<std::uint8_t>& watchers_of(int domain, std::uint32_t id) {
    return watchers_[static_cast<std::size_t>(domain - 1)][id];
  }

  /// Our own calls go through the patched functions too, and must displace nobody.
  template <class Call>
  int as_own_call(Call call) {
    is_calling_ = true;
    const int status = call();
    is_calling_ = false;
    other_profilers::own().watch_again();
    return status;
  }

  [[nodiscard]] int start_tracing() {
    int status = api_->set_buffer_callbacks(give_buffer, take_buffer);
    if (status == cupti::success) status = api_->enable(cupti::kernel);
    if (status != cupti::success) return status;
    for (const int kind : traced_kinds) api_->enable(kind);
    wants_tracing_ = true;
    return status;
  }

  static std::string failure_text(const cupti_api& api, int status) {
    if (status == cupti::already_subscribed) {
      return "another profiler has CUPTI, which serves only one; torch.profiler keeps it until the process "
             "ends, so record before it starts, or give its trace to `gpuguard explain`";
    }
    if (status == cupti::confidential_computing) return "confidential computing allows no profiling";
    const char* name = "an unknown error";
    api.result_text(status, &name);
    return cat(
        api.library.path(), " answered ", name,
        status == cupti::driver_too_old ? ": there is no GPU driver, or it is older than this CUPTI" : "");
  }

  __attribute__((hot, flatten)) static void pass_on_callback(void*, int domain, std::uint32_t id,
                                                             const void* data) {
    cupti_link& link = own();
    if (GPUGUARD_DETAIL_RARELY(domain < cupti::driver_domain || domain > cupti::resource_domain ||
                               id >= cupti::most_functions || own_calls::depth() > 0))
      return;
    const unsigned watchers = link.watchers_of(domain, id).load(std::memory_order_relaxed);
    const auto tell = [&](cupti_listener& listener) { listener.on_callback(domain, id, data); };
    if (GPUGUARD_DETAIL_RARELY((watchers & bit_of(listener_role::recorder)) != 0))
      link.visit(listener_role::recorder, tell);
    if ((watchers & bit_of(listener_role::progress)) != 0) link.visit_lasting(listener_role::progress, tell);
    if (GPUGUARD_DETAIL_RARELY((watchers & bit_of(listener_role::memory)) != 0))
      link.visit(listener_role::memory, tell);
    if ((watchers & bit_of(listener_role::pulse)) != 0) link.visit_lasting(listener_role::pulse, tell);
  }

  /// Counting the callbacks in flight would cost each launch too much. So such a listener must never be
  /// destroyed, and may get a last callback after it has left.
  template <class Use>
  void visit_lasting(listener_role role, Use use) noexcept {
    if (cupti_listener* listener = listener_in(role))
      run_or_tell([&] { use(*listener); }, [](const char*) {});
  }

  // It is never refused one: that can crash CUPTI before 12.9.
  static void give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
    *buffer = static_cast<std::uint8_t*>(std::malloc(buffer_bytes));
    *size = *buffer != nullptr ? buffer_bytes : 0;
    *most_records = 0;
  }

  void tell_of_lost_records(CUctx_st* context, std::uint32_t stream) {
    visit(listener_role::recorder, [&](cupti_listener& listener) {
      std::size_t lost = 0;
      api_->dropped_records(context, stream, &lost);
      if (lost > 0) listener.on_lost_records(lost);
    });
  }

  static void take_buffer(CUctx_st* context, std::uint32_t stream, std::uint8_t* buffer, std::size_t size,
                          std::size_t used) {
    cupti_link& link = own();
    link.visit(listener_role::recorder, [&](cupti_listener& listener) {
      for (void* record = nullptr; link.api_->next_record(buffer, used, &record) == cupti::success;)
        listener.on_record(record);
    });
    link.tell_of_lost_records(context, stream);
    // Any other was an earlier profiler's to free.
    if (size == buffer_bytes) std::free(buffer);
  }

  std::optional<cupti_api> api_;
  void* subscriber_ = nullptr;
  std::array<listener_slot, roles.size()> slots_;
  /// For each domain and callback, a bit for each role.
  std::array<std::array<std::atomic<std::uint8_t>, cupti::most_functions>, 3> watchers_{};
  bool is_calling_ = false;
  std::atomic<bool> was_wanted_{false};
  std::atomic<bool> wants_tracing_{false};
};

GPUGUARD_DETAIL_END_INTERNAL
