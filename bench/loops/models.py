"""What the PyTorch loops share."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torchvision
from torch import nn

Step = Callable[[Any], Any]
torch.set_num_threads(1)


def trainer(model: Any, autocast: bool = True, optimizer: Any = None) -> Step:
    torch.set_float32_matmul_precision("high")
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)

    def step(batch: Any) -> Any:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast, cache_enabled=False):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def learner(model: Any) -> Step:
    """It has no loss, whose own kernels could be fused."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-9, momentum=0.9, fused=True)

    def step(batch: Any) -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            output = model(batch)
        output.backward(output.detach())
        optimizer.step()

    return step


def resnet() -> Any:
    return torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)


def images(count: int, size: int = 224, device: str = "cuda") -> Any:
    return torch.rand(count, 3, size, size, device=device).contiguous(memory_format=torch.channels_last)


def rows(*sizes: int, dtype: Any = torch.float32) -> Any:
    return torch.rand(*sizes, device="cuda", dtype=dtype)


def perceptron(layers: int, width: int) -> Any:
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(layers))).cuda()


def convolutions(layers: int, width: int, kind: Any = nn.Conv2d) -> Any:
    inner = (nn.Sequential(kind(width, width, 3, padding=1, bias=False), nn.ReLU()) for _ in range(layers))
    return nn.Sequential(kind(3, width, 3, padding=1, bias=False), *inner).cuda()


class Layers(nn.Module):  # type: ignore[misc]
    """Each is a product, and then `function`."""

    def __init__(self, function: Step, count: int = 4, width: int = 1024, output: int = 0) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(nn.Linear(width, output or width, device="cuda") for _ in range(count))

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = self.function(layer(x))
        return x


def gelu_by_hand(x: Any) -> Any:
    return 0.5 * x * (1 + torch.tanh(0.79788 * (x + 0.044715 * x * x * x)))


def forever(step: Step, batch: Any) -> Iterator[None]:
    while True:
        step(batch)
        yield


def reset() -> None:
    """Undoes what a loop may have set."""
    torch._dynamo.reset()
    torch._dynamo.config.recompile_limit = 8
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.benchmark = False
    gc.collect()
    torch.cuda.empty_cache()
