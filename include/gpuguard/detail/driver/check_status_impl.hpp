#pragma once

#include <gpuguard/detail/driver/check_status.hpp>
#include <gpuguard/detail/driver/driver_api.hpp>
#include <gpuguard/detail/errors/raise.hpp>
#include <gpuguard/detail/process/fault_tracer.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void raise_driver_status(int code, const char* call, call_site where) {
  raise_failed_call(error_source::cuda_driver, code, call, driver_error_text(code) + fault_remark(code),
                    where);
}

GPUGUARD_DETAIL_INLINE void raise_status(error_source from, int code, const char* name, const char* meaning,
                                         const char* call, call_site where) {
  raise_failed_call(from, code, call,
                    cat(name, " (", code, ")", meaning != nullptr ? ": " : "", meaning,
                        from == error_source::cuda ? fault_remark(code) : ""),
                    where);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
