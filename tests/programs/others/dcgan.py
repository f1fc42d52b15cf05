"""DCGAN on 64x64 images held on the device. Usage: dcgan.py fault|fixed"""

import itertools
import os
import sys
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

FIXED = {"fault": False, "fixed": True}[sys.argv[1]]
TINY = os.environ.get("TINY") == "1"
BATCH, NGF, NDF, IMAGES, SECONDS = (2, 2, 2, 8, 0.2) if TINY else (512, 128, 64, 8192, 4.0)
NZ = 128
device = torch.device("cpu" if TINY else "cuda")


def up(cin, cout, stride=2, padding=1):
    return [nn.ConvTranspose2d(cin, cout, 4, stride, padding, bias=False), nn.BatchNorm2d(cout), nn.ReLU(True)]


def down(cin, cout):
    return [nn.Conv2d(cin, cout, 4, 2, 1, bias=False), nn.BatchNorm2d(cout), nn.LeakyReLU(0.2, True)]


def bce(logits, label):
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))


def now():
    if not TINY:
        torch.cuda.synchronize()
    return time.perf_counter()


class Trainer:
    def __init__(self):
        self.G = nn.Sequential(
            *up(NZ, NGF * 8, 1, 0),
            *up(NGF * 8, NGF * 4),
            *up(NGF * 4, NGF * 2),
            *up(NGF * 2, NGF),
            nn.ConvTranspose2d(NGF, 3, 4, 2, 1),
            nn.Tanh(),
        ).to(device, memory_format=torch.channels_last)
        self.D = nn.Sequential(
            nn.Conv2d(3, NDF, 4, 2, 1),
            nn.LeakyReLU(0.2, True),
            *down(NDF, NDF * 2),
            *down(NDF * 2, NDF * 4),
            *down(NDF * 4, NDF * 8),
            nn.Conv2d(NDF * 8, 1, 4),
        ).to(device, memory_format=torch.channels_last)
        self.opt_g = torch.optim.Adam(self.G.parameters(), 2e-4, betas=(0.5, 0.999))
        self.opt_d = torch.optim.Adam(self.D.parameters(), 2e-4, betas=(0.5, 0.999))

    def sample(self):
        return self.G(torch.randn(BATCH, NZ, 1, 1, device=device))

    def discriminator_step(self, real):
        self.D.requires_grad_(True)
        self.opt_d.zero_grad()
        fake = self.sample().detach() if FIXED else self.sample()  # cause
        loss = bce(self.D(real), 0.9) + bce(self.D(fake), 0.0)
        loss.backward()
        self.opt_d.step()
        return loss.detach()

    def generator_step(self):
        self.D.requires_grad_(False)
        self.opt_g.zero_grad()
        loss = bce(self.D(self.sample()), 1.0)
        loss.backward()
        self.opt_g.step()
        return loss.detach()

    def fit(self, images):
        for i in itertools.count():
            if i == 3:
                start = now()
            real = images[torch.randint(len(images), (BATCH,), device=device)]
            loss_d = self.discriminator_step(real.contiguous(memory_format=torch.channels_last))
            loss_g = self.generator_step()
            if i >= 3 and time.perf_counter() - start > SECONDS:
                break
        elapsed = now() - start
        print(f"iterations {i + 1} loss_d {loss_d.item():.3f} loss_g {loss_g.item():.3f}")
        print(f"step_ms {1000 * elapsed / (i - 2):.3f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    blobs = F.interpolate(torch.randn(IMAGES, 3, 8, 8, device=device), size=64, mode="bilinear").tanh_()
    Trainer().fit(blobs)
