#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/cluster/rank_rules.hpp>
#include <gpuguard/detail/sorting.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// All ranks' findings as one report, with those that are equal but for their GPU and evidence in one group.
class report_merger {
 public:
  explicit report_merger(const std::vector<std::string>& messages) {
    for (const std::string& message : messages) {
      accounts_.push_back(read_account(message));
      hosts_.push_back(accounts_.back().own.host);
    }
  }

  [[nodiscard]] report merge() {
    for (std::size_t rank = 0; rank < accounts_.size(); ++rank) {
      for (const finding& each : accounts_[rank].own.findings) add(static_cast<int>(rank), each);
    }
    // Of equally bad findings a screen shows the first few, so those that most ranks have come first.
    sort_stably(groups_, [](const group& a, const group& b) {
      const auto weight = [](const group& each) {
        return each.first->status < status::pass ? each.ranks.size() : 0;
      };
      return weight(a) > weight(b);
    });
    report merged;
    merged.job = {static_cast<int>(hosts_.size()),
                  static_cast<int>(std::set<std::string>(hosts_.begin(), hosts_.end()).size())};
    for (const group& each : groups_) merged.findings.push_back(describe(each));
    for (finding& each : rank_comparison(accounts_, hosts_).findings())
      merged.findings.push_back(std::move(each));
    sort_worst_first(merged.findings);
    merged.gpus = gpus_to_blame();
    return merged;
  }

 private:
  struct group {
    /// As the lowest rank has it.
    const finding* first = nullptr;
    /// Null if it is not about a GPU.
    const reported_gpu* gpu = nullptr;
    std::vector<int> ranks;
    bool on_one_gpu = true;
  };

  void add(int rank, const finding& each) {
    const std::vector<reported_gpu>& gpus = accounts_[static_cast<std::size_t>(rank)].own.gpus;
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

  std::vector<rank_account> accounts_;
  std::vector<std::string> hosts_;
  std::map<std::string, std::size_t> places_;
  std::vector<group> groups_;
};

GPUGUARD_DETAIL_END_INTERNAL
