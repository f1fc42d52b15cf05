#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>

#include "io/recording_reader.hpp"
#include "python/answer.hpp"
#include "python/c_interface.hpp"
#include "report/page.hpp"

using python::answer;
using python::json;

struct gpuguard_recording {
  std::optional<gpuguard::recorder> recorder;
  std::vector<gpuguard::recording> ranks{gpuguard::recording()};
};

gpuguard_recording* gpuguard_new_recording() { return std::make_unique<gpuguard_recording>().release(); }

void gpuguard_delete_recording(gpuguard_recording* own) {
  const std::unique_ptr<gpuguard_recording> ending(own);
}

char* gpuguard_start_recording(gpuguard_recording* own) {
  return answer([own] {
    own->recorder.emplace();
    return json::object();
  });
}

char* gpuguard_stop_recording(gpuguard_recording* own) {
  return answer([own] {
    if (own->recorder) own->ranks.front() = own->recorder->stop();
    own->recorder.reset();
    return json{{"problem", own->ranks.front().problem}};
  });
}

char* gpuguard_load_recording(gpuguard_recording* own, const char* const* paths) {
  return answer([&] {
    std::vector<std::string> names;
    for (; *paths != nullptr; ++paths) names.emplace_back(*paths);
    own->ranks = io::load_ranks(names);
    return json::object();
  });
}

char* gpuguard_save_recording(const gpuguard_recording* own, const char* path) {
  return answer([&] {
    gpuguard::save_recording(own->ranks.front(), path);
    return json::object();
  });
}

char* gpuguard_explain(const gpuguard_recording* own) {
  return answer([own] { return python::in_both_forms(gpuguard::explain(own->ranks)); });
}

char* gpuguard_page(const gpuguard_recording* own) {
  return answer([own] {
    return json{{"html", to_html(reporting::analyse(own->ranks, gpuguard::explain(own->ranks)))}};
  });
}

char* gpuguard_assert_efficient(const gpuguard_recording* own, const char* allowed) {
  return answer([&] {
    gpuguard::assert_efficient(gpuguard::explain(own->ranks),
                               json::parse(allowed).get<std::vector<std::string>>());
    return json::object();
  });
}
