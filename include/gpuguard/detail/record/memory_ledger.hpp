// The books of a process's GPU memory: totals always, and owners where they matter. It only counts, so its
// user must hold a lock, and `catch_up` on taking it.

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/base/card_memory.hpp>
#include <gpuguard/detail/checks/growth_rules.hpp>
#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/explain/spans.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Noting an owner takes a microsecond, which a launch-bound step cannot spare for every block. So it is done
/// for large blocks, and for all during a close look: at the start, at each new peak, and now and then.
class owner_budget {
 public:
  [[nodiscard]] bool allows(std::uint64_t bytes) {
    constexpr std::uint64_t large_block = 16 << 20;
    // Two threads may count the same one, which does no harm.
    const int left = left_.load(std::memory_order_relaxed);
    if (left > 0) left_.store(left - 1, std::memory_order_relaxed);
    return left > 0 || bytes >= large_block;
  }

  [[nodiscard]] bool is_looking_closely() const { return left_.load(std::memory_order_relaxed) > 0; }
  void look_closely() { left_ = std::max(left_.load(), close_look); }

 private:
  /// It is a count of allocations, and covers a step of a large model.
  static constexpr int close_look = 20'000;
  std::atomic<int> left_{5 * close_look};
};

struct block_owner {
  stack_id stack = stack_id::none;
  text_id library = text_id::none;
  /// It tells apart what shares a stack: the layers of a model, and the operators of a line.
  std::uint64_t instance = 0;
  nanoseconds at{0};
  bool has_graph = false;
  bool is_in_module = false;
  bool is_in_backward = false;
  bool is_recomputed = false;
  /// In a backward pass, the stack of the operator's forward pass.
  stack_id forward = stack_id::none;
};

struct new_block {
  /// Its address or its handle.
  std::uintptr_t key = 0;
  std::uint64_t bytes = 0;
  std::uint32_t gpu = 0;
  pool_kind pool = pool_kind::none;
};

/// It says of most keys that a table does not hold them, from a few bits that stay in the CPU's cache.
/// Asking needs no lock.
class key_filter {
 public:
  [[nodiscard]] bool may_hold(std::uintptr_t key) const {
    return (is_taken_[slot_of(key) / 64].load(std::memory_order_relaxed) >> (slot_of(key) % 64) & 1U) != 0;
  }
  void add(std::uintptr_t key) {
    if (counts_[slot_of(key)]++ == 0) flip(slot_of(key));
  }
  void remove(std::uintptr_t key) {
    if (--counts_[slot_of(key)] == 0) flip(slot_of(key));
  }

 private:
  static constexpr unsigned bits = 14;
  static std::size_t slot_of(std::uint64_t key) { return key * 0x9E3779B97F4A7C15U >> (64 - bits); }
  void flip(std::size_t slot) { is_taken_[slot / 64] ^= std::uint64_t{1} << (slot % 64); }

  std::array<std::atomic<std::uint64_t>, (1U << bits) / 64> is_taken_{};
  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>(1U << bits);
};

/// PyTorch's total on one GPU. The allocator's own lock puts those who count in order, and a locked
/// instruction of ours would cost more than all the rest.
class tensor_tally {
 public:
  struct totals {
    std::uint64_t latest, least, most;
  };

  /// Hold the allocator's lock for these two.
  void restart(std::uint32_t gpu, std::uint64_t live, std::uint64_t reserved, std::uint64_t ceiling) {
    gpu_.store(gpu, relaxed);
    latest_.store(live, relaxed);
    reserved_.store(reserved, relaxed);
    ceiling_.store(ceiling, relaxed);
  }

  /// Returns false if the total is over the ceiling, or more than the total has changed.
  bool count(std::uint32_t gpu, std::uint64_t live, std::uint64_t reserved) {
    if (GPUGUARD_DETAIL_RARELY(gpu != gpu_.load(relaxed) || live > ceiling_.load(relaxed) ||
                               reserved != reserved_.load(relaxed)))
      return false;
    latest_.store(live, relaxed);
    least_.store(std::min(least_.load(relaxed), live), relaxed);
    most_.store(std::max(most_.load(relaxed), live), relaxed);
    has_news_.store(true, std::memory_order_release);
    return true;
  }

  /// Empty if nothing has been counted since the last time.
  std::optional<totals> take() {
    if (!has_news_.load(relaxed) || !has_news_.exchange(false)) return std::nullopt;
    const std::uint64_t latest = latest_;
    return totals{latest, std::min(least_.exchange(none), latest), std::max(most_.exchange(0), latest)};
  }

 private:
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;
  static constexpr std::uint64_t none = ~std::uint64_t{0};

  std::atomic<std::uint32_t> gpu_{0};
  std::atomic<bool> has_news_{false};
  std::atomic<std::uint64_t> reserved_{0}, ceiling_{0}, latest_{0}, least_{none}, most_{0};
};

class memory_ledger {
 public:
  static constexpr std::size_t most_blocks = 500'000;
  static constexpr std::size_t most_sites = 50'000;

  /// `clock` tells the time. It is read only at a new peak.
  memory_ledger(owner_budget& budget, std::function<nanoseconds()> clock)
      : budget_(budget), clock_(std::move(clock)) {}

  /// A block that the program has got from the driver, or from a stream-ordered pool.
  void add(const new_block& block, const std::optional<block_owner>& owner) {
    books& own = gpus_[block.gpu];
    if (!keep(block.key, {block.bytes, &own, nullptr, block.pool, false}, owner)) return;
    memory_pool& pool = own.pool(block.pool);
    pool.live = pool.live.value_or(0) + block.bytes;
    pool.reserved = std::max(pool.reserved, *pool.live);
    own.note_success(block.bytes);
    settle(own);
  }

  /// A block that a framework's pool has got from the driver, and will share out.
  void add_segment(const new_block& block) {
    books& own = gpus_[block.gpu];
    if (!keep(block.key, {block.bytes, &own, nullptr, block.pool, true}, std::nullopt)) return;
    own.pool(block.pool).reserved += block.bytes;
    if (block.pool != pool_kind::pytorch) own.note_success(block.bytes);
  }

  /// The driver has got a block or a segment back.
  void remove(std::uintptr_t key) {
    const std::optional<live_block> block = forget(key);
    if (!block) return;
    memory_pool& pool = block->gpu->pool(block->pool);
    if (!block->is_segment) pool.live = excess(pool.live.value_or(0), block->bytes);
    if (block->pool != pool_kind::stream_ordered) pool.reserved = excess(pool.reserved, block->bytes);
    settle(*block->gpu);
  }

  /// For when the driver's blocks have gone, or can no longer be followed. They then count with the context.
  /// A library keeps its own for good, so those can stay.
  void remove_drivers_blocks(bool keeps_libraries) {
    std::vector<std::uintptr_t> keys;
    for (const auto& [key, block] : blocks_) {
      const bool stays =
          keeps_libraries && block.owner != nullptr && block.owner->now.library != text_id::none;
      if (block.pool <= pool_kind::stream_ordered && !stays) keys.push_back(key);
    }
    for (const std::uintptr_t key : keys) remove(key);
    for (auto& entry : gpus_) entry.second.pool(pool_kind::stream_ordered).reserved = 0;
  }

  /// PyTorch has made a tensor's block, or with 0 `bytes` has freed one. It tells its totals itself, so a
  /// block without an owner needs no entry.
  __attribute__((noinline)) void change_in_pytorch(const new_block& block, std::uint64_t live,
                                                   std::uint64_t reserved,
                                                   const std::optional<block_owner>& owner) {
    books& own = gpus_[block.gpu];
    // A segment's first block has the segment's address.
    const std::uintptr_t key = block.key + 1;
    if (block.bytes == 0 && known_keys_.may_hold(key)) forget(key);
    if (owner) keep(key, {block.bytes, &own, nullptr, pool_kind::pytorch, false}, owner);
    if (block.bytes > 0 && own.failure)
      own.note_tensor(owner && (owner->is_in_module || owner->is_in_backward));
    memory_pool& pool = own.pool(pool_kind::pytorch);
    pool.live = live;
    pool.reserved = reserved;
    settle(own);
    own.tally.restart(block.gpu, live, reserved, excess(own.peak, own.live() - live));
    if (!own.failure || own.has_gone_on) open_tally_.store(&own.tally, std::memory_order_release);
  }

  /// Nearly all of PyTorch's changes have no owner, and only move its total below the peak. Those are counted
  /// here, under the allocator's lock alone. Returns false for any other, which needs `change_in_pytorch`.
  [[nodiscard]] bool try_to_count(const new_block& block, std::uint64_t live, std::uint64_t reserved) {
    tensor_tally* const tally = open_tally_.load(std::memory_order_acquire);
    return tally != nullptr && !known_keys_.may_hold(block.key + 1) &&
           tally->count(block.gpu, live, reserved);
  }

  /// Enters what `try_to_count` has counted. That then declines until the next `change_in_pytorch`, as any
  /// other change may move the room below the peak.
  void catch_up() {
    open_tally_.store(nullptr, std::memory_order_relaxed);
    for (auto& entry : gpus_) {
      books& own = entry.second;
      const std::optional<tensor_tally::totals> counted = own.tally.take();
      if (!counted) continue;
      std::optional<std::uint64_t>& live = own.pool(pool_kind::pytorch).live;
      const std::uint64_t in_other_pools = own.live() - live.value_or(0);
      own.least = std::min(own.least, in_other_pools + counted->least);
      // A thread that counts during `take` may keep an old extreme, from before the other pools grew.
      own.most = std::max(own.most, std::min(in_other_pools + counted->most, own.peak));
      live = counted->latest;
    }
  }

  /// A pool's own figures. `peak` is the most that it has ever had in use.
  void set_pool(std::uint32_t gpu, const memory_pool& pool, std::uint64_t peak) {
    books& own = gpus_[gpu];
    own.pool(pool.kind) = pool;
    if (peak > std::exchange(own.pools_peak, std::max(peak, own.pools_peak))) {
      own.pool(pool.kind).live = peak;
      settle(own);
      own.pool(pool.kind).live = pool.live;
    }
    settle(own);
  }

  [[nodiscard]] memory_pool& pool(std::uint32_t gpu, pool_kind kind) { return gpus_[gpu].pool(kind); }
  /// The most that JAX's pool has said it had in use.
  [[nodiscard]] std::uint64_t pools_peak(std::uint32_t gpu) { return gpus_[gpu].pools_peak; }
  [[nodiscard]] std::uint64_t reserved_on(std::uint32_t gpu) { return gpus_[gpu].reserved(); }

  [[nodiscard]] std::vector<std::uint32_t> gpus() const {
    std::vector<std::uint32_t> all;
    all.reserve(gpus_.size());
    for (const auto& entry : gpus_) all.push_back(entry.first);
    return all;
  }

  /// It ends a sample. `reserved` is what `reserved_on` said just before NVML was asked, and is empty if the
  /// driver was at work on a block meanwhile.
  void add_reading(std::uint32_t gpu, const card_memory& card, std::optional<std::uint64_t> reserved,
                   nanoseconds now) {
    books& own = gpus_[gpu];
    own.card = card;
    // Blocks that came or went during the reading would count with the context.
    if (card.own > own.reserved() && (reserved == own.reserved() || !own.is_outside_sure)) {
      own.outside = *card.own - own.reserved();
      own.is_outside_sure = reserved == own.reserved();
    }
    // A framework's pool may tell of a new segment a little after NVML does.
    own.outsides = {own.is_outside_sure ? own.outside : std::nullopt, own.outsides[0], own.outsides[1]};
    const bool may_lag = stdx::any_of(own.pools, [](const memory_pool& each) {
      return each.kind >= pool_kind::pytorch && each.reserved > 0;
    });
    const std::optional<std::uint64_t> lasting =
        may_lag ? std::min({own.outsides[0], own.outsides[1], own.outsides[2]}) : own.outsides[0];
    const bool is_largest = lasting > own.most_outside;
    if (is_largest) own.most_outside = lasting;
    if (is_largest || own.readings_for_peak > 0) own.card_at_peak = card;
    own.readings_for_peak = std::max(own.readings_for_peak - 1, 0);
    if (own.failure && !std::exchange(own.is_failure_read, true))
      add_card(card, own.outside, own.failure->census);
    add_memory_sample(own.samples,
                      {own.samples.empty() ? std::min(own.began.value_or(now), now) : own.samples.back().end,
                       now, std::min(own.least, own.live()), own.most, own.reserved(),
                       own.outside ? own.reserved() + *own.outside : 0});
    own.least = own.most = own.live();
    if (2 * sites_.size() > most_sites) drop_empty_sites();
  }

  /// Its census is taken here, and gets NVML's part with the next reading.
  void fail(std::uint32_t gpu, failed_allocation failure, nanoseconds now) {
    books& own = gpus_[gpu];
    failure.census = census_of(own, false);
    failure.census.at = now;
    own.failure = std::move(failure);
    own.is_failure_read = own.has_gone_on = false;
    own.successes = 0;
    budget_.look_closely();
  }

  /// Whether any GPU has a failure after which the program has not been seen to go on.
  [[nodiscard]] bool has_open_failure() const {
    return stdx::any_of(gpus_,
                        [](const auto& entry) { return entry.second.failure && !entry.second.has_gone_on; });
  }

  /// Calls `judge(failure, has_gone_on)` for each GPU's latest failure. It may change both.
  template <class Judge>
  void judge_failures(Judge judge) {
    for (auto& entry : gpus_) {
      if (entry.second.failure) judge(*entry.second.failure, entry.second.has_gone_on);
    }
  }

  [[nodiscard]] std::vector<gpu_memory> summary(nanoseconds now) const {
    std::vector<gpu_memory> all;
    for (const auto& [gpu, own] : gpus_) {
      gpu_memory& each = all.emplace_back(
          gpu_memory{gpu, own.card.capacity, own.samples, census_of(own, true), census_of(own, false),
                     own.has_gone_on ? std::nullopt : own.failure, own.most_recomputed});
      each.peak.at = own.peak_at;
      each.latest.at = now;
      add_card(own.card_at_peak, own.most_outside ? own.most_outside : own.outside, each.peak);
      add_card(own.card, own.outside, each.latest);
      // Python may have told a pool's limit only afterwards.
      for (std::size_t i = 0; each.failure && i < each.failure->census.pools.size(); ++i)
        each.failure->census.pools[i].limit =
            own.pools[static_cast<std::size_t>(each.failure->census.pools[i].kind)].limit;
    }
    return all;
  }

 private:
  static constexpr std::size_t pool_kinds = static_cast<std::size_t>(pool_kind::cupy) + 1;

  struct books {
    std::array<memory_pool, pool_kinds> pools{};
    tensor_tally tally;
    std::uint64_t pools_peak = 0;
    card_memory card;
    /// What NVML counts for this process beyond its allocations.
    std::optional<std::uint64_t> outside;
    bool is_outside_sure = false;
    std::array<std::optional<std::uint64_t>, 3> outsides{};

    std::optional<nanoseconds> began;
    std::vector<memory_sample> samples;
    std::uint64_t least = ~std::uint64_t{0};
    std::uint64_t most = 0;
    std::uint64_t recomputed = 0;
    std::uint64_t most_recomputed = 0;

    std::uint64_t peak = 0;
    /// The peak that began the latest close look.
    std::uint64_t noticed_peak = 0;
    /// It counts the peaks. A site that has not changed since the latest one is as it was then.
    std::uint64_t peaks = 0;
    nanoseconds peak_at{0};
    /// What was live at the peak, and what was reserved when the pools were largest.
    std::array<memory_pool, pool_kinds> pools_at_peak{};
    std::uint64_t most_reserved = 0;
    card_memory card_at_peak;
    std::optional<std::uint64_t> most_outside;
    int readings_for_peak = 2;

    std::optional<failed_allocation> failure;
    bool is_failure_read = false;
    bool has_gone_on = false;
    unsigned successes = 0;

    memory_pool& pool(pool_kind kind) {
      memory_pool& found = pools[static_cast<std::size_t>(kind)];
      found.kind = kind;
      return found;
    }

    [[nodiscard]] std::uint64_t live() const {
      std::uint64_t sum = 0;
      for (const memory_pool& each : pools) sum += each.live.value_or(0);
      return sum;
    }

    [[nodiscard]] std::uint64_t reserved() const {
      std::uint64_t sum = 0;
      for (const memory_pool& each : pools) sum += each.reserved;
      return sum;
    }

    /// A program that is dying may still make a few small blocks.
    void note_success(std::uint64_t bytes) {
      constexpr unsigned enough = 32;
      if (!failure || failure->pool == pool_kind::pytorch) return;
      has_gone_on = has_gone_on || ++successes >= enough || (failure->bytes > 0 && bytes >= failure->bytes);
    }

    /// One that is dying may copy each of its weights for a checkpoint, but does not run its model.
    void note_tensor(bool is_of_model) {
      constexpr unsigned enough = 5000;
      has_gone_on = has_gone_on || is_of_model || ++successes >= enough;
    }
  };

  struct site {
    memory_site now;
    books* gpu = nullptr;
    bool is_recomputed = false;
    /// The most that it has held since it was last empty.
    std::uint64_t highest = 0;
    /// How it was at the peak of that number.
    std::uint64_t peak = 0;
    memory_site then = {};

    [[nodiscard]] const memory_site& at_peak() const { return peak == gpu->peaks ? then : now; }

    void before_change() {
      if (std::exchange(peak, gpu->peaks) != gpu->peaks) then = now;
    }
  };

  struct live_block {
    std::uint64_t bytes;
    books* gpu;
    /// Null if its owner was not noted.
    site* owner;
    pool_kind pool;
    bool is_segment;
  };

  /// Returns false if there is no room for it.
  bool keep(std::uintptr_t key, live_block block, const std::optional<block_owner>& owner) {
    // The driver frees some without a call, as when a graph does it.
    if (block.pool == pool_kind::pytorch && !block.is_segment) {
      forget(key);
    } else {
      remove(key);
    }
    if (blocks_.size() >= most_blocks) return false;
    if (owner) block.owner = add_to_site(block, *owner);
    blocks_.emplace(key, block);
    known_keys_.add(key);
    return true;
  }

  site* add_to_site(const live_block& block, const block_owner& owner) {
    if (owner.is_in_backward) last_backward_ = backward_through_[owner.forward] = owner.at;
    const std::uint64_t key =
        mixed(mixed(mixed(owner.instance, block.gpu), static_cast<std::uint64_t>(block.pool)),
              static_cast<std::uint64_t>(owner.stack) << 32U | static_cast<std::uint64_t>(owner.library));
    if (sites_.size() >= most_sites && sites_.count(key) == 0) return nullptr;
    site& own =
        sites_.try_emplace(key, site{{}, block.gpu, owner.is_recomputed, 0, block.gpu->peaks}).first->second;
    own.before_change();
    if (own.now.blocks == 0) {
      own.now = {owner.stack, block.pool, owner.library, 0, 0, owner.at};
      own.highest = 0;
    }
    own.now.bytes += block.bytes;
    ++own.now.blocks;
    // One operator may make several blocks.
    own.now.visits += std::exchange(last_site_, key) != key || own.now.visits == 0 ? 1 : 0;
    own.now.has_graph = own.now.has_graph || owner.has_graph;
    if (own.now.bytes > own.highest) own.now.grew_at = owner.at;
    own.highest = std::max(own.highest, own.now.bytes);
    if (own.is_recomputed)
      block.gpu->most_recomputed = std::max(block.gpu->most_recomputed, block.gpu->recomputed += block.bytes);
    return &own;
  }

  std::optional<live_block> forget(std::uintptr_t key) {
    const auto known = blocks_.find(key);
    if (known == blocks_.end()) return std::nullopt;
    const live_block block = known->second;
    blocks_.erase(known);
    known_keys_.remove(key);
    if (block.owner == nullptr) return block;
    block.owner->before_change();
    block.owner->now.bytes -= block.bytes;
    --block.owner->now.blocks;
    if (block.owner->is_recomputed) block.gpu->recomputed -= block.bytes;
    return block;
  }

  void settle(books& own) {
    const std::uint64_t live = own.live();
    own.least = std::min(own.least, live);
    own.most = std::max(own.most, live);
    if (own.reserved() > own.most_reserved) {
      own.most_reserved = own.reserved();
      for (std::size_t i = 0; i < pool_kinds; ++i) own.pools_at_peak[i].reserved = own.pools[i].reserved;
      own.readings_for_peak = 2;
    }
    // A peak that is a few bytes higher is not worth giving up one whose owners are known.
    constexpr std::uint64_t notable = 1 << 20;
    const bool is_notable = live >= own.noticed_peak + notable;
    if (live <= own.peak || (!is_notable && !budget_.is_looking_closely())) return;
    own.peak = live;
    ++own.peaks;
    own.peak_at = clock_();
    if (!own.began) own.began = own.peak_at;
    for (std::size_t i = 0; i < pool_kinds; ++i) own.pools_at_peak[i].live = own.pools[i].live;
    if (!is_notable) return;
    own.noticed_peak = live;
    own.readings_for_peak = 2;
    budget_.look_closely();
  }

  void drop_empty_sites() {
    for (auto each = sites_.begin(); each != sites_.end();)
      each =
          each->second.now.blocks + each->second.at_peak().blocks == 0 ? sites_.erase(each) : std::next(each);
  }

  /// The smallest sites are left out of a long list, and so count as unattributed.
  [[nodiscard]] memory_census census_of(const books& own, bool is_of_peak) const {
    constexpr std::size_t most_listed = 4000;
    memory_census census;
    census.last_backward = last_backward_;
    for (std::size_t i = 0; i < pool_kinds; ++i) {
      const memory_pool& pool = is_of_peak ? own.pools_at_peak[i] : own.pools[i];
      const std::uint64_t reserved = std::max(pool.reserved, pool.live.value_or(0));
      if (reserved > 0 || own.pools[i].limit > 0)
        census.pools.push_back({static_cast<pool_kind>(i), pool.live, reserved, own.pools[i].limit});
    }
    for (const auto& entry : sites_) {
      const memory_site& each = is_of_peak ? entry.second.at_peak() : entry.second.now;
      if (entry.second.gpu != &own || each.blocks == 0) continue;
      const auto backward = backward_through_.find(each.stack);
      census.sites.emplace_back(each).backward_at =
          backward != backward_through_.end() ? backward->second : nanoseconds(0);
    }
    stdx::stable_sort(census.sites, [](const memory_site& a, const memory_site& b) {
      return a.bytes != b.bytes ? a.bytes > b.bytes : a.since < b.since;
    });
    census.sites.resize(std::min(census.sites.size(), most_listed));
    return census;
  }

  /// The card may have been read a moment later, so this process's part is brought to the census's instant.
  static void add_card(const card_memory& card, std::optional<std::uint64_t> outside, memory_census& census) {
    std::uint64_t reserved = 0;
    for (const memory_pool& each : census.pools) reserved += each.reserved;
    census.held = outside ? reserved + *outside : 0;
    census.used = card.own && outside ? excess(card.used, *card.own) + census.held : card.used;
    for (const listed_process& each : card.others) census.others.push_back({each.name, each.bytes});
  }

  /// That of the GPU of PyTorch's latest change.
  std::atomic<tensor_tally*> open_tally_{nullptr};
  owner_budget& budget_;
  std::function<nanoseconds()> clock_;
  std::map<std::uint32_t, books> gpus_;
  std::unordered_map<std::uintptr_t, live_block> blocks_;
  /// Most of the blocks that PyTorch frees have no entry.
  key_filter known_keys_;
  std::unordered_map<std::uint64_t, site> sites_;
  std::uint64_t last_site_ = 0;
  nanoseconds last_backward_{0};
  std::unordered_map<stack_id, nanoseconds> backward_through_;
};

GPUGUARD_DETAIL_END_INTERNAL
