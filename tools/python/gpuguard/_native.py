"""The functions of c_interface.hpp. ctypes lets go of the interpreter's lock during each."""

from __future__ import annotations

import ctypes
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from typing import Any

from . import _PREFIX
from ._errors import EfficiencyError, Error
from ._report import Report

library = ctypes.CDLL(os.path.join(_PREFIX, "libgpuguard-python.so"))

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "free": (None, c_void_p),
    "version": (c_char_p,),
    "current_context": (c_void_p,),
    "adopt_context": (None, c_void_p),
    "run_preflight": (c_void_p, c_char_p),
    "begin": (c_void_p, c_int, c_char_p, c_void_p, c_uint64, c_uint64, c_char_p, c_void_p),
    "end": (None, c_void_p, c_void_p),
    "timings": (c_void_p,),
    "reset_timings": (None,),
    "new_recording": (c_void_p,),
    "delete_recording": (None, c_void_p),
    "start_recording": (c_void_p, c_void_p),
    "stop_recording": (c_void_p, c_void_p),
    "load_recording": (c_void_p, c_void_p, c_void_p),
    "save_recording": (c_void_p, c_void_p, c_char_p),
    "explain": (c_void_p, c_void_p),
    "page": (c_void_p, c_void_p),
    "assert_efficient": (c_void_p, c_void_p, c_char_p),
}
for _name, (_result, *_arguments) in _SIGNATURES.items():
    _function = getattr(library, f"gpuguard_{_name}")
    _function.restype, _function.argtypes = _result, _arguments


def ask(function: Callable[..., int], *arguments: object) -> dict[str, Any]:
    """Its answer, or its error as an exception."""
    pointer = function(*arguments)
    answer: dict[str, Any] = json.loads(ctypes.string_at(pointer))
    library.gpuguard_free(pointer)
    if "report" in answer:
        raise EfficiencyError(answer["error"], Report._of(answer["report"]))
    if "error" in answer:
        raise Error(answer["error"])
    return answer


def wait_for(work: Callable[[], dict[str, Any]], with_context: bool = True) -> dict[str, Any]:
    """Does it on another thread, with this one's CUDA context, so that Ctrl-C ends the wait."""
    context = library.gpuguard_current_context() if with_context else None
    outcome: Future[dict[str, Any]] = Future()

    def run() -> None:
        library.gpuguard_adopt_context(context)
        try:
            outcome.set_result(work())
        except Exception as failure:
            outcome.set_exception(failure)

    try:
        threading.Thread(target=run, name="gpuguard", daemon=True).start()
    except RuntimeError:
        # From 3.12 on, an atexit handler may start no thread.
        return work()
    return outcome.result()
