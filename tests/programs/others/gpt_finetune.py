"""Evaluate a small GPT, then fine-tune it. Usage: gpt_finetune.py fault|fixed"""

import os
import sys
import time
from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

FIXED = {"fault": False, "fixed": True}[sys.argv[1]]
TINY = os.environ.get("TINY") == "1"
DEVICE = "cpu" if TINY else "cuda"


@dataclass
class Config:
    vocab: int = 8192
    width: int = 1024
    heads: int = 16
    layers: int = 6
    context: int = 1024
    micro_batch: int = 12
    accumulation: int = 4
    seconds: float = 4.0


def attention(q, k, v):
    scores = (q * q.size(-1) ** -0.5) @ k.transpose(-2, -1)
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, float("-inf")).softmax(-1) @ v


class Block(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        d, self.heads = cfg.width, cfg.heads
        self.ln1, self.ln2 = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.proj = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.mlp = nn.Sequential(nn.Linear(d, 4 * d), nn.GELU(), nn.Linear(4 * d, d))

    def forward(self, x):
        b, t, d = x.shape
        q, k, v = self.qkv(self.ln1(x)).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True) if FIXED else attention(q, k, v)  # cause
        x = x + self.proj(y.transpose(1, 2).reshape(b, t, d))
        return x + self.mlp(self.ln2(x))


class GPT(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.embed = nn.Embedding(cfg.vocab, cfg.width)
        self.position = nn.Parameter(0.02 * torch.randn(cfg.context, cfg.width))
        self.blocks = nn.ModuleList(Block(cfg) for _ in range(cfg.layers))
        self.norm = nn.LayerNorm(cfg.width)
        self.head = nn.Linear(cfg.width, cfg.vocab, bias=False)

    def forward(self, tokens):
        with torch.autocast(DEVICE, torch.bfloat16):
            x = self.embed(tokens[:, :-1]) + self.position
            for block in self.blocks:
                x = checkpoint(block, x, use_reentrant=False) if self.training else block(x)
            return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1), tokens[:, 1:].flatten())


def get_batch(data, cfg):
    return data[torch.randint(len(data), (cfg.micro_batch,), device=DEVICE)]


@torch.no_grad()
def evaluate(model, data, cfg):
    model.eval()
    losses, deadline = [], time.perf_counter() + cfg.seconds
    while not losses or time.perf_counter() < deadline:
        losses.append(model(get_batch(data, cfg)).item())
    return sum(losses) / len(losses)


def train(model, data, cfg):
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=not TINY)
    step = 0
    while step <= 3 or time.perf_counter() - start < cfg.seconds:
        if step == 3:
            if not TINY:
                torch.cuda.synchronize()
            start = time.perf_counter()
        for _ in range(cfg.accumulation):
            loss = model(get_batch(data, cfg))
            (loss / cfg.accumulation).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        step += 1
    if not TINY:
        torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    print(f"steps {step} train loss {loss.item():.3f}")
    print(f"step_ms {1000 * elapsed / (step - 3):.3f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    cfg = Config(64, 16, 2, 2, 8, 2, 2, 0.2) if TINY else Config()
    with torch.device(DEVICE):
        model = GPT(cfg)
        corpus = torch.randint(cfg.vocab, (2048, cfg.context + 1))
    print(f"baseline validation loss {evaluate(model, corpus[:256], cfg):.3f}", flush=True)
    train(model, corpus[256:], cfg)
