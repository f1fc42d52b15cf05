// An explanation as text and as JSON.

#pragma once

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/checks/report_format.hpp>
#include <gpuguard/detail/explain/losses.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string place_of(const explanation& why) {
  std::string place = why.rank ? cat("rank ", *why.rank) : "";
  if (why.gpu)
    append_item(place, cat("GPU ", *why.gpu, why.gpu_name.empty() ? "" : cat(" (", why.gpu_name, ")")));
  if (!why.host.empty()) place += cat(place.empty() ? "" : " ", "on ", why.host);
  return printable(place);
}

inline std::string budget_text(const explanation& why) {
  const step_budget& budget = why.budget;
  const auto part = [&budget](nanoseconds time) {
    return time.count() == 0
               ? "0"
               : cat(duration_text(time), " (", percent_text(share_of(time, budget.total())), ")");
  };
  std::string text = why.steps == 0 ? "span " + duration_text(why.step)
                                    : cat("step ", duration_text(why.step), " (median of ", why.steps);
  // The parts add up to the mean.
  if (std::abs(share_of(budget.total(), why.step) - 1) > 0.05)
    text += ", mean " + duration_text(budget.total());
  return cat(text, why.steps == 0 ? "" : ")", ": compute ", part(budget.compute), ", communication ",
             part(budget.communication), ", copies ", part(budget.copy), ", GPU idle ", part(budget.idle),
             "\n");
}

/// The preflight's switches, which a failure's text offers, do not apply here.
inline std::string text_without_override(finding shown, const text_style& style) {
  const std::string label = status_label(shown.status, style.colour);
  shown.status = std::max(shown.status, status::warn);
  return label + finding_text(shown, {false, style.verbose}).substr(status_label(shown.status, false).size());
}

inline std::string step_findings_text(const explanation& why, const text_style& style) {
  std::string text;
  for (const step_finding& each : why.findings)
    text += text_without_override(static_cast<const finding&>(each), style);
  if (why.gpu && why.steps == 0)
    return cat(status_label(status::unknown, style.colour),
               "no steps were found, so only some causes were judged\n", text);
  const bool is_clean = std::all_of(why.findings.begin(), why.findings.end(),
                                    [](const step_finding& each) { return each.status == status::pass; });
  return is_clean ? cat(status_label(status::pass, style.colour),
                        "no known cause costs a tenth of the step\n", text)
                  : text;
}

inline std::string kernels_table(const explanation& why, std::size_t most) {
  if (why.kernels.empty()) return "";
  const auto steps = static_cast<nanoseconds::rep>(std::max<std::uint64_t>(why.steps, 1));
  std::vector<table_row> rows{{"a step", "calls", "kernel"}};
  for (std::size_t i = 0; i < std::min(most, why.kernels.size()); ++i) {
    const kernel_total& each = why.kernels[i];
    rows.push_back(
        {duration_text(each.time / steps),
         scaled_text(static_cast<double>(each.calls) / static_cast<double>(steps), 1000, {"", "k", "M"}),
         printable(short_kernel_name(each.name))});
  }
  return "\n" + aligned(rows, 0);
}

inline std::string scopes_table(const explanation& why, bool verbose) {
  constexpr std::size_t most_rows = 12;
  const int levels = verbose || why.scopes.size() <= most_rows ? 64 : 2;
  std::vector<table_row> rows{{"scope", "calls", "kernels a call", "GPU idle", ""}};
  for (const scope_total& each : why.scopes) {
    if (each.depth >= levels || (rows.size() > most_rows && !verbose)) continue;
    rows.push_back({std::string(2 * static_cast<std::size_t>(std::max(each.depth, 0)), ' ') +
                        printable(shortened(each.name, 60)),
                    cat(each.calls),
                    duration_text(each.kernel_time /
                                  static_cast<nanoseconds::rep>(std::max<std::uint64_t>(each.calls, 1))),
                    percent_text(share_of(each.idle, each.idle + each.gpu_time)), ""});
  }
  const std::size_t hidden = why.scopes.size() + 1 - rows.size();
  return why.scopes.empty() ? ""
                            : cat("\n", aligned(rows, 1), hidden > 0 ? cat("and ", hidden, " more\n") : "");
}

inline std::string footnotes(const explanation& why) {
  std::string start_up;
  for (const start_up_cost& cost : why.start_up)
    append_item(start_up, cat(printable(cost.what), " ", duration_text(cost.time)));
  std::string text = start_up.empty() ? "\n" : cat("\nstart-up: ", start_up, "\n");
  text += cat("savings are estimates; recording added about ", duration_text(why.own_cost),
              " a step, and lost ", counted(why.lost_records, "record"), "\n");
  for (const std::string& note : why.notes) text += printable(note) + "\n";
  return why.not_measured.empty() ? text
                                  : cat(text, "not measured: ", printable(join(why.not_measured)), "\n");
}

inline std::string ranks_table(const explanation& why) {
  std::vector<table_row> rows{{"", "step", "compute", "communication", "GPU idle", "warnings"}};
  const auto add = [&rows](const explanation& one) {
    std::string warnings;
    for (const step_finding& each : one.findings) {
      if (each.status < status::pass) append_item(warnings, printable(each.check));
    }
    const auto time = [&one](nanoseconds value) { return one.gpu ? duration_text(value) : "-"; };
    rows.push_back({one.rank ? cat("rank ", *one.rank) : cat("GPU ", one.gpu.value_or(0)), time(one.step),
                    time(one.budget.compute), time(one.budget.communication), time(one.budget.idle),
                    warnings});
  };
  add(why);
  for (const explanation& other : why.others) add(other);
  return "\n" + aligned(rows, 1);
}

inline std::string verdict_text(const explanation& why, const text_style& style) {
  const std::string place = place_of(why);
  return cat(place.empty() ? "" : cat("gpuguard: ", place, "\n"), why.gpu ? budget_text(why) : "",
             step_findings_text(why, style));
}

/// The other ranks are spelt out only where they warn of something that no rank before them has.
inline std::string others_text(const explanation& why, const text_style& style) {
  std::vector<std::string> told;
  const auto has_news = [&told](const explanation& one) {
    const std::size_t before = told.size();
    for (const step_finding& each : one.findings) {
      if (each.status < status::pass && !holds(told, each.check)) told.push_back(each.check);
    }
    return told.size() > before;
  };
  has_news(why);
  std::string text = ranks_table(why);
  for (const explanation& other : why.others) {
    if (has_news(other) || style.verbose) text += "\n" + verdict_text(other, style);
  }
  return text;
}

/// Writes `items` under `key`, each as an object whose members `write` gives.
template <class Items, class Write>
void write_objects(json_writer& json, const char* key, const Items& items, Write write) {
  json.key(key).begin_array();
  for (const auto& item : items) {
    json.begin_object();
    write(item);
    json.end_object();
  }
  json.end_array();
}

inline void write_texts(json_writer& json, const char* key, const std::vector<std::string>& texts) {
  json.key(key).begin_array();
  for (const std::string& text : texts) json.value(text);
  json.end_array();
}

inline void write_explanation(json_writer& json, const explanation& why) {
  const auto time = [&](const char* key, nanoseconds value) {
    json.key(key).value(why.gpu ? std::optional(value.count()) : std::nullopt);
  };
  json.key("ok").value(why.ok());
  json.key("host").value(why.host);
  json.key("rank").value(why.rank);
  json.key("gpu").value(why.gpu);
  json.key("gpu_name").value(why.gpu_name);
  json.key("steps").value(why.steps);
  time("step_ns", why.step);
  json.key("gpu_busy").value(why.gpu ? std::optional(why.gpu_busy()) : std::nullopt);
  json.key("budget").begin_object();
  time("compute_ns", why.budget.compute);
  time("communication_ns", why.budget.communication);
  time("copy_ns", why.budget.copy);
  time("idle_ns", why.budget.idle);
  json.end_object();
  write_objects(json, "findings", why.findings, [&](const step_finding& each) {
    write_keys(json, each);
    time("saving_ns", each.saving);
  });
  write_objects(json, "kernels", why.kernels, [&](const kernel_total& each) {
    json.key("name").value(each.name);
    json.key("calls").value(each.calls);
    time("ns", each.time);
  });
  write_objects(json, "scopes", why.scopes, [&](const scope_total& each) {
    json.key("name").value(each.name);
    json.key("depth").value(each.depth);
    json.key("calls").value(each.calls);
    time("kernel_ns", each.kernel_time);
    time("gpu_ns", each.gpu_time);
    time("idle_ns", each.idle);
  });
  write_objects(json, "start_up", why.start_up, [&](const start_up_cost& each) {
    json.key("what").value(each.what);
    time("ns", each.time);
  });
  time("own_cost_ns", why.own_cost);
  json.key("lost_records").value(why.lost_records);
  write_texts(json, "not_measured", why.not_measured);
  write_texts(json, "notes", why.notes);
  write_objects(json, "others", why.others,
                [&](const explanation& other) { write_explanation(json, other); });
}

GPUGUARD_DETAIL_END_INTERNAL
