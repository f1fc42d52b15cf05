"""The job of bench/pulse_costs.py. It obeys lines from a socket, as some launchers keep standard output to themselves.

usage: python3 steady_steps.py SOCKET [traceml]

A loop's name sets that loop up, and an empty line times a turn of it. Each answer is a step's seconds.
"""

import contextlib
import gc
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

# Without a GPU the sizes are those of a toy, which is enough to try the script.
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
# A recording of one second must be well over before anything is timed.
SETTLING_SECONDS = 4


class Loop(NamedTuple):
    model: Any
    optimizer: Any
    loss: Callable[[], Any]
    autocast: bool
    steps_in_turn: int


def gpt2() -> Loop:
    model = GPT2LMHeadModel(GPT2Config() if ON_GPU else GPT2Config(n_layer=1, n_embd=12, vocab_size=100))
    tokens = torch.randint(100, (1, 128), device=DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    return Loop(model, optimizer, lambda: model(input_ids=tokens, labels=tokens).loss, True, 4)


def gpu_bound() -> Loop:
    """It has few and wide layers, so that even a slow host stays well ahead, and a dozen copies fit on one GPU."""
    layers, width, sizes = (4, 1536, (20, 512)) if ON_GPU else (1, 12, (2, 16))
    model = nn.Sequential(
        *(nn.TransformerEncoderLayer(width, 12, 4 * width, 0, batch_first=True, norm_first=True) for _ in range(layers))
    )
    batch = torch.randn(*sizes, width, device=DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
    return Loop(model, optimizer, lambda: model(batch).square().mean(), True, 4)


def short() -> Loop:
    """It is `launch_bound:faulty` of in_pytorch.py, which does not hand out the model that TraceML asks for."""
    width = 512 if ON_GPU else 8
    model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(12)))
    batch = torch.rand(256, width, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
    return Loop(model, optimizer, lambda: model(batch).square().mean(), False, 32)


def set_up(name: str) -> Loop:
    gc.collect()
    torch.cuda.empty_cache()
    with torch.device(DEVICE):
        return {"gpt2": gpt2, "gpu_bound": gpu_bound, "short": short}[name]()


def mean_step(loop: Loop, count: int, around_step: Callable[[Any], Any]) -> float:
    began = time.perf_counter()
    for _ in range(count):
        with around_step(loop.model):
            loop.optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=loop.autocast and ON_GPU):
                loss = loop.loss()
            loss.backward()
            loop.optimizer.step()
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / count


def main() -> None:
    around_step: Callable[[Any], Any] = contextlib.nullcontext
    if "traceml" in sys.argv[2:]:
        import traceml_ai

        traceml_ai.init(mode="auto")
        around_step = traceml_ai.trace_step
    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("high")
    torch.manual_seed(0)

    # An optimizer imports much when it is first made, which would otherwise fill the recording.
    torch.optim.SGD([torch.zeros(1)]).zero_grad()
    loop = set_up("short")
    settled = time.monotonic() + SETTLING_SECONDS
    while time.monotonic() < settled:
        mean_step(loop, 8, around_step)

    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        connection.sendall(b"0\n")
        for line in connection.makefile():
            if name := line.strip():
                del loop
                loop = set_up(name)
                # gpuguard looks closely at the first hundred thousand allocations of a process.
                seconds = mean_step(loop, 50 if name == "gpt2" else 3, around_step)
            else:
                # The caches are cold after the others' turns.
                mean_step(loop, loop.steps_in_turn // 4, around_step)
                seconds = mean_step(loop, loop.steps_in_turn, around_step)
            connection.sendall(f"{seconds}\n".encode())


if __name__ == "__main__":
    main()
