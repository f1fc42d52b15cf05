"""PyTorch loops that keep the GPU waiting, each with one fault or without it."""

import contextlib
import gc
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import harness
import numpy as np
import torch
from models import convolutions, forever, images, perceptron, reset, resnet, rows, trainer
from torch import nn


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


def launch_bound(faulty: bool, layers: int = 12) -> Iterator[None]:
    step, batch = trainer(perceptron(layers, 512), autocast=False), torch.rand(256, 512, device="cuda")
    if faulty:
        yield from forever(step, batch)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step(batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(batch)
    yield from forever(lambda _: graph.replay(), None)


def tiny_model(faulty: bool) -> Iterator[None]:
    yield from launch_bound(faulty, 2)


def host_sync(faulty: bool) -> Iterator[None]:
    model = resnet()
    step, batch = trainer(model), images(384)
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


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    def confine(cores: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    allowed = os.sched_getaffinity(0)
    confine(set(sorted(allowed)[-count:]))
    try:
        yield
    finally:
        confine(allowed)


def cpu_starved(faulty: bool) -> Iterator[None]:
    step, batch = trainer(resnet()), images(384)
    step(batch)
    with on_cores(1), beside("print(flush=True)\nwhile time.time() < end: pass", 4 if faulty else 0):
        yield from forever(step, batch)


def data_loader(faulty: bool) -> Iterator[None]:
    step, dataset = trainer(resnet()), Augmented()
    batches: Any = torch.utils.data.DataLoader(dataset, 384, num_workers=8, pin_memory=True, persistent_workers=True)
    if faulty:
        batches = (torch.stack([dataset[i] for i in range(384)]) for _ in itertools.count())
    for batch in batches:
        pixels = batch.to("cuda", non_blocking=True).contiguous(memory_format=torch.channels_last)
        step(nn.functional.interpolate(pixels / 255, 256))
        yield


class Sorted(Augmented):
    def __getitem__(self, index: int) -> Any:
        return torch.from_numpy(np.sort(super().__getitem__(index).numpy(), axis=None).reshape(3, 112, 112))


def cheaper_loading(faulty: bool) -> Iterator[None]:
    step = trainer(resnet())
    with on_cores(3):
        for batch in torch.utils.data.DataLoader(Sorted() if faulty else Augmented(), 64, num_workers=3):
            step(batch.to("cuda", non_blocking=True).contiguous(memory_format=torch.channels_last) / 255)
            yield


def pin_memory(faulty: bool) -> Iterator[None]:
    step = trainer(resnet())
    dataset = torch.utils.data.TensorDataset(images(1, 224, "cpu").expand(1 << 16, -1, -1, -1))
    for (batch,) in torch.utils.data.DataLoader(dataset, 64, num_workers=8, pin_memory=not faulty):
        step(batch.to("cuda", non_blocking=not faulty).contiguous(memory_format=torch.channels_last))
        yield


def rollouts(faulty: bool) -> Iterator[None]:
    policy, states = perceptron(2, 64), np.zeros((256, 64), np.float32)
    step = trainer(policy, autocast=False)
    while True:
        for _ in range(16):
            with torch.no_grad():
                actions = policy(torch.from_numpy(states).cuda()).cpu().numpy()
            if faulty:
                states = np.stack([np.tanh(np.clip(s + a, -1, 1)) for s, a in zip(states, actions, strict=True)])
            else:
                states = np.tanh(np.clip(states + actions, -1, 1))
        for _ in range(4):
            step(rows(256, 64))
        yield


def graphs(faulty: bool) -> Iterator[None]:
    model = perceptron(12, 512)
    model = model if faulty else torch.compile(model, mode="reduce-overhead")
    yield from forever(trainer(model, autocast=False), rows(256, 512))


def small_blocks() -> Any:
    block = (nn.Sequential(nn.Linear(256, 256), nn.SiLU(), nn.Softsign(), nn.Tanhshrink()) for _ in range(8))
    return nn.Sequential(*block).cuda()


def accumulating(faulty: bool) -> Iterator[None]:
    model = small_blocks() if faulty else torch.compile(small_blocks())
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-4, fused=True), rows(256, 256)
    while True:
        for _ in range(4):
            model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def varying_shapes(faulty: bool) -> Iterator[None]:
    step = trainer(small_blocks() if faulty else torch.compile(small_blocks(), dynamic=True), autocast=False)
    for i in itertools.count():
        step(rows(200 + i * 37 % 400, 256))
        yield


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.cells = nn.LSTM(256, 256, 2, device="cuda")

    def forward(self, x: Any) -> Any:
        return self.cells(x)[0]


def recurrent(faulty: bool) -> Iterator[None]:
    model, batch = Recurrent(), rows(100, 16, 256)
    if not faulty:
        model = torch.cuda.make_graphed_callables(model, (batch,))
    yield from forever(trainer(model, autocast=False), batch)


def unfused_optimizer(faulty: bool) -> Iterator[None]:
    model = nn.ParameterList(rows(64) for _ in range(300))
    optimizer = torch.optim.AdamW(model.parameters(), fused=None if faulty else True)
    for each in model:
        each.grad = torch.ones_like(each)
    yield from forever(lambda _: optimizer.step(), None)


def uploads(faulty: bool) -> Iterator[None]:
    step, batch, scale = trainer(perceptron(1, 4096)), rows(4096, 4096), torch.ones(4096)
    while True:
        scaled = batch
        for _ in range(16):
            scaled = scaled * scale.to("cuda", non_blocking=not faulty)
        step(scaled)
        yield


def masks(faulty: bool) -> Iterator[None]:
    step, batch, values = trainer(perceptron(2, 4096)), rows(8192, 4096), rows(4096)
    while True:
        step(batch)
        for limit in np.linspace(0, 1, 16):
            mask = values > limit
            total = values[mask].sum() if faulty else torch.where(mask, values, 0).sum()
        assert total is not None
        yield


def growing(faulty: bool) -> Iterator[None]:
    """The mended run has PYTORCH_CUDA_ALLOC_CONF set."""
    torch.cuda.set_per_process_memory_fraction(8 * 2**30 / torch.cuda.get_device_properties(0).total_memory)
    for length in itertools.count(100 << 20, 1 << 19):
        assert rows(length).sum() is not None
        yield


def recompiling(faulty: bool) -> Iterator[None]:
    torch._dynamo.config.recompile_limit = 1000
    step = trainer(perceptron(6, 4096))
    normalise = torch.compile(lambda rows: (rows - rows.mean(1, keepdim=True)).tanh(), dynamic=not faulty)
    for extra in itertools.count():
        step(normalise(rows(16376 + extra, 4096)))
        yield


def tuning_off(faulty: bool) -> Iterator[None]:
    step = trainer(convolutions(8, 64).to(memory_format=torch.channels_last))
    torch.backends.cudnn.benchmark = faulty
    for extra in itertools.count():
        step(images(128, 100 + extra))
        yield


class Counting(nn.Module):  # type: ignore[misc]
    def __init__(self, calls: Any) -> None:
        super().__init__()
        self.scale, self.calls = nn.Parameter(rows(64)), calls

    def forward(self, x: Any) -> Any:
        self.calls += 1
        for _ in range(12):
            x = (x * self.scale + 1 / self.calls).tanh()
        return x


def counter(faulty: bool) -> Iterator[None]:
    step = trainer(torch.compile(Counting(0 if faulty else torch.zeros((), device="cuda"))), autocast=False)
    for _ in range(10):
        step(rows(64, 64))
    yield from forever(step, rows(64, 64))


def collecting(faulty: bool) -> Iterator[None]:
    for _ in forever(trainer(resnet()), images(256)):
        if faulty:
            gc.collect()
        yield


def host_code(faulty: bool) -> Iterator[None]:
    for i, _ in enumerate(forever(trainer(perceptron(6, 4096)), rows(8192, 4096))):
        if faulty or i % 100 == 0:
            time.sleep(0.02)
        yield


def anomalies(faulty: bool) -> Iterator[None]:
    with torch.autograd.set_detect_anomaly(faulty):
        yield from forever(trainer(resnet()), images(256))


def blocking(faulty: bool) -> Iterator[None]:
    """The faulty run has CUDA_LAUNCH_BLOCKING set."""
    yield from forever(trainer(resnet()), images(256))


if __name__ == "__main__":
    harness.main(globals(), torch.cuda.synchronize, reset)
