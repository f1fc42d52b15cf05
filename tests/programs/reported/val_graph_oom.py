"""Super-resolution: validation runs with autograd on, and its running sum keeps every batch's activations."""

import torch
from common import *
from torch import nn

fault = start()
with torch.device(DEV):
    body = [m for _ in range(size(16, 1)) for m in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())]
    model = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), *body, nn.Conv2d(64, 12, 3, padding=1), nn.PixelShuffle(2))
    model.to(memory_format=torch.channels_last)
    sharp = torch.rand(size(32, 1), 3, *size((384, 384), (16, 16))).contiguous(memory_format=torch.channels_last)
opt = torch.optim.Adam(model.parameters(), 1e-4)


def error():
    with amp():
        return nn.functional.mse_loss(model(nn.functional.avg_pool2d(sharp, 2)), sharp)


clock = Clock()
while clock.tick():
    opt.zero_grad()
    error().backward()
    opt.step()
try:
    model.eval()
    total = 0
    with torch.set_grad_enabled(fault):
        for _ in range(size(100, 3)):
            total += error()  # cause
    print("validation", total.item())
finally:
    clock.report()
