// Exchanging messages between ranks.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/cluster.hpp>

#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/check_table.hpp>

// What ranks send each other: a row of fields, each written as its length, a colon and its bytes.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void put_field(std::string& message, std::string_view text) { message += cat(text.size(), ":", text); }

template <class... Fields>
std::string fields(const Fields&... values) {
  std::string message;
  (put_field(message, cat(values)), ...);
  return message;
}

/// Once a field cannot be read, it and all later ones come back empty.
class field_reader {
 public:
  explicit field_reader(std::string_view message) : rest_(message) {}

  std::string_view text() {
    const std::size_t colon = rest_.find(':');
    const auto size = parse_integer<std::size_t>(rest_.substr(0, colon));
    if (colon == std::string_view::npos || !size || *size >= rest_.size() - colon) give_up();
    if (broken_) return {};
    const std::string_view field = rest_.substr(colon + 1, *size);
    rest_.remove_prefix(colon + 1 + *size);
    return field;
  }

  std::int64_t number(std::int64_t most = INT64_MAX) {
    const std::int64_t value = parse_integer<std::int64_t>(text()).value_or(-1);
    if (value < 0 || value > most) give_up();
    return broken_ ? 0 : value;
  }

  void expect(std::string_view wanted) {
    if (text() != wanted) give_up();
  }

  [[nodiscard]] bool has_more() const { return !rest_.empty(); }
  [[nodiscard]] bool broken() const { return broken_; }

 private:
  void give_up() {
    broken_ = true;
    rest_ = {};
  }

  std::string_view rest_;
  bool broken_ = false;
};

/// Every rank holds every rank's message, padded to the longest, so a large job's must be short.
inline std::size_t longest_message(const communicator& job) {
  constexpr std::size_t kib = 1024;
  return std::clamp(128 * kib * kib / static_cast<std::size_t>(job.size()), 8 * kib, 1024 * kib);
}

/// Each rank's number. No rank returns before all have called.
inline std::vector<std::uint64_t> exchange_number(const communicator& job, std::uint64_t mine) {
  std::vector<std::uint64_t> all(static_cast<std::size_t>(job.size()));
  job.gather()(&mine, all.data(), sizeof mine);
  return all;
}

/// Each rank's message, which is at most `longest_message`.
inline std::vector<std::string> exchange(const communicator& job, std::string mine, call_site where) {
  const std::vector<std::uint64_t> sizes = exchange_number(job, mine.size());
  const std::uint64_t longest = *std::max_element(sizes.begin(), sizes.end());
  if (longest > longest_message(job) || sizes[static_cast<std::size_t>(job.rank())] != mine.size()) {
    throw_or_exit(error("the all-gather function did not return each rank's bytes in the order of rank",
                        error_source::usage),
                  where);
  }
  mine.resize(longest);
  std::string all(longest * sizes.size(), '\0');
  job.gather()(mine.data(), all.data(), longest);
  std::vector<std::string> messages;
  messages.reserve(sizes.size());
  for (const std::uint64_t size : sizes) messages.push_back(all.substr(messages.size() * longest, size));
  return messages;
}

/// What one rank tells the others of its preflight.
struct rank_report {
  /// Its host, its GPUs and its findings, with its own switches applied.
  report own;
  /// Empty where not known.
  std::string driver;
  std::string cudnn;
  std::string gpu_model;
  /// It is set if the rank works on one GPU.
  std::string gpu_uuid;
  /// What its switches make of a warning about the ranks as a whole. Rank 0's counts, so that all reach one
  /// verdict.
  status difference = status::warn;
  std::string nccl = {};
};

inline constexpr std::string_view rank_report_heading = "gpuguard preflight 2";

/// Findings come worst first, so what does not fit in `most_bytes` is what matters least.
inline std::string rank_report_message(const rank_report& sent, std::size_t most_bytes) {
  const auto cut = [](const std::string& text, std::size_t room) {
    return text.size() <= room ? text : text.substr(0, room) + "...";
  };
  constexpr std::size_t name_room = 128;
  constexpr std::size_t text_room = 800;
  const std::size_t gpus = std::min<std::size_t>(sent.own.gpus.size(), 8);
  std::string message = fields(rank_report_heading, cut(sent.own.host, name_room),
                               cut(sent.driver, name_room), sent.cudnn, cut(sent.gpu_model, name_room),
                               sent.gpu_uuid, sent.nccl, static_cast<int>(sent.difference), gpus);
  for (std::size_t i = 0; i < gpus; ++i)
    message += fields(cut(sent.own.gpus[i].name, name_room), sent.own.gpus[i].uuid);
  for (const finding& each : sent.own.findings) {
    std::string entry = fields(cut(each.check, name_room), static_cast<int>(each.status));
    if (each.status < status::pass)
      entry += fields(cut(each.subject, text_room), cut(each.summary, text_room),
                      cut(each.evidence, text_room), cut(each.fix, text_room));
    if (message.size() + entry.size() > most_bytes) break;
    message += entry;
  }
  return message;
}

inline rank_report read_rank_report(std::string_view message) {
  field_reader reader(message);
  const auto read_status = [&reader] {
    return static_cast<status>(reader.number(static_cast<int>(status::skipped)));
  };
  rank_report sent;
  reader.expect(rank_report_heading);
  for (std::string* text :
       {&sent.own.host, &sent.driver, &sent.cudnn, &sent.gpu_model, &sent.gpu_uuid, &sent.nccl})
    *text = reader.text();
  sent.difference = read_status();
  for (std::int64_t gpus = reader.number(); gpus > 0 && !reader.broken(); --gpus) {
    reported_gpu& gpu = sent.own.gpus.emplace_back();
    gpu.name = reader.text();
    gpu.uuid = reader.text();
  }
  while (reader.has_more()) {
    finding& each = sent.own.findings.emplace_back();
    each.check = reader.text();
    each.status = read_status();
    if (each.status >= status::pass) continue;
    for (std::string* text : {&each.subject, &each.summary, &each.evidence, &each.fix}) *text = reader.text();
  }
  if (!reader.broken()) return sent;
  sent = {};
  sent.own.findings.push_back(
      {rank_error_check,
       status::fail,
       {},
       "its report could not be read",
       {},
       "have every rank make the same gpuguard calls in the same order, from the same release"});
  return sent;
}

GPUGUARD_DETAIL_END_INTERNAL
