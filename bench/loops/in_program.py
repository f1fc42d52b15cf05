"""Runs one of tests/programs/ordinary, with the harness's meter in place of its clock.

usage: python3 in_program.py RECORDING SCRIPT VARIANTS TURNS CYCLE

A recording that is there already is kept, as later rounds rest on its advice. A program that pauses once in a
CYCLE of steps is timed by whole cycles, and is not recorded here.
"""

import importlib
import os
import pathlib
import runpy
import sys
from collections.abc import Callable

import harness

path, script, variants = sys.argv[1:4]
turns, cycle = map(int, sys.argv[4:])
sys.argv = [script, variants]
sys.path.insert(0, os.path.dirname(script))
common = importlib.import_module("common")
recording = None if os.path.exists(path) or cycle > 1 else pathlib.Path(path)
warm_up = 2 if cycle > 1 or "llama" in script else (3 if "generate" in script else 5)
meter = harness.Meter(recording, common.wait_for_gpu, 0.5, warm_up, turns)
compiles = "flax" in script or any(common.on(each) for each in ("compile", "graphs", "dynamic", "static"))


class Clock:
    def __init__(
        self, warm: int = 0, wait: Callable[[], object] = common.wait_for_gpu, per: int = 1, **_: object
    ) -> None:
        meter.finish, meter.per, self.done, self.steps = wait, per * cycle, False, 0
        # The others would run out of memory if all warmed up at once.
        if not compiles:
            meter.take_turn()

    def tick(self) -> bool:
        self.steps += 1
        self.done = self.steps % cycle == 0 and meter.tick()
        return self.done


vars(common)["Clock"] = Clock
meter.report(lambda: runpy.run_path(script, run_name="__main__"))
