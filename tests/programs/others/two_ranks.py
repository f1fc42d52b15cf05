"""Two ranks of DistributedDataParallel on one GPU, with ranges and four accumulated batches."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import torch
from torch import nn

BATCHES, STEPS, WARM_UP = 4, 40, 3
rank = int(os.environ.setdefault("RANK", "0"))
store = sys.argv[2] if rank else os.path.join(tempfile.mkdtemp(), "store")
other = None if rank else subprocess.Popen([sys.executable, *sys.argv, store], env=os.environ | {"RANK": "1"})
# NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
os.environ |= {"NCCL_HOSTID": str(rank), "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
torch.distributed.init_process_group("nccl", f"file://{store}", world_size=2, rank=rank)

layers = (nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(4))
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to("cuda", torch.bfloat16))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
rows = torch.randn(32768, 1024, device="cuda", dtype=torch.bfloat16)
for step in range(WARM_UP + STEPS):
    if step == WARM_UP:
        torch.cuda.synchronize()
        began = time.perf_counter()
    for batch in range(BATCHES):
        with model.no_sync() if batch + 1 < BATCHES else contextlib.nullcontext(), torch.cuda.nvtx.range("batch"):
            with torch.profiler.record_function("loss"):
                loss = model(rows).square().mean()
            loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
if other:
    print(f"step_ms {(time.perf_counter() - began) * 1e3 / STEPS:.3f}")
torch.distributed.destroy_process_group()
if other:
    other.wait()
