#pragma once

#include <cstring>
#include <exception>
#include <nlohmann/json.hpp>

#include <gpuguard/preflight.hpp>

namespace python {

using nlohmann::json;

/// Anything that has a text and a JSON form.
template <class Report>
json in_both_forms(const Report& result) {
  return {{"text", to_text(result)}, {"json", to_json(result)}};
}

/// What `work` returns, or the error that it throws.
template <class Work>
char* answer(Work work) {
  json result;
  try {
    result = work();
  } catch (const gpuguard::preflight_error& failure) {
    result = {{"error", failure.what()}, {"report", in_both_forms(failure.report())}};
  } catch (const std::exception& failure) {
    result = {{"error", failure.what()}};
  }
  return ::strdup(result.dump(-1, ' ', false, json::error_handler_t::replace).c_str());
}

}  // namespace python
