"""Shared by every program: `python NAME.py [a+b+c]` prints `step_ms X` (median) and `mean_ms Y` (wall time / steps).

Without a GPU the programs shrink to toy sizes. SECS sets how long to train.
"""

import gc
import os
import statistics
import sys
import time

OPTS = set(sys.argv[1].split("+")) - {"base"} if len(sys.argv) > 1 else set()
TINY = not os.path.exists("/dev/nvidiactl")
DEVICE = "cpu" if TINY else "cuda"
SECS = float(os.environ.get("SECS", 0.2 if TINY else 6))


def on(name):
    return name in OPTS


def number(prefix, default):
    """`workers4` gives number("workers", 0) == 4."""
    return next((int(o[len(prefix) :]) for o in OPTS if o.startswith(prefix) and o[len(prefix) :].isdigit()), default)


def size(real, tiny):
    return tiny if TINY else real


def torch_setup():
    import torch._dynamo  # optimizers import it anyway

    torch.manual_seed(0)
    if on("tf32"):
        torch.set_float32_matmul_precision("high")
    if on("bench"):
        torch.backends.cudnn.benchmark = True


def autocast():
    import torch

    return torch.autocast(DEVICE, torch.bfloat16, enabled=on("bf16") and not TINY)


def maybe_compile(thing, **kw):
    import torch

    if TINY or not (on("compile") or on("graphs") or on("dynamic")):
        return thing
    if on("dynamic"):
        kw["dynamic"] = True
    return torch.compile(thing, mode="reduce-overhead" if on("graphs") else None, **kw)


def wait_for_gpu():
    if not TINY and "torch" in sys.modules:
        sys.modules["torch"].cuda.synchronize()


class Clock:
    """Call tick() after each step; it returns True once the time is up. It waits for the GPU only at the two ends."""

    def __init__(self, warm=5, least=3, wait=wait_for_gpu, per=1):
        self.warm, self.least, self.wait, self.per = 1 if TINY else warm, least, wait, per
        self.count, self.marks, self.done = 0, [], False

    def tick(self):
        self.count += 1
        if self.done or self.count < self.warm:
            return self.done
        if not self.marks:
            self.wait()
        self.marks.append(time.perf_counter())
        if self.marks[-1] - self.marks[0] > SECS and len(self.marks) > self.least:
            self.wait()
            steps = [(b - a) * 1e3 / self.per for a, b in zip(self.marks, self.marks[1:])]
            mean = (time.perf_counter() - self.marks[0]) * 1e3 / len(steps) / self.per
            peak = (
                sys.modules["torch"].cuda.max_memory_allocated() / 2**30 if not TINY and "torch" in sys.modules else 0
            )
            print(
                f"\nstep_ms {statistics.median(steps):.3f} mean_ms {mean:.3f} steps {len(steps)} peak_gib {peak:.1f}",
                flush=True,
            )
            self.done = True
        return self.done


def run_trainer(model, data, collate=None, warm=5, **arguments):
    import tempfile

    import transformers

    class Stop(transformers.TrainerCallback):
        clock = Clock(warm)

        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = self.clock.tick()

    args = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        max_steps=100000,
        save_strategy="no",
        report_to="none",
        logging_steps=50,
        disable_tqdm=True,
        use_cpu=TINY,
        tf32=on("trainertf32") or None,
        dataloader_num_workers=number("workers", 0),
        logging_nan_inf_filter=not on("nofilter"),
        accelerator_config={"non_blocking": on("nonblock")},
        torch_compile=(on("compile") or on("graphs")) and not TINY,
        torch_compile_mode="reduce-overhead" if on("graphs") and not TINY else None,
        **arguments,
    )
    trainer = transformers.Trainer(model, args, collate, data, callbacks=[Stop()])
    if on("freeze"):
        gc.freeze()
    trainer.train()
