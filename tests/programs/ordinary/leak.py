"""Keeps each step's hidden states for a later plot, so it leaks 38 MiB a step and dies at a 14 GiB cap. Variants: fixed compile graphs."""

import timm
import torch
from common import *

torch_setup()
model = timm.create_model("vit_small_patch16_224", **size({}, dict(depth=1, img_size=32)))
if not TINY:
    torch.cuda.set_per_process_memory_fraction(14 * 2**30 / torch.cuda.get_device_properties(0).total_memory)
model.to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
images, labels = (
    torch.randn(size(128, 2), 3, *size((224, 224), (32, 32)), device=DEVICE),
    torch.randint(1000, (size(128, 2),), device=DEVICE),
)
clock, features, forward_features = Clock(), [], maybe_compile(model.forward_features)
while True:
    with torch.autocast(DEVICE, torch.bfloat16, enabled=not TINY):
        hidden = forward_features(images)
        loss = torch.nn.functional.cross_entropy(model.forward_head(hidden), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    features.append(
        hidden.detach()[:, 0].clone() if on("fixed") else hidden.detach()[:, 0]
    )  # a view holds the whole tensor
    if clock.tick() and (on("fixed") or TINY):
        break
