#pragma once

#include <exception>

#include <gpuguard/detail/config.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Runs the application's code where nothing may escape. If it throws, `tell` gets the reason, and the result
/// is false.
template <class Work, class Tell>
inline bool run_or_tell(Work&& work, [[maybe_unused]] const Tell& tell) {
#ifdef __cpp_exceptions
  try {
    work();
  } catch (const std::exception& thrown) {
    tell(thrown.what());
    return false;
  } catch (...) {
    tell("an exception of unknown type");
    return false;
  }
#else
  work();
#endif
  return true;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
