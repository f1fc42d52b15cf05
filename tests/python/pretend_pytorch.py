"""Real PyTorch on the CPU, whose tensors launch kernels on the stand-in CUPTI. usage: pretend_pytorch.py MODE"""

import ctypes
import gc
import os
import sys
import time

import torch
from torch import nn

MODE = sys.argv[1]
own = ctypes.CDLL(None)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(64, 64)
        self.calls = 0

    def forward(self, x):
        if MODE == "recompile":
            self.calls += 1
            x = x + self.calls
        h = self.up(x)  # product
        return x + h.tanh()  # activation


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(0.03)  # decode
        began = time.time()
        while MODE == "hang" and index == 5 and time.time() < began + 30:  # spin
            pass
        return index


def train():
    model = nn.Sequential(Block(), Block(), Block())
    if MODE == "recompile":
        for block in model:
            block.compile(backend="aot_eager")
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(64, 64)
    loader = None
    if MODE in ("fork", "spawn", "hang"):
        start = "spawn" if MODE == "spawn" else "fork"
        loader = iter(torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context=start))
    torch.autograd.set_detect_anomaly(MODE == "anomaly")
    own.stand_in_use_real_time()
    if injection := os.environ.get("CUDA_INJECTION64_PATH"):
        ctypes.CDLL(injection).InitializeInjection()
    own.launch_on_allocations_of(ctypes.c_size_t(4096))
    for step in range(12):
        if loader is not None:
            next(loader)  # load
        for _ in range(3):
            with torch.profiler.record_function("my model"):
                loss = model(batch).square().mean()  # loss
            loss.backward()
        optimizer.step()  # update
        optimizer.zero_grad()
        if MODE == "nested":
            torch.nested.nested_tensor([torch.ones(3), torch.ones(2)]).relu()
        if MODE == "gc":
            gc.collect()  # collect
        if MODE == "profile" and step == 8:
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
                model(batch[:1])
            assert any(each.name == "aten::linear" for each in profile.events())
    if MODE == "recompile":
        time.sleep(0.7)
    print(loss.item().hex(), torch.rand(1).item())


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    train()
