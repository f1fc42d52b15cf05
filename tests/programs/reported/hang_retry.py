"""A data set that swaps a bad sample for another until one is good; two bad ones point at each other, and a worker spins."""

import torch
import torchvision
from common import *

BATCH = size(64, 2)
FIRST_BAD = BATCH * size(150, 5)


class Patches(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def read(self, i):
        return (
            None if i in (FIRST_BAD, FIRST_BAD + 1) else (torch.full((3, 96, 96), i % 255, dtype=torch.uint8), i % 10)
        )

    def __getitem__(self, i):
        tried, give_up = set(), time.time() + size(15, 1)  # the reproducer's own limit
        while (sample := self.read(i)) is None:  # cause
            tried.add(i)
            i = i + 2 if not fault and i ^ 1 in tried else i ^ 1
            assert time.time() < give_up, "would never have ended"
        return sample


fault = start()
with torch.device(DEV):
    model = torchvision.models.resnet18(num_classes=10).to(memory_format=torch.channels_last)
opt = torch.optim.SGD(model.parameters(), 0.01)
clock = Clock()
for step, (x, y) in enumerate(
    torch.utils.data.DataLoader(Patches(), BATCH, num_workers=size(4, 1), pin_memory=not TINY)
):
    x = (x.to(DEV, non_blocking=True) / 255).contiguous(memory_format=torch.channels_last)
    with amp():
        loss = torch.nn.functional.cross_entropy(model(x), y.to(DEV, non_blocking=True))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if not clock.tick() and step * BATCH > FIRST_BAD:
        break
clock.report()
