// Raising an error in the way that the calling file wants.

#pragma once

#include <string>
#include <string_view>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

template <class Error>
[[noreturn]] void throw_or_exit(const Error& failure, [[maybe_unused]] call_site site) {
#ifdef __cpp_exceptions
  site.before_throwing(failure.what());
  // NOLINTNEXTLINE(bugprone-exception-copy-constructor-throws): libstdc++'s old ABI leaves out the noexcept
  throw failure;
#else
  print_and_exit(failure.what());
#endif
}

[[noreturn]] inline void raise_failed_call(error_source from, int code, const char* call,
                                           std::string_view reason, call_site site) {
  const source_location where = site.where;
  throw_or_exit(
      error(cat(where.file, ":", where.line, ": ", call, " failed: ", reason), from, code, call, where),
      site);
}

[[noreturn]] inline void reject(const std::string& reason, call_site site) {
  const source_location where = site.where;
  throw_or_exit(error(cat(where.file, ":", where.line, ": ", reason), error_source::usage, 0, {}, where),
                site);
}

/// `run_or_tell`, keeping the reason.
template <class Work>
inline bool run_contained(Work&& work, std::string& reason) {
  return run_or_tell(work, [&reason](const char* thrown) { reason = thrown; });
}

GPUGUARD_DETAIL_END_INTERNAL
