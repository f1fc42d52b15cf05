"""Compiled decoding whose cache counts its length in a Python int: it recompiles up to the limit, then runs eagerly."""

import os

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
import torch
import torch._dynamo
import torch._inductor.compile_fx
from common import *
from torch import nn
from torch.nn import functional as F

B, D, H, LONGEST = size(8, 1), size(1024, 32), 8, 256


def norm(x):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.up, self.down = (
            nn.Linear(a * D, b * D, bias=False) for a, b in ((1, 3), (1, 1), (1, 8), (4, 1))
        )
        self.register_buffer("kv", torch.zeros(2, B, H, LONGEST, D // H))
        self.register_buffer("slots", torch.arange(LONGEST))
        self.filled = 0 if fault else nn.Buffer(torch.zeros((), dtype=torch.long))  # cause

    def forward(self, x):
        qkv = self.qkv(norm(x)).view(B, 3, H, 1, -1).transpose(0, 1)
        at = self.filled % LONGEST
        self.kv.index_copy_(3, self.slots[:1] + at, qkv[1:])
        seen = F.scaled_dot_product_attention(qkv[0], self.kv[0], self.kv[1], (self.slots <= at)[None])
        self.filled += 1
        x = x + self.out(seen.reshape(B, D))
        gate, value = self.up(norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


fault = start()
with torch.device(DEV):
    model = nn.Sequential(*[Block() for _ in range(size(16, 2))]).bfloat16()
    x = torch.randn(B, D).bfloat16()
for block in model:
    block.compile(backend=size("inductor", "aot_eager"))
clock = Clock(warm=10)
with torch.no_grad():
    while clock.tick():
        x = norm(model(x))
clock.report()
