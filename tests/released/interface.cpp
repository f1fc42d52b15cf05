// Every released name, signature and macro, but for libtorch's. It only has to compile.

#include "released/interface/cluster.hpp"
#include "released/interface/core.hpp"
#include "released/interface/cudnn.hpp"
#include "released/interface/explain.hpp"
#include "released/interface/files.hpp"
#include "released/interface/lookup.hpp"
#include "released/interface/macros.hpp"
#include "released/interface/memory.hpp"
#include "released/interface/preflight.hpp"
#include "released/interface/snapshot.hpp"
#include "released/interface/timing.hpp"
#include "released/interface/tuning.hpp"

// Without it, the suite `mpi` shows as skipped.
#if __has_include(<mpi.h>)
#include "released/interface/mpi.hpp"
#endif

GPUGUARD_DEFINE_SCOPES;
