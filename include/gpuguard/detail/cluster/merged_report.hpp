// Merging the ranks' findings, and the checks that compare ranks.

#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/cluster/messages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// "rank 3 on node7", or "ranks 0-7, 16 on node1, node3". However many there are, it stays short. `ranks`
/// ascend, and index `hosts`.
inline std::string ranks_text(const std::vector<int>& ranks, const std::vector<std::string>& hosts) {
  constexpr std::size_t most_named = 3;
  std::string numbers;
  std::size_t next = 0;
  for (std::size_t runs = 0; next < ranks.size() && runs < most_named; ++runs) {
    const int first = ranks[next++];
    while (next < ranks.size() && ranks[next] == ranks[next - 1] + 1) ++next;
    append_item(numbers, ranks[next - 1] == first ? cat(first) : cat(first, "-", ranks[next - 1]));
  }
  if (next < ranks.size()) numbers += cat(" and ", ranks.size() - next, " more");

  std::string names;
  std::set<std::string> seen;
  for (const int rank : ranks) {
    const std::string& host = hosts[static_cast<std::size_t>(rank)];
    if (!host.empty() && seen.insert(host).second && seen.size() <= most_named) append_item(names, host);
  }
  if (seen.size() > most_named) names += cat(" and ", seen.size() - most_named, " more");
  return cat(ranks.size() == 1 ? "rank " : "ranks ", numbers, names.empty() ? "" : " on ", names);
}

// What only shows when ranks are compared.

/// The ranks that have each value, the largest group first. Ranks where it is not known are left out.
inline std::vector<std::vector<int>> ranks_by(const std::vector<rank_report>& all,
                                              std::string rank_report::*value) {
  std::map<std::string, std::size_t> places;
  std::vector<std::vector<int>> groups;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if ((all[rank].*value).empty()) continue;
    const auto [place, is_new] = places.try_emplace(std::string(all[rank].*value), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(static_cast<int>(rank));
  }
  stdx::stable_sort(groups, [](const auto& a, const auto& b) { return a.size() > b.size(); });
  return groups;
}

class rank_comparison {
 public:
  rank_comparison(const std::vector<rank_report>& all, const std::vector<std::string>& hosts)
      : all_(all), hosts_(hosts) {}

  [[nodiscard]] std::vector<finding> findings() {
    const status level = all_.front().difference;
    if (level == status::skipped) return {turned_off(ranks_check)};
    compare(&rank_report::driver, "driver",
            "install one driver on all hosts, or leave the odd ones out of the job");
    compare(&rank_report::cudnn, "cuDNN",
            "give all ranks one container image or environment: results and speed differ between releases");
    compare(&rank_report::nccl, "NCCL",
            "give all ranks one container image or environment: releases of NCCL do not work together");
    compare(&rank_report::gpu_model, "GPU model",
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
  void compare(std::string rank_report::*value, const char* what, const char* fix) {
    const groups alike = ranks_by(all_, value);
    if (alike.size() > 1) add(alike, 1, value, cat("the ranks differ in ", what), fix);
  }

  void find_sharing() {
    groups sharing = ranks_by(all_, &rank_report::gpu_uuid);
    while (!sharing.empty() && sharing.back().size() == 1) sharing.pop_back();
    if (sharing.empty()) return;
    add(sharing, 0, &rank_report::gpu_uuid, "several ranks use one GPU",
        "call cudaSetDevice with the rank's place on its host before the check; if they share on purpose, "
        "set GPUGUARD_SKIP=ranks");
  }

  void add(const groups& all_groups, std::size_t first_at_fault, std::string rank_report::*value,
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
    stdx::stable_sort(result.ranks, std::less<>());
    result.subject = ranks_text(result.ranks, hosts_);
    findings_.push_back(std::move(result));
  }

  const std::vector<rank_report>& all_;
  const std::vector<std::string>& hosts_;
  std::vector<finding> findings_;
};

/// All ranks' findings as one report, with those that are equal but for their GPU and evidence in one group.
class report_merger {
 public:
  explicit report_merger(const std::vector<std::string>& messages) {
    for (const std::string& message : messages) {
      reports_.push_back(read_rank_report(message));
      hosts_.push_back(reports_.back().own.host);
    }
  }

  [[nodiscard]] report merge() {
    for (std::size_t rank = 0; rank < reports_.size(); ++rank) {
      for (const finding& each : reports_[rank].own.findings) add(static_cast<int>(rank), each);
    }
    // Of equally bad findings a screen shows the first few, so those that most ranks have come first.
    stdx::stable_sort(groups_, [](const group& a, const group& b) {
      const auto weight = [](const group& each) {
        return each.first->status < status::pass ? each.ranks.size() : 0;
      };
      return weight(a) > weight(b);
    });
    report merged;
    merged.job = {static_cast<int>(hosts_.size()),
                  static_cast<int>(std::set<std::string>(hosts_.begin(), hosts_.end()).size())};
    for (const group& each : groups_) merged.findings.push_back(describe(each));
    for (finding& each : rank_comparison(reports_, hosts_).findings())
      merged.findings.push_back(std::move(each));
    sort_worst_first(merged.findings);
    merged.gpus = gpus_to_blame();
    return merged;
  }

 private:
  struct group {
    /// This is the lowest rank's copy.
    const finding* first = nullptr;
    /// Null if it is not about a GPU.
    const reported_gpu* gpu = nullptr;
    std::vector<int> ranks;
    bool on_one_gpu = true;
  };

  void add(int rank, const finding& each) {
    const std::vector<reported_gpu>& gpus = reports_[static_cast<std::size_t>(rank)].own.gpus;
    const auto named = std::find_if(gpus.begin(), gpus.end(),
                                    [&](const reported_gpu& gpu) { return gpu.name == each.subject; });
    const reported_gpu* gpu = named != gpus.end() ? &*named : nullptr;
    const auto [place, is_new] =
        places_.try_emplace(fields(each.check, static_cast<int>(each.status),
                                   gpu != nullptr ? "" : each.subject, each.summary, each.fix),
                            groups_.size());
    if (is_new) groups_.push_back({&each, gpu, {}});
    group& own = groups_[place->second];
    own.on_one_gpu = is_new;
    if (own.ranks.empty() || own.ranks.back() != rank) own.ranks.push_back(rank);
  }

  [[nodiscard]] finding describe(const group& each) const {
    finding result = *each.first;
    result.ranks = each.ranks;
    result.subject = ranks_text(each.ranks, hosts_);
    if (result.status >= status::pass) {
      result.summary = result.status == status::pass ? "passed" : "skipped";
      return result;
    }
    const std::string& subject = each.first->subject;
    if (!subject.empty() && (each.gpu == nullptr || each.on_one_gpu)) result.subject += ": " + subject;
    if (!each.on_one_gpu) {
      result.evidence =
          cat("first ", ranks_text({each.ranks.front()}, hosts_), each.gpu != nullptr ? ", " + subject : "",
              result.evidence.empty() ? "" : ": ", result.evidence);
    }
    return result;
  }

  /// The UUIDs that an operator needs, for the first few failures.
  [[nodiscard]] std::vector<reported_gpu> gpus_to_blame() const {
    constexpr std::size_t most = 3;
    std::vector<reported_gpu> blamed;
    std::vector<const reported_gpu*> seen;
    for (const group& each : groups_) {
      if (each.first->status != status::fail || each.gpu == nullptr || blamed.size() == most ||
          holds(seen, each.gpu))
        continue;
      seen.push_back(each.gpu);
      blamed.push_back({cat(ranks_text({each.ranks.front()}, hosts_), ": ", each.gpu->name), each.gpu->uuid});
    }
    return blamed;
  }

  std::vector<rank_report> reports_;
  std::vector<std::string> hosts_;
  std::map<std::string, std::size_t> places_;
  std::vector<group> groups_;
};

GPUGUARD_DETAIL_END_INTERNAL
