"""A steady regression, which part-way has to share the GPU with another process. None of its own lines is at fault."""

import atexit
import os
import subprocess
import sys

import torch
from account import CHANGE_AT, SECS, Account
from torch import nn

OTHER_JOB = """
import sys, time, torch
if sys.stdin.readline():
    end = time.monotonic() + float(sys.argv[1])
    a = torch.randn(8192, 8192, device="cuda").bfloat16() if torch.cuda.is_available() else torch.randn(256, 256)
    while time.monotonic() < end:
        for _ in range(20):
            b = a @ a
        b[0, 0].item()
"""

# Somebody else's job would not inherit the tools that watch this one.
theirs = {name: value for name, value in os.environ.items() if "INJECTION" not in name and "GPUGUARD" not in name}
other = subprocess.Popen(
    [sys.executable, "-c", OTHER_JOB, str(SECS - CHANGE_AT + 3)], stdin=subprocess.PIPE, env=theirs
)
atexit.register(other.wait)
atexit.register(other.kill)

gpu = torch.cuda.is_available()
device = "cuda" if gpu else "cpu"
width, batch = (4096, 8192) if gpu else (64, 64)
model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(6))).to(device)
optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
x, y = torch.randn(2, batch, width, device=device)

account = Account()
while account.elapsed < SECS:
    if account.elapsed > CHANGE_AT and not other.stdin.closed:
        other.stdin.write(b"\n")
        other.stdin.close()
    with torch.autocast(device, torch.bfloat16, enabled=gpu):
        loss = nn.functional.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    last_loss = loss.item()
    account.book("training")

print(f"loss {last_loss:.4f}")
account.show()
