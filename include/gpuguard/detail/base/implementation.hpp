// Each documented header includes this one outside its own guard. GPUGUARD_IMPLEMENTATION therefore also
// works in a file that has seen the header before, as through a precompiled header.

#if defined(GPUGUARD_IMPLEMENTATION) && !defined(GPUGUARD_DETAIL_IMPLEMENTED)
#define GPUGUARD_DETAIL_IMPLEMENTED
#include <gpuguard/detail/base/impl.hpp>
#include <gpuguard/detail/checks/impl.hpp>
#include <gpuguard/detail/cluster/impl.hpp>
#include <gpuguard/detail/explain/impl.hpp>
#include <gpuguard/detail/files/impl.hpp>
#include <gpuguard/detail/memory/impl.hpp>
#include <gpuguard/detail/record/impl.hpp>
#include <gpuguard/detail/timing/impl.hpp>
#include <gpuguard/detail/tuning/impl.hpp>
#include <gpuguard/detail/watch/impl.hpp>
#endif
