"""Real PyTorch on the CPU, whose tensors lie on the stand-in card. usage: pretend_memory.py MODE"""

import ctypes
import os
import signal
import sys
import threading
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

MODE = sys.argv[1]
own = ctypes.CDLL(None)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(64, 64), nn.Tanh())  # weights
            for _ in range(8)
        )

    def forward(self, x):
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if MODE == "thrift" else layer(x)  # layer
        return x


def step(rows=256):
    for _ in range(4 if MODE == "thrift" else 1):
        hidden = model(torch.ones(rows, 64))
        hidden.square().mean().backward()
    optimizer.step()  # update
    optimizer.zero_grad()
    return hidden


torch.set_num_threads(1)
torch.optim.Adam([nn.Parameter(torch.ones(1))])
nvml = ctypes.CDLL(os.path.join(os.environ["GPUGUARD_TEST_STAND_INS"], "libnvidia-ml.so.1"))
nvml.cuInit(0)
own.stand_in_use_real_time()
if injection := os.environ.get("CUDA_INJECTION64_PATH"):
    ctypes.CDLL(injection).InitializeInjection()
own.launch_on_allocations_of(ctypes.c_size_t(4096))
own.pretend_gpu_with(ctypes.c_size_t(69 << 30), nvml.stand_in_hold)

model = Model()
optimizer = torch.optim.Adam(model.parameters())
if MODE == "large":
    step(2**16)
if MODE == "views":
    sum([model(torch.ones(8000, 64)).mean() for _ in range(4)]).backward()
kept, began = [], time.monotonic()
while MODE == "leak" or len(kept) < 12:
    hidden = step()
    kept.append(hidden.detach()[0] if MODE == "leak" else None)
    time.sleep(max(began + 0.005 * len(kept) - time.monotonic(), 0))
if MODE == "graphs":
    total = 0
    for _ in range(1000):
        total = total + model(torch.ones(256, 64)).mean()  # sum
if MODE == "recorded":
    import gpuguard

    with gpuguard.record() as recording:
        torch.ones(4096, 64)  # recorded
    print(recording.explain().to_json())
if MODE == "lingers":
    threading.Timer(4, os.kill, (os.getpid(), signal.SIGTERM)).start()
    step(2**16)
if MODE in ("caught", "saves", "other_words"):
    try:
        step(2**16)
    except RuntimeError:
        if MODE == "saves":
            copies = [each.clone() for each in 3 * [*model.parameters()]]
            sys.exit(1)
    if MODE == "other_words":
        step()
    raise ValueError("something else" if MODE == "caught" else "the pin memory thread: CUDA error: out of memory")
