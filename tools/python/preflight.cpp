#include <cstdlib>
#include <string>

#include <gpuguard/files.hpp>
#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/files/python_packages.hpp>

#include "python/answer.hpp"
#include "python/c_interface.hpp"

namespace {

using python::json;

gpuguard::usage usage_named(const std::string& name) {
  if (name == "required") return gpuguard::usage::required;
  return name == "unused" ? gpuguard::usage::unused : gpuguard::usage::automatic;
}

/// Python has checked the values.
gpuguard::requirements requirements_in(const json& given) {
  gpuguard::requirements needs;
  const auto take = [&given](const char* key, auto& member) { member = given.value(key, member); };
  needs.cudnn = usage_named(given.value("cudnn", ""));
  needs.benchmark_mode = usage_named(given.value("benchmark_mode", ""));
  take("fixed_shapes", needs.fixed_shapes);
  take("allow_jit", needs.allow_jit);
  take("strict", needs.strict);
  take("ignore_modules", needs.ignore_modules);
  take("devices", needs.devices);
  take("all_devices", needs.all_devices);
  take("min_gpus", needs.min_gpus);
  take("min_free_memory_bytes", needs.min_free_memory_bytes);
  take("start_cuda", needs.start_cuda);
  return needs;
}

}  // namespace

void gpuguard_free(char* answer) { std::free(answer); }

const char* gpuguard_version() {
  return GPUGUARD_DETAIL_TEXT(GPUGUARD_VERSION_MAJOR) "." GPUGUARD_DETAIL_TEXT(
      GPUGUARD_VERSION_MINOR) "." GPUGUARD_DETAIL_TEXT(GPUGUARD_VERSION_PATCH);
}

char* gpuguard_run_preflight(const char* needs) {
  return python::answer([needs] {
    const gpuguard::requirements wanted = requirements_in(json::parse(needs));
    // The headers that built the wheel say nothing of the program. Its libraries are judged one by one.
    constexpr int oldest_cuda = 12000;
    gpuguard::snapshot host =
        gpuguard::take_snapshot(wanted, {oldest_cuda, 0, gpuguard::detail::call_site()});
    gpuguard::detail::describe_loaded_wheels(host);
    return python::in_both_forms(gpuguard::judge(host, wanted));
  });
}
