#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

template <class Signature>
class function_ref;

/// For parameters only: it borrows a function object, which std::function would copy with a dozen templates.
template <class Result, class... Arguments>
class function_ref<Result(Arguments...)> {
 public:
  template <class Callable>
  function_ref(const Callable& callable) : callable_(&callable), call_(call<Callable>) {}

  Result operator()(Arguments... arguments) const { return call_(callable_, arguments...); }

 private:
  template <class Callable>
  static Result call(const void* callable, Arguments... arguments) {
    return (*static_cast<const Callable*>(callable))(arguments...);
  }

  const void* callable_;
  Result (*call_)(const void*, Arguments...);
};

GPUGUARD_DETAIL_END_INTERNAL
