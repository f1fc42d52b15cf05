#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/cluster/message.hpp>
#include <gpuguard/detail/preflight/operator_switches.hpp>
#include <gpuguard/preflight/report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What one rank tells the others of its preflight.
struct rank_account {
  /// Its host, its GPUs and its findings, with its own switches applied.
  report own;
  /// Empty where not known.
  std::string driver;
  std::string cudnn;
  std::string gpu_model;
  /// Of the one GPU that it works on.
  std::string gpu_uuid;
  /// What its switches make of a warning about the ranks as a whole. Rank 0's counts, so that all reach one
  /// verdict.
  status difference = status::warn;
  std::string nccl = {};
};

inline constexpr std::string_view account_heading = "gpuguard preflight 2";

/// Findings come worst first, so what does not fit in `most_bytes` is what matters least.
inline std::string account_message(const rank_account& account, std::size_t most_bytes) {
  const auto cut = [](const std::string& text, std::size_t room) {
    return text.size() <= room ? text : text.substr(0, room) + "...";
  };
  constexpr std::size_t name_room = 128;
  constexpr std::size_t text_room = 800;
  const std::size_t gpus = std::min<std::size_t>(account.own.gpus.size(), 8);
  std::string message =
      fields(account_heading, cut(account.own.host, name_room), cut(account.driver, name_room), account.cudnn,
             cut(account.gpu_model, name_room), account.gpu_uuid, account.nccl,
             static_cast<int>(account.difference), gpus);
  for (std::size_t i = 0; i < gpus; ++i)
    message += fields(cut(account.own.gpus[i].name, name_room), account.own.gpus[i].uuid);
  for (const finding& each : account.own.findings) {
    std::string entry = fields(cut(each.check, name_room), static_cast<int>(each.status));
    if (each.status < status::pass)
      entry += fields(cut(each.subject, text_room), cut(each.summary, text_room),
                      cut(each.evidence, text_room), cut(each.fix, text_room));
    if (message.size() + entry.size() > most_bytes) break;
    message += entry;
  }
  return message;
}

inline rank_account read_account(std::string_view message) {
  field_reader reader(message);
  const auto read_status = [&reader] {
    return static_cast<status>(reader.number(static_cast<int>(status::skipped)));
  };
  rank_account account;
  reader.expect(account_heading);
  for (std::string* text : {&account.own.host, &account.driver, &account.cudnn, &account.gpu_model,
                            &account.gpu_uuid, &account.nccl})
    *text = reader.text();
  account.difference = read_status();
  for (std::int64_t gpus = reader.number(); gpus > 0 && !reader.broken(); --gpus) {
    reported_gpu& gpu = account.own.gpus.emplace_back();
    gpu.name = reader.text();
    gpu.uuid = reader.text();
  }
  while (reader.has_more()) {
    finding& each = account.own.findings.emplace_back();
    each.check = reader.text();
    each.status = read_status();
    if (each.status >= status::pass) continue;
    for (std::string* text : {&each.subject, &each.summary, &each.evidence, &each.fix}) *text = reader.text();
  }
  if (!reader.broken()) return account;
  account = {};
  account.own.findings.push_back(
      {rank_error_check,
       status::fail,
       {},
       "its report could not be read",
       {},
       "have every rank make the same gpuguard calls in the same order, from the same release"});
  return account;
}

GPUGUARD_DETAIL_END_INTERNAL
