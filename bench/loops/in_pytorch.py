"""PyTorch loops, each with one fault or without it."""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import harness
import numpy as np
import torch
import torchvision
from torch import nn

Step = Callable[[Any], Any]
torch.set_num_threads(1)


def trainer(model: Any, autocast: bool = True) -> Step:
    torch.set_float32_matmul_precision("high")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)

    def step(batch: Any) -> Any:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast, cache_enabled=False):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def resnet() -> Any:
    return torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)


def images(count: int, size: int = 224, device: str = "cuda") -> Any:
    return torch.rand(count, 3, size, size, device=device).contiguous(memory_format=torch.channels_last)


def perceptron(layers: int, width: int) -> Any:
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(layers))).cuda()


def convolutions(layers: int, width: int) -> Any:
    inner = (nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.ReLU()) for _ in range(layers))
    return nn.Sequential(nn.Conv2d(3, width, 3, padding=1, bias=False), *inner).cuda()


def forever(step: Step, batch: Any) -> Iterator[None]:
    while True:
        step(batch)
        yield


class Augmented:
    def __len__(self) -> int:
        return 1 << 16

    def __getitem__(self, index: int) -> Any:
        return torch.from_numpy(
            np.random.default_rng(index).integers(0, 256, (3, 112, 112), dtype=np.uint8)[:, ::-1].copy()
        )


def input_stall(faulty: bool) -> Iterator[None]:
    step = trainer(resnet())
    for batch in torch.utils.data.DataLoader(Augmented(), 384, num_workers=0 if faulty else 8, pin_memory=True):
        pixels = batch.to("cuda", non_blocking=True).contiguous(memory_format=torch.channels_last)
        step(nn.functional.interpolate(pixels / 255, 256))
        yield


def launch_bound(faulty: bool) -> Iterator[None]:
    step, batch = trainer(perceptron(12, 512), autocast=False), torch.rand(256, 512, device="cuda")
    if faulty:
        yield from forever(step, batch)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step(batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(batch)
    yield from forever(lambda _: graph.replay(), None)


def host_sync(faulty: bool) -> Iterator[None]:
    model = resnet()
    step, batch = trainer(model), images(512)
    while True:
        step(batch)
        if faulty:
            norms = [(weights.norm().item(), weights.grad.norm().item()) for weights in model.parameters()]
        else:
            norms = [(weights.norm(), weights.grad.norm()) for weights in model.parameters()]
        assert norms
        yield


def pageable_copy(faulty: bool) -> Iterator[None]:
    step, batch = trainer(resnet()), images(512, device="cpu")
    if not faulty:
        batch = batch.pin_memory()
    yield from forever(lambda host: step(host.to("cuda", non_blocking=not faulty)), batch)


def allocation(faulty: bool) -> Iterator[None]:
    for _ in forever(trainer(resnet()), images(512)):
        if faulty:
            torch.cuda.empty_cache()
        yield


def jit_compiling(faulty: bool) -> Iterator[None]:
    torch._dynamo.reset()
    torch._dynamo.config.recompile_limit = 1000
    step = trainer(perceptron(6, 4096))
    normalise = torch.compile(lambda rows: (rows - rows.mean(1, keepdim=True)).tanh(), dynamic=False)
    for extra in itertools.count():
        step(normalise(torch.rand(16376 + extra if faulty else 16384, 4096, device="cuda")))
        yield


def jit_tuning(faulty: bool) -> Iterator[None]:
    step = trainer(convolutions(8, 64).to(memory_format=torch.channels_last))
    for extra in itertools.count():
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            step(images(128, 120 + extra if faulty else 128))
        yield


def cudnn_fallback(faulty: bool) -> Iterator[None]:
    step, batch = trainer(resnet()), images(256)
    while True:
        with torch.backends.cudnn.flags(enabled=not faulty):
            step(batch)
        yield


def precision(faulty: bool) -> Iterator[None]:
    step = trainer(perceptron(6, 4096), autocast=False)
    torch.set_float32_matmul_precision("highest" if faulty else "high")
    yield from forever(step, torch.rand(4096, 4096, device="cuda"))


def layout(faulty: bool) -> Iterator[None]:
    order = torch.contiguous_format if faulty else torch.channels_last
    yield from forever(
        trainer(convolutions(8, 64).to(memory_format=order)), images(128, 128).contiguous(memory_format=order)
    )


@contextlib.contextmanager
def beside(code: str, copies: int) -> Iterator[None]:
    """Other people's processes, which stop by themselves after a minute."""
    theirs = {name: value for name, value in os.environ.items() if "INJECTION" not in name}
    program = f"import time; end = time.time() + 60\n{code}"
    others = [
        subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=theirs) for _ in range(copies)
    ]
    try:
        for other in others:
            assert other.stdout is not None and other.stdout.readline()
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def shared_gpu(faulty: bool) -> Iterator[None]:
    code = (
        "import cupy; a = cupy.empty((8192, 8192), 'f'); a @ a; print(flush=True)\n"
        "while time.time() < end: a @ a; cupy.cuda.Device().synchronize()"
    )
    with beside(code, 1 if faulty else 0):
        yield from forever(trainer(resnet()), images(512))


def cpu_starved(faulty: bool) -> Iterator[None]:
    step, batch = trainer(resnet()), images(384)
    step(batch)
    cores = os.sched_getaffinity(0)
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {max(cores)})
    try:
        with beside("print(flush=True)\nwhile time.time() < end: pass", 4 if faulty else 0):
            yield from forever(step, batch)
    finally:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores)


if __name__ == "__main__":
    steps: dict[harness.Loop, int] = {
        input_stall: 24,
        launch_bound: 150,
        host_sync: 30,
        pageable_copy: 30,
        allocation: 20,
    }
    steps |= {jit_compiling: 6, jit_tuning: 6, cudnn_fallback: 8, precision: 15, layout: 30}
    harness.main(steps | {shared_gpu: 40, cpu_starved: 30}, torch.cuda.synchronize)
