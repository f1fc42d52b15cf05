"""Shared by the reproducers. TINY=1 runs on the CPU with small sizes; SECONDS_TO_RUN sets the length."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

TINY = bool(os.environ.get("TINY"))
DEV = "cpu" if TINY else "cuda"


def size(full, tiny):
    return tiny if TINY else full


def seconds():
    return float(os.environ.get("SECONDS_TO_RUN", 0.5 if TINY else 5))


def start():
    """True for `fault`."""
    assert sys.argv[1] in ("fault", "fixed")
    return sys.argv[1] == "fault"


class Clock:
    """Times steps with CUDA events, so that it adds no wait. One tick may stand for `per` steps."""

    def __init__(self, warm=3, per=1, events=True):
        self.warm, self.per, self.events, self.marks, self.end = warm, per, events and not TINY, [], None

    def tick(self):
        if self.warm > 0:
            self.warm -= 1
            return True
        self.end = self.end or time.time() + seconds()
        if self.events:
            import torch

            self.marks.append(torch.cuda.Event(enable_timing=True))
            self.marks[-1].record()
        else:
            self.marks.append(time.perf_counter() * 1e3)
        return time.time() < self.end or len(self.marks) < 3

    def report(self):
        if self.events:
            self.marks[-1].synchronize()
        ms = [(a.elapsed_time(b) if self.events else b - a) / self.per for a, b in zip(self.marks, self.marks[1:])]
        n = max(1, len(ms) // 10)
        print(
            f"ticks {len(ms)} mean {statistics.mean(ms):.3f} first {statistics.median(ms[:n]):.3f} last {statistics.median(ms[-n:]):.3f}"
        )
        print(f"step_ms {statistics.median(ms):.3f}")


def amp():
    import torch

    return torch.autocast(DEV, torch.bfloat16, enabled=not TINY)


def stop_callback(clock):
    from transformers import TrainerCallback

    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **kw):
            control.should_training_stop = not clock.tick()

    return Stop()


def build_and_exec(script):
    """Builds NAME.cu beside NAME.py, and becomes that program."""
    source = os.path.abspath(script)[:-3] + ".cu"
    program = tempfile.gettempdir() + "/report-" + os.path.basename(source)[:-3]
    if not os.path.exists(program) or os.path.getmtime(program) < os.path.getmtime(source):
        subprocess.run(
            ["nvcc", "-std=c++17", "-O2", "-g", "-lineinfo", "-arch=sm_90", source, "-o", program], check=True
        )
    start()
    if not TINY:
        sys.stdout.flush()
        os.execv(program, [program, sys.argv[1], str(seconds())])
