#include "report/comparison_formats.hpp"

#include <nlohmann/json.hpp>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/explanation_format.hpp>

namespace reporting {
namespace {

using namespace gpuguard::detail;
using gpuguard::status;

table_row row_of(const std::string& what, nanoseconds before, nanoseconds after) {
  const std::string change = duration_text(std::chrono::abs(after - before));
  return {duration_text(before), duration_text(after),
          after == before ? "" : (after > before ? "+" : "-") + change, what};
}

std::string step_table(const gpuguard::explanation& before, const gpuguard::explanation& after) {
  const std::string steps =
      before.steps == 0 ? "span" : cat("step (medians of ", before.steps, " and ", after.steps, ")");
  return "\n" + aligned({{"before", "after", "change", ""},
                         row_of(steps, before.step, after.step),
                         row_of("compute", before.budget.compute, after.budget.compute),
                         row_of("communication", before.budget.communication, after.budget.communication),
                         row_of("copies", before.budget.copy, after.budget.copy),
                         row_of("GPU idle", before.budget.idle, after.budget.idle)},
                        0);
}

std::string changes_table(const comparison& result, const std::vector<moved_time>& changes,
                          const char* heading, bool verbose) {
  const std::size_t most = verbose ? 40 : std::min<std::size_t>(8, result.notable(changes));
  std::vector<table_row> rows{{"before", "after", "change", heading}};
  for (const moved_time& each : changes) {
    if (rows.size() > most) break;
    rows.push_back(row_of(printable(each.kind == "kernel" ? short_kernel_name(each.subject) : each.subject),
                          each.before, each.after));
  }
  return rows.size() > 1 ? "\n" + aligned(rows, 0) : "";
}

std::string memory_table(const comparison& result) {
  std::vector<table_row> rows{{"before", "after", "change", "GPU memory"}};
  for (const moved_memory& each : memory_changes(result)) {
    const std::string change = each.after > each.before ? "+" + bytes_text(each.after - each.before)
                                                        : "-" + bytes_text(each.before - each.after);
    rows.push_back({bytes_text(each.before), bytes_text(each.after), each.after == each.before ? "" : change,
                    each.what});
  }
  return rows.size() > 1 ? "\n" + aligned(rows, 0) : "";
}

std::string hosts_text(const comparison& result) {
  std::vector<table_row> rows{{"what differs", "before", "after"}};
  for (const host_difference& each : result.differences)
    rows.push_back({each.what, printable(each.before), printable(each.after)});
  std::string text =
      "\n" + (rows.size() > 1 ? aligned(rows, 2) : "no difference between the hosts is known\n");
  if (!result.not_compared.empty()) text += cat("not in both files: ", join(result.not_compared), "\n");
  return text;
}

/// The verdict, and the warnings that only the later run has.
std::string verdicts_text(const comparison& result, const gpuguard::text_style& style) {
  std::string text = text_without_override(result.verdict, {style.colour, true});
  for (const gpuguard::step_finding& each : result.after.why.findings) {
    const gpuguard::step_finding* earlier = result.before.why.find(each.check);
    if (each.status <= status::warn && (earlier == nullptr || earlier->status > status::warn))
      text += step_finding_text(each, style);
  }
  return text;
}

}  // namespace

std::string to_text(const comparison& result, const gpuguard::text_style& style) {
  return cat(
      verdicts_text(result, style), step_table(result.before.why, result.after.why),
      changes_table(result, result.lines, "which lines changed, in GPU time and idle time", style.verbose),
      changes_table(result, result.changes, "what moved, in a mean step", style.verbose),
      memory_table(result), hosts_text(result));
}

std::string to_json(const comparison& result) {
  using json = nlohmann::ordered_json;
  const auto list_of = [](const std::vector<moved_time>& changes) {
    json list = json::array();
    for (const moved_time& each : changes) {
      list.push_back({{"subject", each.subject},
                      {"delta_ns", each.delta().count()},
                      {"kind", each.kind},
                      {"before_ns", each.before.count()},
                      {"after_ns", each.after.count()}});
    }
    return list;
  };
  json differences = json::array();
  for (const host_difference& each : result.differences)
    differences.push_back({{"what", each.what}, {"before", each.before}, {"after", each.after}});
  json memory = json::array();
  for (const moved_memory& each : memory_changes(result))
    memory.push_back({{"what", each.what}, {"before_bytes", each.before}, {"after_bytes", each.after}});
  json finding;
  visit_keys(result.verdict, [&finding](const char* key, const std::string& text) { finding[key] = text; });
  const json whole{{"format", 1},
                   {"ok", result.ok()},
                   {"ratio", result.median.ratio},
                   {"noise", result.median.noise ? json(*result.median.noise) : json()},
                   {"mean_ratio", result.mean.ratio},
                   {"findings", json::array({finding})},
                   {"changes", list_of(result.changes)},
                   {"lines", list_of(result.lines)},
                   {"memory", memory},
                   {"differences", differences},
                   {"not_compared", result.not_compared},
                   {"before", json::parse(gpuguard::to_json(result.before.why))},
                   {"after", json::parse(gpuguard::to_json(result.after.why))}};
  return whole.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

}  // namespace reporting
