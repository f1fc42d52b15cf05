#pragma once

#include <exception>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// Runs the application's code where nothing may escape. If it throws, `tell` gets the reason, and the result
/// is false.
template <class Work, class Tell>
GPUGUARD_DETAIL_THROWS inline bool run_or_tell(Work&& work, [[maybe_unused]] const Tell& tell) {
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

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
