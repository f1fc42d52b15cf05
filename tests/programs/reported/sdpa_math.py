"""Grouped-query attention with very wide heads: no fused kernel takes enable_gqa there, so the full score matrix is built."""

import torch
from common import *
from torch import nn
from torch.nn import functional as F

D, HEAD, Q, KV = size(2048, 32), size(512, 8), 8, 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.RMSNorm(D),
            nn.Linear(D, (Q + 2 * KV) * HEAD, bias=False),
            nn.Linear(Q * HEAD, D, bias=False),
        )
        self.mlp = nn.Sequential(nn.RMSNorm(D), nn.Linear(D, 4 * D), nn.GELU(), nn.Linear(4 * D, D))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (-1, HEAD)).transpose(1, 2).split([Q, KV, KV], 1)
        if not fault:
            k, v = k.repeat_interleave(Q // KV, 1), v.repeat_interleave(Q // KV, 1)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=fault)  # cause
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


fault = start()
with torch.device(DEV):
    model = nn.Sequential(*[Block() for _ in range(size(4, 1))]).bfloat16()
    x = torch.randn(2, size(4096, 8), D).bfloat16()
opt = torch.optim.AdamW(model.parameters(), 1e-5, fused=not TINY)
clock = Clock()
while clock.tick():
    F.mse_loss(model(x)[:, :-1], x[:, 1:]).backward()
    opt.step()
    opt.zero_grad()
clock.report()
print("peak GB", 0 if TINY else torch.cuda.max_memory_allocated() / 1e9, file=sys.stderr)
