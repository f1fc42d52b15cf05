"""A mixture of experts that asks the GPU, expert by expert, which tokens are its own. The fix sorts once a layer."""

import torch
from common import *
from torch import nn

D, EXPERTS = size(768, 16), 8


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.router = nn.LayerNorm(D), nn.Linear(D, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(D, 4 * D), nn.SiLU(), nn.Linear(4 * D, D)) for _ in range(EXPERTS)
        )

    def forward(self, x):
        h, out = self.norm(x), x.clone()
        weight, choice = self.router(h).softmax(-1).topk(2)
        if fault:
            for e, expert in enumerate(self.experts):
                mine = choice == e
                if mine.any():  # cause
                    rows = mine.any(-1).nonzero()[:, 0]  # cause
                    out.index_add_(0, rows, expert(h[rows]) * weight[mine][:, None])  # cause
        else:
            order = choice.flatten().argsort()
            counts = nn.functional.one_hot(choice.flatten(), EXPERTS).sum(0).tolist()
            for expert, rows, w in zip(self.experts, (order // 2).split(counts), weight.flatten()[order].split(counts)):
                out.index_add_(0, rows, expert(h[rows]) * w[:, None])
        return out


fault = start()
with torch.device(DEV):
    model = nn.Sequential(*[Layer() for _ in range(size(8, 1))]).bfloat16()
    x = torch.randn(size(16384, 32), D).bfloat16()
opt = torch.optim.AdamW(model.parameters(), 1e-5, fused=not TINY)
clock = Clock()
while clock.tick():
    nn.functional.mse_loss(model(x), x.roll(1, 0)).backward()
    opt.step()
    opt.zero_grad()
clock.report()
