"""A language model whose context grows fourfold part-way, by design. Nothing is at fault."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from account import CHANGE_AT, SECS, Account
from torch import nn


@dataclass
class Config:
    width: int = 512
    layers: int = 4
    vocab: int = 2048
    batch: int = 128
    short: int = 256
    long: int = 1024


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = (t.unflatten(2, (8, -1)).transpose(1, 2) for t in self.qkv(self.norm(x)).chunk(3, 2))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


gpu = torch.cuda.is_available()
device = "cuda" if gpu else "cpu"
cfg = Config() if gpu else Config(32, 1, 64, 4, 32, 128)
model = nn.Sequential(
    nn.Embedding(cfg.vocab, cfg.width),
    *(Block(cfg.width) for _ in range(cfg.layers)),
    nn.LayerNorm(cfg.width),
    nn.Linear(cfg.width, cfg.vocab),
).to(device)
opt = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
corpus = torch.randint(cfg.vocab, (4096, cfg.long + 1), device=device)

account = Account()
while account.elapsed < SECS:
    length = cfg.short if account.elapsed < CHANGE_AT else cfg.long
    tokens = corpus[torch.randint(len(corpus), (cfg.batch,), device=device), : length + 1]
    with torch.autocast(device, torch.bfloat16, enabled=gpu):
        loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
    opt.zero_grad()
    last_loss = loss.item()
    account.book("training")

print(f"loss {last_loss:.3f} at length {length}")
account.show()
