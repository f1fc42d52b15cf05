"""Train a small ResNet on augmented photos. Usage: photo_classifier.py fault|fixed"""

import os
import random
import sys
import time

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

FIXED = {"fault": False, "fixed": True}[sys.argv[1]]
TINY = os.environ.get("TINY") == "1"
BATCH, PHOTO, SIZE, WIDTH, SECONDS = (2, 48, 16, 4, 0.2) if TINY else (32, 320, 96, 64, 4.0)
CLASSES = 16


class Photos(Dataset):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.photos = [
            Image.fromarray(rng.integers(0, 256, (12, 12, 3), dtype=np.uint8)).resize((PHOTO, PHOTO), Image.BICUBIC)
            for _ in range(64)
        ]

    def __len__(self):
        return 200_000

    def shrink(self, img):
        return img.resize((SIZE, SIZE), Image.BILINEAR)

    def augment(self, img):
        if random.random() < 0.5:
            img = ImageOps.mirror(img)
        img = img.rotate(random.uniform(-20, 20), Image.BILINEAR)
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            img = enhancer(img).enhance(random.uniform(0.7, 1.3))
        return img.filter(ImageFilter.GaussianBlur(random.uniform(0.002, 0.01) * img.width))

    def __getitem__(self, i):
        img = self.photos[i % len(self.photos)]
        img = self.augment(self.shrink(img)) if FIXED else self.shrink(self.augment(img))  # cause
        return torch.from_numpy(np.array(img)), i % CLASSES


class Residual(nn.Module):
    def __init__(self, cin, cout):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(cin, cout, 3, 2, 1, bias=False),
            nn.BatchNorm2d(cout),
            nn.ReLU(True),
            nn.Conv2d(cout, cout, 3, 1, 1, bias=False),
            nn.BatchNorm2d(cout),
        )
        self.skip = nn.Conv2d(cin, cout, 1, 2)

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def main():
    torch.manual_seed(0)
    device = "cpu" if TINY else "cuda"
    loader = DataLoader(Photos(), batch_size=BATCH, shuffle=True, num_workers=2, pin_memory=not TINY, drop_last=True)
    model = nn.Sequential(
        nn.Conv2d(3, WIDTH, 3, 1, 1, bias=False),
        nn.BatchNorm2d(WIDTH),
        nn.ReLU(True),
        Residual(WIDTH, 2 * WIDTH),
        Residual(2 * WIDTH, 4 * WIDTH),
        Residual(4 * WIDTH, 8 * WIDTH),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8 * WIDTH, CLASSES),
    ).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-4)

    for step, (images, labels) in enumerate(tqdm(loader, mininterval=1.0), 1):
        images = images.to(device, non_blocking=True).permute(0, 3, 1, 2) / 127.5 - 1
        labels = labels.to(device, non_blocking=True)
        with torch.autocast(device, torch.bfloat16, enabled=not TINY):
            loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 3:
            if not TINY:
                torch.cuda.synchronize()
            start = time.perf_counter()
        elif step > 3 and time.perf_counter() - start > SECONDS:
            if not TINY:
                torch.cuda.synchronize()
            elapsed = time.perf_counter() - start
            break
    print(f"steps {step} loss {loss.item():.3f}")
    print(f"step_ms {1000 * elapsed / (step - 3):.3f}")


if __name__ == "__main__":
    main()
