"""A program's own account of its time, which begins when its first step has ended."""

import json
import os
import statistics
import time

SECS = float(os.environ.get("SECS", 24))
CHANGE_AT = min(12, SECS / 2)


class Account:
    def __init__(self):
        self.seconds = dict.fromkeys(["training", "validation", "checkpoints", "between_epochs"], 0.0)
        self.steps = []
        self.last = None

    @property
    def elapsed(self):
        return sum(self.seconds.values())

    def book(self, kind):
        """Books all the time since the last entry."""
        now = time.perf_counter()
        if self.last is not None:
            self.seconds[kind] += now - self.last
            if kind == "training":
                self.steps.append(now - self.last)
        self.last = now

    def show(self, count=100):
        count = max(1, min(count, len(self.steps) // 5))
        ends = {"first_step_ms": self.steps[:count], "last_step_ms": self.steps[-count:]}
        medians = {name: 1000 * statistics.median(steps or [0]) for name, steps in ends.items()}
        print("account", json.dumps({name: round(x, 3) for name, x in (self.seconds | medians).items()}), flush=True)
