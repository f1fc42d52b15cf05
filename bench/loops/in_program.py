"""Runs one of tests/programs/ordinary, with the harness's meter in place of its clock.

usage: python3 in_program.py RECORDING SCRIPT VARIANTS TURNS

A recording that is there already is kept, as later rounds rest on its advice.
"""

import importlib
import os
import pathlib
import runpy
import sys
from collections.abc import Callable

import harness

path, script, variants, turns = sys.argv[1:]
sys.argv = [script, variants]
sys.path.insert(0, os.path.dirname(script))
common = importlib.import_module("common")
recording = None if os.path.exists(path) else pathlib.Path(path)
meter = harness.Meter(recording, common.wait_for_gpu, 0.5, 3 if "generate" in script else 5, int(turns))
compiles = "flax" in script or any(common.on(each) for each in ("compile", "graphs", "dynamic", "static"))


class Clock:
    def __init__(
        self, warm: int = 0, wait: Callable[[], object] = common.wait_for_gpu, per: int = 1, **_: object
    ) -> None:
        meter.finish, meter.per, self.done = wait, per, False
        # The others would run out of memory if all warmed up at once.
        if not compiles:
            meter.take_turn()

    def tick(self) -> bool:
        self.done = meter.tick()
        return self.done


vars(common)["Clock"] = Clock
meter.report(lambda: runpy.run_path(script, run_name="__main__"))
