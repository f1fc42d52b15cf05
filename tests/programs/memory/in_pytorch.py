"""Planted faults of memory in PyTorch, and healthy loops that look like them.

usage: in_pytorch.py CASE [EDIT [NUMBER]]. With an edit's id, the case runs as that edit would leave it.
"""

import contextlib
import os
import subprocess
import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

EDIT = sys.argv[2] if len(sys.argv) > 2 else ""
NUMBER = int(sys.argv[3]) if len(sys.argv) > 3 else 1
GIB = 2**30


def capacity():
    return torch.cuda.get_device_properties(0).total_memory


def cap(gib):
    torch.cuda.set_per_process_memory_fraction(gib * GIB / capacity())


def steps(seconds=6):
    marks = [time.perf_counter()]
    while len(marks) < 4 or marks[-1] - marks[1] < seconds:
        yield len(marks)
        torch.cuda.synchronize()
        marks.append(time.perf_counter())
    print(f"step_ms {(marks[-1] - marks[2]) * 1e3 / (len(marks) - 3):.3f}")


class Encoder(nn.Module):
    def __init__(self, layers=6, width=512):
        super().__init__()
        self.embed = nn.Embedding(8192, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(layers)
        )
        self.head = nn.Linear(width, 8192)
        self.recomputes = False

    def forward(self, tokens):
        hidden = self.embed(tokens)
        for layer in self.layers:
            hidden = checkpoint(layer, hidden, use_reentrant=False) if self.recomputes else layer(hidden)
        return self.head(hidden)


class Job:
    def __init__(self, **sizes):
        self.model = Encoder(**sizes).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)

    def loss(self, batch, length=128):
        tokens = torch.randint(8192, (batch, length), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            return nn.functional.cross_entropy(self.model(tokens).flatten(0, 1), tokens.flatten())

    def step(self, batch=16, length=128, parts=1):
        for _ in range(parts):
            self.loss(batch // parts, length).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def stored_graphs():
    cap(5)
    job, probe, history = Job(), Encoder(layers=1, width=64).cuda(), []
    for _ in steps(20 if not EDIT else 6):
        job.step()
        score = probe(torch.randint(8192, (2, 128), device="cuda")).logsumexp(-1).mean()  # stored_graphs
        history.append(score.detach() if EDIT else score)


def fragments():
    """It keeps a small block in the place of each large one, and then needs a large one again."""
    cap(5)
    job, kept = Job(layers=1), []
    for _ in steps(1):
        job.step()
    blocks = [torch.empty(GIB // 4, dtype=torch.uint8, device="cuda") for _ in range(16)]
    while blocks:
        blocks.pop()
        kept += [torch.empty(size << 20, dtype=torch.uint8, device="cuda") for size in (20, 236)]
    del kept[1::2]
    torch.ones(GIB, dtype=torch.uint8, device="cuda")  # fragments


def capped():
    if EDIT != "memory_fraction":
        cap(4)
    job = Job()
    for _ in steps(1):
        job.step(128, 512, NUMBER)


def large_batch():
    job = Job(layers=24, width=1024)
    for _ in steps(0):
        job.step(1024, 512, NUMBER)


def longer_later():
    cap(5)
    job = Job()
    for _ in steps(4):
        job.step(32, 128, NUMBER)
    job.step(32, 2048, NUMBER)


def large_model():
    """With its gradients and Adam's state it needs 1.3 cards in float32."""
    layers = int(1.3 * capacity() / 16 / 8192**2)
    kind = torch.bfloat16 if EDIT else torch.float32
    model = nn.Sequential(*(nn.Linear(8192, 8192, device="cuda", dtype=kind) for _ in range(layers)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in steps(0):
        model(torch.randn(8, 8192, device="cuda", dtype=kind)).square().mean().backward()
        optimizer.step()  # large_model
        optimizer.zero_grad()


def neighbour():
    hog = "import cupy; cupy.cuda.alloc(cupy.cuda.Device().mem_info[0] - 5 * 2**30); print(flush=True); input()"
    variables = {name: value for name, value in os.environ.items() if "INJECTION" not in name}
    with subprocess.Popen(
        [sys.executable, "-c", "print()" if EDIT else hog], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables
    ) as other:
        try:
            other.stdout.readline()
            job = Job()
            for _ in steps(0.5):
                job.step(128, 512)
        finally:
            other.kill()


def idle_cache():
    import cupy

    torch.empty(int(0.8 * capacity()), dtype=torch.uint8, device="cuda")
    if EDIT:
        torch.cuda.empty_cache()
    cupy.zeros(capacity() // 2, dtype=cupy.uint8)  # idle_cache


def accumulation():
    job = Job()
    for _ in steps(4):
        job.step(64, 128, 32 // NUMBER)


def recomputation():
    job = Job(layers=12, width=1024)
    job.model.recomputes = not EDIT
    for _ in steps(4):
        job.step(64, 256)


def caught():
    """It looks for the largest batch, trains, and then fails for another reason."""
    cap(3)
    job, batch = Job(), 1024
    for _ in steps(4):
        try:
            job.step(batch)
        except torch.OutOfMemoryError:
            batch //= 2
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(1000 * GIB, device="cuda")
    raise ValueError("no checkpoint was named")


def warming_cache():
    cap(5)
    job, cache = Job(), {}
    for _ in steps():
        job.step()
        key = int(torch.randint(60, ()))
        if key not in cache:
            cache[key] = torch.ones(4 << 20, device="cuda")


def varying_shapes():
    cap(5)
    job = Job()
    for step in steps():
        job.step(16, int(torch.randint(32, min(64 + 2 * step, 512), ())))


def first_validation():
    cap(5)
    job, held_out = Job(), []
    for _ in steps(3):
        job.step()
    with torch.no_grad():
        held_out += [torch.ones(16 << 20, device="cuda") for _ in range(8)]
        print(sum(job.loss(64).item() for _ in range(40)))
    for _ in steps(3):
        job.step()


def turns():
    """A launch-bound GPT-2, and bare allocations, for `bench/turns.py`."""
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).cuda()
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(50257, (1, 128), device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def median(work, times):
        lengths = []
        for _ in range(times):
            began = time.perf_counter()
            work()
            lengths.append(time.perf_counter() - began)
        return sorted(lengths)[times // 2]

    median(step, 60)
    while input("@@0\n") == "":
        allocation = median(lambda: [torch.empty(8, device="cuda").shape for _ in range(1000)], 50) / 1000
        input(f'@@{{"step": {median(step, 15)}, "allocation": {allocation}}}\n')


globals()[sys.argv[1]]()
