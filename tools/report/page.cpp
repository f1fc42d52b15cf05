// The page is a template, and JSON that its script draws. The script sets users' text only as text.

#include "report/page.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/explanation_format.hpp>

#include "page_sources.hpp"
#include "report/comparison_formats.hpp"
#include "report/step_timeline.hpp"

namespace reporting {
namespace {

using namespace gpuguard::detail;
using nlohmann::json;

std::string brief(const std::string& text, std::size_t longest = 200) {
  return printable(shortened(text, longest));
}

/// Without a `<`, nothing in it can end the script that holds it.
std::string embedded(const json& data) {
  return replace_all(data.dump(-1, ' ', false, json::error_handler_t::replace), "<", "\\u003c");
}

/// The first `most` of `items`, each as `describe` has it.
template <class Items, class Describe>
json first_of(const Items& items, std::size_t most, Describe describe) {
  json list = json::array();
  for (std::size_t i = 0; i < std::min(most, items.size()); ++i) list.push_back(describe(items[i]));
  return list;
}

json finding_data(const gpuguard::finding& each) {
  constexpr std::size_t longest = 1000;
  json data;
  visit_keys(each, [&data](const char* key, const std::string& text) {
    // Only the fix is all gpuguard's own text, and it must stay whole.
    data[key] = key == std::string_view("fix") ? text : brief(text, longest);
  });
  return data;
}

json step_finding_data(const gpuguard::step_finding& each) {
  json data = finding_data(each);
  if (!contains(each.evidence, each.place)) data["at"] = brief(each.place, 400);
  if (each.status == gpuguard::status::pass) data["label"] = "note";
  return data;
}

json line_data(const gpuguard::line_total& each) {
  return {{"gpu", each.gpu_time.count()},
          {"backward", each.backward_time.count()},
          {"idle", each.idle.count()},
          {"name", brief(line_and_library_text(each), 400)},
          {"text", brief(each.text)}};
}

json total_data(const gpuguard::named_total& each) {
  return {
      {"gpu", each.gpu_time.count()}, {"backward", each.backward_time.count()}, {"name", brief(each.name)}};
}

json operator_data(const gpuguard::named_total& each) {
  return {{"gpu", each.gpu_time.count()},
          {"rate", rate_of(each)},
          {"share", each.share_of_peak ? percent_text(*each.share_of_peak) : ""},
          {"name", brief(operator_text(each))}};
}

json flame_data(const flame& each) {
  return {each.depth, each.gpu_time.count(), each.idle.count(), brief(each.name, 100), each.style};
}

json timeline_data(const analysed_run& analysed) {
  const std::size_t place = typical_step(analysed);
  constexpr std::size_t most_name_bytes = 200'000;
  std::size_t name_bytes = 0;
  json names = json::array({"(one of too many names)"});
  std::map<std::string, std::size_t> places;
  const auto place_of_name = [&](const std::string& name) {
    const auto [known, is_new] = places.try_emplace(name, 0);
    if (is_new) name_bytes += embedded(printable(name)).size();
    if (is_new && name_bytes <= most_name_bytes) {
      known->second = names.size();
      names.push_back(printable(name));
    }
    return known->second;
  };
  json lanes = json::array();
  for (const timeline_lane& lane : lanes_of(analysed, analysed.steps[place])) {
    json bars = json::array();
    for (const timeline_bar& bar : lane.bars)
      bars.push_back(
          {bar.time.start.count(), bar.time.length().count(), place_of_name(bar.name), bar.style, bar.count});
    lanes.push_back({{"label", lane.label}, {"bars", bars}});
  }
  return {{"step", place},
          {"length", analysed.steps[place].length().count()},
          {"names", names},
          {"lanes", lanes}};
}

/// Where there are too many, each stands for the longest of its neighbours.
json step_lengths(const std::vector<gpuguard::time_span>& steps) {
  constexpr std::size_t most = 1000;
  std::vector<nanoseconds::rep> lengths(std::min(most, steps.size()));
  for (std::size_t i = 0; i < steps.size(); ++i) {
    nanoseconds::rep& longest = lengths[i * lengths.size() / steps.size()];
    longest = std::max(longest, steps[i].length().count());
  }
  return lengths;
}

json rank_data(const gpuguard::explanation& one) {
  std::string warnings;
  for (const gpuguard::step_finding& each : one.findings) {
    if (each.status < gpuguard::status::pass) append_item(warnings, each.check);
  }
  return {{"place", brief(place_of(one), 100)},
          {"step", one.gpu ? json(one.step.count()) : json()},
          {"idle", one.gpu ? json(one.budget.idle.count()) : json()},
          {"warnings", warnings}};
}

/// Null if the recording has none.
json memory_data(const analysed_run& analysed) {
  const gpuguard::memory_use& use = analysed.why.memory;
  if (!use.peak_bytes) return {};
  const auto& gpus = analysed.run.memory.gpus;
  const auto own = std::find_if(gpus.begin(), gpus.end(), [&](const gpuguard::gpu_memory& each) {
    return analysed.why.gpu ? each.gpu == static_cast<std::uint64_t>(*analysed.why.gpu)
                            : each.failure.has_value();
  });
  json samples = json::array();
  if (own != gpus.end()) {
    samples = first_of(own->samples, 1000, [](const gpuguard::memory_sample& each) {
      return json{each.start.count(), each.end.count(), each.least, each.most,
                  std::max({each.held, each.reserved, each.most})};
    });
  }
  json kinds = json::array();
  visit_memory_kinds(use, [&kinds](std::string_view kind, std::uint64_t bytes) {
    kinds.push_back({kind, bytes});
  });
  const auto holder = [](const gpuguard::memory_holder& each) {
    return json{each.bytes, each.blocks, each.kind, brief(each.name, 400)};
  };
  return {{"text", memory_text(use)},
          {"ceiling", use.limit_bytes.value_or(use.capacity_bytes.value_or(0))},
          {"samples", samples},
          {"kinds", kinds},
          {"holders", first_of(use.holders, 20, holder)}};
}

json account_data(const gpuguard::recorded_run& run) {
  if (run.wall.count() == 0) return nullptr;
  json activities = json::array();
  for (const activity_names& each : run_activities) {
    if (const nanoseconds time = time_in(run, each.activity); time.count() > 0)
      activities.push_back({each.text, time.count(), wall_time_text(time)});
  }
  // Within the steps the host mostly waits for the GPU, so its lines there say little.
  std::vector<gpuguard::run_part> lines = run.parts;
  stdx::erase_if(lines, [](const gpuguard::run_part& each) {
    return each.activity == gpuguard::run_activity::steps || each.place.empty();
  });
  const auto line = [&run](const gpuguard::run_part& each) {
    return json{wall_time_text(each.time), percent_text(share_of(each.time, run.wall)),
                names_of(each.activity).text, brief(each.place)};
  };
  return {{"text", cat("It ", run_text(run), ".")},
          {"wall", run.wall.count()},
          {"activities", activities},
          {"lines", first_of(lines, 10, line)}};
}

json run_data(const analysed_run& analysed) {
  const gpuguard::explanation& why = analysed.why;
  const double steps = std::max(static_cast<double>(why.steps), 1.0);
  json data{{"place", brief(place_of(why))},
            {"findings", first_of(why.findings, why.findings.size(), step_finding_data)},
            {"isClean", is_clean(why)},
            {"doubts", doubts_of(why)},
            {"outlook", outlook_text(why)},
            {"memory", memory_data(analysed)},
            {"account", account_data(why.run)},
            {"others", first_of(why.others, 128, rank_data)},
            {"otherCount", why.others.size()}};
  if (!why.gpu) return data;
  const auto kernel = [steps](const gpuguard::kernel_total& each) {
    return json{{"name", brief(plain_kernel_name(each.name))},
                {"calls", static_cast<double>(each.calls) / steps},
                {"time", static_cast<double>(each.time.count()) / steps}};
  };
  const auto scope = [](const gpuguard::scope_total& each) {
    return json{{"name", brief(each.name, 100)},
                {"depth", each.depth},
                {"calls", each.calls},
                {"kernels", each.kernel_time.count()},
                {"idle", share_of(each.idle, each.idle + each.gpu_time)}};
  };
  json phases = json::array();
  visit_phase_totals(why.phases, [&](const char* name, nanoseconds time) {
    if (has_phases(why)) phases.push_back({name, time.count()});
  });
  const gpuguard::step_budget& budget = why.budget;
  data.update(
      {{"steps", why.steps},
       {"step", why.step.count()},
       {"kind", steps_text(why)},
       {"phases", phases},
       {"lines", first_of(why.lines, 16, line_data)},
       {"modules", first_of(why.modules, 20, total_data)},
       {"operators", first_of(why.operators, 15, operator_data)},
       {"work", kinds_text(why)},
       {"use", utilisation_text(why)},
       {"flames", first_of(analysed.flames, analysed.flames.size(), flame_data)},
       {"budget",
        {budget.compute.count(), budget.communication.count(), budget.copy.count(), budget.idle.count()}},
       {"lengths", step_lengths(analysed.steps)},
       {"timeline", timeline_data(analysed)},
       {"kernels", first_of(why.kernels, 15, kernel)},
       {"scopes", first_of(why.scopes, 40, scope)},
       {"notes", first_of(split(footnotes(why), "\n"), 20,
                          [](const std::string& note) { return brief(note, 500); })}});
  return data;
}

/// `text` is for viewers that run no script, as some CI servers' do.
std::string page_of(const json& data, const std::string& text) {
  constexpr std::size_t longest_text = 20'000;
  const std::string escaped =
      replace_all(replace_all(shortened(text, longest_text), "&", "&amp;"), "<", "&lt;");
  return cat("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n", page_mark, R"(
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>gpuguard</title>
<style>
)",
             page_css, "</style>\n<noscript><pre>", escaped, "</pre></noscript>\n<main></main>\n",
             R"(<script type="application/json" id="data">)", embedded(data), "</script>\n<script>\n",
             page_script, "</script>\n</html>\n");
}

}  // namespace

std::string to_html(const analysed_run& analysed) {
  return page_of({{"run", run_data(analysed)}}, gpuguard::to_text(analysed.why));
}

std::string to_html(const comparison& result) {
  const auto change = [](const moved_time& each) {
    return json{{"subject", brief(plain_kernel_name(each.subject))},
                {"before", each.before.count()},
                {"after", each.after.count()}};
  };
  const auto difference = [](const host_difference& each) {
    return json{each.what, brief(each.before), brief(each.after)};
  };
  return page_of(
      {{"verdict", finding_data(result.verdict)},
       {"changes",
        first_of(result.changes, std::min<std::size_t>(15, result.notable(result.changes)), change)},
       {"lines", first_of(result.lines, std::min<std::size_t>(15, result.notable(result.lines)), change)},
       {"differences", first_of(result.differences, result.differences.size(), difference)},
       {"notCompared", result.not_compared},
       {"memory", first_of(memory_changes(result), 20,
                           [](const moved_memory& each) {
                             return json{each.before, each.after, each.what};
                           })},
       {"before", run_data(result.before)},
       {"after", run_data(result.after)}},
      to_text(result));
}

}  // namespace reporting
