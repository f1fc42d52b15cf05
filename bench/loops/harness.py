"""Runs training loops by name. usage: python3 in_FRAMEWORK.py [--wait] NAME:faulty|NAME:mended..."""

import json
import sys
import time
from collections.abc import Callable, Iterator

# A loop sets itself up, and then yields once after each step. Its argument says whether it has the fault.
Loop = Callable[[bool], Iterator[None]]


def mean_step(steps: Iterator[None], count: int, finish: Callable[[], object], warm_up: int = 4) -> float:
    for _ in range(warm_up):
        next(steps)
    finish()
    began = time.perf_counter()
    for _ in range(count):
        next(steps)
    finish()
    return (time.perf_counter() - began) / count


def main(loops: dict[Loop, int], finish: Callable[[], object]) -> None:
    """`loops` has the number of steps for each. Prints the mean step of each that was named, in seconds."""
    names = sys.argv[1:]
    if names[0] == "--wait":
        # So that many can import at once, and then take turns on the GPU.
        print("ready", flush=True)
        sys.stdin.readline()
        names = names[1:]
    by_name = {loop.__name__: loop for loop in loops}
    seconds = {}
    for name in names:
        loop = by_name[name.split(":")[0]]
        seconds[name] = mean_step(loop(name.endswith(":faulty")), loops[loop], finish)
    print(json.dumps(seconds), flush=True)
