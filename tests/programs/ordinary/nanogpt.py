"""A hand-written GPT-2 small, 8 x 1024 tokens. Variants: tf32 bf16 sdpa fused padvocab nosync upload compile graphs."""

import math

import torch
import torch.nn.functional as F
from common import *
from torch import nn

torch_setup()
B, T, C, H, V = size(8, 2), size(1024, 8), size(768, 24), 12, 50304 if on("padvocab") else 50257


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln1, self.qkv, self.proj = nn.LayerNorm(C), nn.Linear(C, 3 * C), nn.Linear(C, C)
        self.mlp = nn.Sequential(nn.LayerNorm(C), nn.Linear(C, 4 * C), nn.GELU(), nn.Linear(4 * C, C))
        self.register_buffer("mask", torch.ones(T, T).tril())

    def forward(self, x):
        q, k, v = (t.view(B, T, H, -1).transpose(1, 2) for t in self.qkv(self.ln1(x)).split(C, 2))
        if on("sdpa"):
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            y = (q @ k.transpose(-2, -1) / math.sqrt(C // H)).masked_fill(self.mask == 0, -math.inf).softmax(-1) @ v
        x = x + self.proj(y.transpose(1, 2).reshape(B, T, C))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(V, C), nn.Parameter(torch.zeros(T, C))
        self.blocks = nn.Sequential(
            *(Block() for _ in range(size(12, 1))), nn.LayerNorm(C), nn.Linear(C, V, bias=False)
        )

    def forward(self, x, y):
        return F.cross_entropy(self.blocks(self.tokens(x) + self.places).view(-1, V), y.view(-1))


corpus, model = torch.randint(50257, (1000000,)), GPT()
model = maybe_compile(model.to(DEVICE))
optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=on("fused") or None)
clock = Clock()
while True:
    starts = torch.randint(len(corpus) - T - 1, (B,))
    x, y = (torch.stack([corpus[i + shift : i + shift + T] for i in starts]) for shift in (0, 1))
    x, y = (t.pin_memory().to(DEVICE, non_blocking=True) if on("upload") and not TINY else t.to(DEVICE) for t in (x, y))
    with autocast():
        loss = model(x, y)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    last = loss.detach() if on("nosync") else loss.item()
    if clock.tick():
        break
