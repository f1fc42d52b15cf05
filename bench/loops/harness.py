"""Runs training loops by name.

usage: python3 in_FRAMEWORK.py [--wait | --turns DIRECTORY] NAME:faulty|NAME:mended...
"""

import gc
import inspect
import json
import math
import pathlib
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

SLOW_TICK = 0.3


def mean_step(steps: Iterator[None], count: int, finish: Callable[[], object], warm_up: int = 4) -> float:
    for _ in range(warm_up):
        next(steps)
    finish()
    began = time.perf_counter()
    for _ in range(count):
        next(steps)
    finish()
    return (time.perf_counter() - began) / count


def tell(message: dict[str, Any]) -> None:
    """Says that to bench/turns.py, and waits for its answer."""
    print(f"\n@@{json.dumps(message)}", flush=True)
    sys.stdin.readline()


class Meter:
    """Warms a loop up, and times it in each of its turns on the GPU. In the first it also records it, to `path`.

    A tick follows each step.
    """

    def __init__(
        self, path: pathlib.Path | None, finish: Callable[[], object], seconds: float, warm_up: int, turns: int = 1
    ) -> None:
        self.path, self.finish, self.seconds = path, finish, seconds
        self.result: dict[str, Any] = {}
        self.had_turn = False
        # How many steps a tick stands for.
        self.per = 1
        self._tick_seconds = 0.0
        self._stages = self._measure(warm_up, turns)

    def tick(self) -> bool:
        """True once the loop may end."""
        return next(self._stages, True)

    def take_turn(self) -> None:
        if not self.had_turn:
            self.had_turn = True
            tell({})

    def _time(self, count: int) -> Iterator[bool]:
        self.finish()
        began = time.perf_counter()
        for _ in range(count):
            yield False
        self.finish()
        self._tick_seconds = (time.perf_counter() - began) / count

    def _count(self, seconds: float, least: int) -> int:
        return min(max(round(seconds / self._tick_seconds), least), 5000)

    def _record(self, path: pathlib.Path) -> Iterator[bool]:
        import gpuguard

        least = max(4 // self.per, 1) if self._tick_seconds > SLOW_TICK else 10
        with gpuguard.record() as recording:
            for _ in range(self._count(min(3 * self.seconds, 1.5), least)):
                yield False
            self.finish()
        recording.save(path)

    def _measure(self, warm_up: int, turns: int) -> Iterator[bool]:
        for _ in range(warm_up - 1):
            yield False
        for turn in range(turns):
            self.finish()
            # Those that wait would together run out of memory.
            if "torch" in sys.modules and turns > 1:
                sys.modules["torch"].cuda.empty_cache()
            if turn > 0:
                tell(self.result)
                self.had_turn = False
            self.take_turn()
            yield from self._time(1)
            # The clocks must rise, and a loader must use up the batches that it made meanwhile.
            if self._tick_seconds < SLOW_TICK:
                yield from self._time(self._count(0.5 * self.seconds, 1))
            yield from self._time(self._count(self.seconds, 1 if self._tick_seconds > SLOW_TICK else 6))
            self.result["seconds"] = min(self._tick_seconds / self.per, self.result.get("seconds", math.inf))
            if turn == 0 and self.path is not None:
                yield from self._record(self.path)

    def report(self, run: Callable[[], object]) -> None:
        try:
            run()
        except Exception as failure:
            traceback.print_exc()
            self.result = {"error": f"{type(failure).__name__}: {failure}"[:300]}
        self._stages = iter(())
        self.take_turn()
        tell(self.result)


def drive(loop: Callable[..., Any], faulty: bool, tick: Callable[[], bool]) -> None:
    """A loop yields after each step. One that a library runs is given `tick` instead."""
    if not inspect.isgeneratorfunction(loop):
        loop(faulty, tick)
        return
    for _ in loop(faulty):
        if tick():
            return


def main(loops: dict[str, Any], finish: Callable[[], object], reset: Callable[[], object] = gc.collect) -> None:
    """Without `--turns`, it prints the mean step of each loop that was named, in seconds."""
    names = sys.argv[1:]
    if names[0] == "--turns":
        for name in names[2:]:
            meter = Meter(pathlib.Path(names[1], f"{name.replace(':', '-')}.json"), finish, 0.25, 4)
            loop, state = name.partition("-")[2].split(":")
            meter.report(lambda: drive(loops[loop], state == "faulty", meter.tick))  # noqa: B023
            reset()
        return
    if names[0] == "--wait":
        # So that many can import at once, and then take turns on the GPU.
        print("ready", flush=True)
        sys.stdin.readline()
        names = names[1:]
    seconds = {}
    for name in names:
        steps = loops[name.split(":")[0]](name.endswith(":faulty"))
        # About a second's worth.
        count = min(max(round(1 / mean_step(steps, 2, finish)), 6), 150)
        seconds[name] = mean_step(steps, count, finish, warm_up=0)
    print(json.dumps(seconds), flush=True)
