"""Finds out why a CUDA training step is slow. Importing it loads no library, and starts no CUDA."""

import importlib
import os

# Spares the import of `typing`. Type checkers know the name.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._errors import EfficiencyError, Error, PreflightError
    from ._explanation import (
        Budget,
        Edit,
        Explanation,
        Kernel,
        Line,
        Memory,
        MemoryHolder,
        Operator,
        Phases,
        StepFinding,
        Total,
        Utilisation,
        assert_efficient,
        explain,
    )
    from ._preflight import assert_ready, run_preflight
    from ._recording import Recording, record
    from ._report import Finding, Report
    from ._scopes import host_timer, nvtx_range, sync_timer, timer
    from ._timings import ScopeTiming, Timings, reset_timings, timings

__all__ = [
    "Budget",
    "Edit",
    "EfficiencyError",
    "Error",
    "Explanation",
    "Finding",
    "Kernel",
    "Line",
    "Memory",
    "MemoryHolder",
    "Operator",
    "Phases",
    "PreflightError",
    "Recording",
    "Report",
    "ScopeTiming",
    "StepFinding",
    "Timings",
    "Total",
    "Utilisation",
    "assert_efficient",
    "assert_ready",
    "explain",
    "get_cmake_dir",
    "get_include",
    "host_timer",
    "nvtx_range",
    "record",
    "reset_timings",
    "run_preflight",
    "sync_timer",
    "timer",
    "timings",
]

__version__: str

_PREFIX = os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """The directory that holds <gpuguard/gpuguard.hpp>, for building an extension."""
    return os.path.join(_PREFIX, "include")


def get_cmake_dir() -> str:
    """The value for CMake's gpuguard_DIR."""
    return os.path.join(_PREFIX, "share", "cmake", "gpuguard")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("._native", __name__).library.gpuguard_version().decode()
        if name not in __all__:
            raise AttributeError(f"module 'gpuguard' has no attribute {name!r}")
        for part in ("errors", "explanation", "preflight", "recording", "report", "scopes", "timings"):
            members = vars(importlib.import_module(f"._{part}", __name__))
            globals().update({public: members[public] for public in __all__ if public in members})
        return globals()[name]
