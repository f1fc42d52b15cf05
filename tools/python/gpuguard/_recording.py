from __future__ import annotations

import ctypes
import os

from . import _PREFIX
from ._explanation import Explanation, explanation_of, path_bytes
from ._held import HeldRecording
from ._native import library


class Recording:
    """The GPU work, CUDA calls and scopes of this process, from `record()` until `stop()` or the end of a `with` block.

    Where it cannot record, as without CUPTI, the program goes on. It says why on standard error, and in `problem` once
    it has stopped. It ends early if another profiler starts.
    """

    def __init__(self) -> None:
        self.problem = ""
        # It hands any copy of CUPTI that is loaded later over to the one that records.
        ctypes.CDLL(os.path.join(_PREFIX, "lib", "gpuguard", "libgpuguard-inject.so"), ctypes.RTLD_GLOBAL)
        self._held = HeldRecording()
        self._held.call(library.gpuguard_start_recording)

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, kind: type[BaseException] | None, *failure: object) -> None:
        # Without a context it does not wait for the GPU, which may be why Ctrl-C was pressed.
        self._stop(with_context=kind is not KeyboardInterrupt)

    def _stop(self, with_context: bool) -> None:
        self.problem = self._held.call(library.gpuguard_stop_recording, with_context=with_context)["problem"]

    def stop(self) -> None:
        """Waits for the current GPU, unless a graph is being captured. A second call does nothing."""
        self._stop(with_context=True)

    def explain(self) -> Explanation:
        """Stops, and finds the steps and what they lose time to."""
        self.stop()
        return explanation_of(self._held)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Stops, and writes a file for `gpuguard explain` and `gpuguard compare`.

        If `path` holds anything but a recording, it stays, and standard error says which name was taken instead.
        """
        self.stop()
        self._held.call(library.gpuguard_save_recording, path_bytes(path))


def record() -> Recording:
    """Begins to record. A process has one recording under way at a time."""
    return Recording()
