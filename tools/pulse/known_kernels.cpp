#include "pulse/known_kernels.hpp"

#include <array>
#include <deque>
#include <mutex>
#include <unordered_map>

#include <gpuguard/detail/explain/kernel_kinds.hpp>

namespace pulse {
namespace {

using namespace gpuguard::detail;

std::atomic<const known_kernel*> latest{nullptr};
std::atomic<std::uint32_t> unloads{0};

bool always_ends(std::string_view name) {
  const kernel_traits traits = traits_of_kernel(name);
  // Attention from elsewhere is often new or changed, and worth naming when it hangs.
  const bool is_built_in_attention = traits.kind == kernel_kind::attention &&
                                     contains_any(name, {"pytorch_flash", "PyTorchMemEffAttention", "cudnn"});
  return starts_with_any(name, {"_ZN2at6native", "_ZN2at4cuda6philox"}) || is_built_in_attention ||
         (!traits.is_own && (is_matrix(traits.kind) || traits.kind == kernel_kind::light_product ||
                             (traits.is_generated && is_one_pass(traits.kind))));
}

}  // namespace

known_kernel& kernel_named(std::string_view name) {
  struct table {
    std::mutex mutex;
    std::deque<known_kernel> kernels;
    std::unordered_map<std::string_view, known_kernel*> by_name;
    std::size_t bytes = 0;
  };
  static table& all = *new table;
  constexpr std::size_t most_bytes = 4 << 20;
  const std::lock_guard lock(all.mutex);
  if (all.bytes > most_bytes && all.by_name.count(name) == 0) name = "one of too many kernels";
  if (const auto known = all.by_name.find(name); known != all.by_name.end()) return *known->second;
  all.bytes += name.size() + 128;
  known_kernel& added = all.kernels.emplace_back();
  added.name = name;
  added.always_ends = always_ends(name);
  added.earlier = latest;
  latest = &added;
  return *(all.by_name[added.name] = &added);
}

/// A name keeps its address while its module is loaded, which spares a launch the reading of it.
__attribute__((hot)) known_kernel& kernel_of(const cupti::callback_data& launch) {
  struct slot {
    const char* symbol;
    known_kernel* kernel;
    std::uint32_t unloads;
  };
  thread_local std::array<slot, 1024> slots{};
  const char* symbol = launch.symbolName != nullptr ? launch.symbolName : "a kernel";
  const std::uint32_t now = unloads.load(std::memory_order_relaxed);
  slot& own = slots[mixed(0, symbol) % slots.size()];
  if (GPUGUARD_DETAIL_RARELY(own.symbol != symbol || own.unloads != now))
    own = {symbol, &kernel_named(symbol), now};
  return *own.kernel;
}

const known_kernel* latest_kernel() { return latest; }
void forget_addresses() { ++unloads; }

}  // namespace pulse
