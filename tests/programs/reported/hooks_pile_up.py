"""Feature visualisation, frame after frame: each frame hooks every layer and never unhooks, so steps get ever slower."""

import torch
import torchvision
from common import *


class Tap:
    def __init__(self, layer):
        self.handle = layer.register_forward_hook(self.keep)  # cause

    def keep(self, layer, inputs, output):
        self.layer, self.output = layer, output


def render(image):
    taps = {name: Tap(layer) for name, layer in model.named_modules()}
    opt = torch.optim.Adam([image.requires_grad_()], 0.05)
    for _ in range(2):  # few steps a frame, so that seconds stand for a long session
        model(image)
        opt.zero_grad()
        (-taps["inception4d"].output[:, 7].mean()).backward()
        opt.step()
    if not fault:
        for tap in taps.values():
            tap.handle.remove()
    return image.detach()


fault = start()
with torch.device(DEV):
    model = torchvision.models.googlenet(aux_logits=False, init_weights=False).eval().requires_grad_(False)
    frame = torch.rand(size((8, 3, 224, 224), (1, 3, 32, 32)))
clock = Clock(per=2)
while clock.tick():
    frame = render(frame)
clock.report()
