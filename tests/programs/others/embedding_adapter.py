"""Train a residual MLP that maps one embedding space to another. Usage: embedding_adapter.py fault|fixed"""

import itertools
import os
import sys
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

assert sys.argv[1] in ("fault", "fixed")  # the two are the same
TINY = os.environ.get("TINY") == "1"
BATCH, DIM, WIDTH, DEPTH, SECONDS = (8, 8, 16, 2, 0.2) if TINY else (16384, 1024, 2048, 6, 4.0)
device = "cpu" if TINY else "cuda"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
        )

    def forward(self, x):
        return x + self.net(x)


class Prefetcher:
    """Copies the next pinned batch on a side stream while the current one is in use."""

    def __init__(self, batches):
        self.batches = batches
        self.stream = torch.cuda.Stream()
        self.preload()

    def preload(self):
        with torch.cuda.stream(self.stream):
            self.ready = [t.to(device, non_blocking=True) for t in next(self.batches)]

    def __iter__(self):
        return self

    def __next__(self):
        current = torch.cuda.current_stream()
        current.wait_stream(self.stream)
        batch = self.ready
        for t in batch:
            t.record_stream(current)
        self.preload()
        return batch


def make_shards(count):
    mapping = torch.randn(DIM, DIM, device=device, dtype=torch.bfloat16) * DIM**-0.5
    for _ in range(count):
        x = torch.randn(BATCH, DIM, device=device, dtype=torch.bfloat16)
        pair = x, torch.tanh(x @ mapping)
        yield pair if TINY else [t.cpu().pin_memory() for t in pair]


def main():
    torch.manual_seed(0)
    with torch.device(device):
        model = nn.Sequential(
            nn.Linear(DIM, WIDTH), *(Block() for _ in range(DEPTH)), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, DIM)
        ).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    batches = itertools.cycle(list(make_shards(6)))

    for step, (x, y) in enumerate(batches if TINY else Prefetcher(batches), 1):
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        if step == 3:
            if not TINY:
                torch.cuda.synchronize()
            start = time.perf_counter()
        elif step > 3 and time.perf_counter() - start > SECONDS:
            break
    if not TINY:
        torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    print(f"steps {step} loss {loss.item():.4f}")
    print(f"step_ms {1000 * elapsed / (step - 3):.3f}")


if __name__ == "__main__":
    main()
