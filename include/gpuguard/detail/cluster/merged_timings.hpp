// Merging the ranks' timings.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/cluster.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/cluster/messages.hpp>
#include <gpuguard/detail/timing/report_format.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr std::string_view timings_heading = "gpuguard timings 1";

inline std::string timings_message(const timing_report& report, const std::string& host,
                                   std::size_t most_bytes) {
  const bool throttled =
      stdx::any_of(report.throttling, [](const throttled_time& gpu) { return gpu.throttled.count() > 0; });
  constexpr std::size_t heading_room = 512;
  std::string scopes;
  bool whole = true;
  for_each_scope(report, [&](const scope_timing& scope, const auto& ancestors) {
    const scope_timing::duration time = scope.mean ? scope.mean : scope.first;
    // An unmeasured scope is sent too, as a parent for those inside it.
    const std::string entry = fields(ancestors.size(), scope.name, static_cast<int>(scope.kind), time ? 1 : 0,
                                     std::max<std::int64_t>(time ? time->count() : 0, 0));
    whole = whole && heading_room + scopes.size() + entry.size() <= most_bytes;
    if (whole) scopes += entry;
  });
  return fields(timings_heading, host, throttled ? 1 : 0, whole ? 1 : 0) + scopes;
}

class timings_merger {
 public:
  [[nodiscard]] rank_timings merge(const std::vector<std::string>& messages) {
    for (const std::string& message : messages) add_rank(message);
    std::vector<std::string> path;
    list_children(nodes_.front(), path);
    return std::move(result_);
  }

 private:
  struct sample {
    std::chrono::nanoseconds time;
    int rank;
  };
  struct node {
    std::string name;
    timer_kind kind = timer_kind::async;
    std::vector<sample> samples = {};
    std::vector<std::size_t> children = {};
  };
  struct sender {
    std::string host;
    bool throttled;
  };

  void add_rank(std::string_view message) {
    const int rank = result_.ranks++;
    field_reader reader(message);
    reader.expect(timings_heading);
    senders_.push_back({std::string(reader.text()), reader.number() != 0});
    const bool whole = reader.number() != 0;
    std::vector<std::size_t> open{0};
    while (reader.has_more()) {
      open.resize(static_cast<std::size_t>(reader.number(static_cast<std::int64_t>(open.size()) - 1)) + 1);
      const std::string_view name = reader.text();
      const auto kind = static_cast<timer_kind>(reader.number(static_cast<int>(timer_kind::host)));
      const bool measured = reader.number() != 0;
      const std::chrono::nanoseconds time(reader.number());
      if (reader.broken()) break;
      open.push_back(child_of(open.back(), name, kind));
      if (measured) add_sample(nodes_[open.back()].samples, {time, rank});
    }
    if (!whole || reader.broken()) ++result_.incomplete_ranks;
  }

  std::size_t child_of(std::size_t parent, std::string_view name, timer_kind kind) {
    const auto [place, is_new] =
        places_.try_emplace(cat(parent, " ", static_cast<int>(kind), name), nodes_.size());
    if (is_new) {
      nodes_[parent].children.push_back(place->second);
      nodes_.push_back({std::string(name), kind});
    }
    return place->second;
  }

  static void add_sample(std::vector<sample>& samples, const sample& next) {
    if (samples.empty() || samples.back().rank != next.rank) return samples.push_back(next);
    samples.back().time = std::max(samples.back().time, next.time);
  }

  void list_children(const node& parent, std::vector<std::string>& path) {
    for (const std::size_t index : parent.children) {
      node& child = nodes_[index];
      path.push_back(child.name);
      if (!child.samples.empty()) result_.scopes.push_back(summarise(child, path));
      list_children(child, path);
      path.pop_back();
    }
  }

  [[nodiscard]] scope_across_ranks summarise(node& scope, const std::vector<std::string>& path) const {
    std::vector<sample>& samples = scope.samples;
    stdx::stable_sort(samples, [](const sample& a, const sample& b) {
      return a.time != b.time ? a.time < b.time : a.rank > b.rank;
    });
    const sample& slowest = samples.back();
    const sender& from = senders_[static_cast<std::size_t>(slowest.rank)];
    // The lower of two middles, so that one of two ranks can stand out.
    const std::chrono::nanoseconds median = samples[(samples.size() - 1) / 2].time;
    const bool straggles = slowest.time - median >
                           std::max<std::chrono::nanoseconds>(median / 10, std::chrono::microseconds(20));
    return {path,
            scope.kind,
            static_cast<int>(samples.size()),
            samples.front().time,
            median,
            slowest.time,
            slowest.rank,
            from.host,
            straggles,
            from.throttled};
  }

  rank_timings result_;
  std::vector<sender> senders_;
  std::vector<node> nodes_{1};
  std::map<std::string, std::size_t> places_;
};

GPUGUARD_DETAIL_END_INTERNAL
