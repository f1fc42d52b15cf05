#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/cluster/rank_account.hpp>
#include <gpuguard/detail/cluster/rank_names.hpp>
#include <gpuguard/detail/sorting.hpp>

// What only shows when ranks are compared.

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The ranks that have each value, the largest group first. Ranks where it is not known are left out.
inline std::vector<std::vector<int>> ranks_by(const std::vector<rank_account>& all,
                                              std::string rank_account::*value) {
  std::map<std::string, std::size_t> places;
  std::vector<std::vector<int>> groups;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if ((all[rank].*value).empty()) continue;
    const auto [place, is_new] = places.try_emplace(std::string(all[rank].*value), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(static_cast<int>(rank));
  }
  sort_stably(groups, [](const auto& a, const auto& b) { return a.size() > b.size(); });
  return groups;
}

class rank_comparison {
 public:
  rank_comparison(const std::vector<rank_account>& all, const std::vector<std::string>& hosts)
      : all_(all), hosts_(hosts) {}

  [[nodiscard]] std::vector<finding> findings() {
    const status level = all_.front().difference;
    if (level == status::skipped) return {turned_off(ranks_check)};
    compare(&rank_account::driver, "driver",
            "install one driver on all hosts, or leave the odd ones out of the job");
    compare(&rank_account::cudnn, "cuDNN",
            "give all ranks one container image or environment: results and speed differ between releases");
    compare(&rank_account::nccl, "NCCL",
            "give all ranks one container image or environment: releases of NCCL do not work together");
    compare(&rank_account::gpu_model, "GPU model",
            "ask the scheduler for one model: every step waits for the slowest");
    find_sharing();
    for (finding& each : findings_) {
      if (level == status::fail) make_strict(each);
    }
    if (findings_.empty())
      findings_.push_back({ranks_check, status::pass, {}, "no rank is known to differ or to share its GPU"});
    return std::move(findings_);
  }

 private:
  using groups = std::vector<std::vector<int>>;

  /// The finding is about the ranks outside the largest group.
  void compare(std::string rank_account::*value, const char* what, const char* fix) {
    const groups alike = ranks_by(all_, value);
    if (alike.size() > 1) add(alike, 1, value, cat("the ranks differ in ", what), fix);
  }

  void find_sharing() {
    groups sharing = ranks_by(all_, &rank_account::gpu_uuid);
    while (!sharing.empty() && sharing.back().size() == 1) sharing.pop_back();
    if (sharing.empty()) return;
    add(sharing, 0, &rank_account::gpu_uuid, "several ranks use one GPU",
        "call cudaSetDevice with the rank's place on its host before the check; if they share on purpose, "
        "set GPUGUARD_SKIP=ranks");
  }

  void add(const groups& all_groups, std::size_t first_at_fault, std::string rank_account::*value,
           std::string summary, const char* fix) {
    constexpr std::size_t most_listed = 3;
    finding result{ranks_check, status::warn, {}, std::move(summary), {}, fix};
    for (std::size_t i = 0; i < all_groups.size(); ++i) {
      const std::vector<int>& group = all_groups[i];
      if (i >= first_at_fault) {
        for (const int rank : group) result.ranks.push_back(rank);
      }
      if (i < most_listed)
        append_item(
            result.evidence,
            cat(all_[static_cast<std::size_t>(group.front())].*value, ": ", ranks_text(group, hosts_)), "; ");
    }
    if (all_groups.size() > most_listed)
      result.evidence += cat("; and ", all_groups.size() - most_listed, " more");
    sort_stably(result.ranks, std::less<>());
    result.subject = ranks_text(result.ranks, hosts_);
    findings_.push_back(std::move(result));
  }

  const std::vector<rank_account>& all_;
  const std::vector<std::string>& hosts_;
  std::vector<finding> findings_;
};

GPUGUARD_DETAIL_END_INTERNAL
