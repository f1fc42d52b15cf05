"""PyTorch loops that keep the GPU busy with needless work, each with one fault or without it."""

import math
from collections.abc import Iterator
from typing import Any

import harness
import torch
from models import Layers, convolutions, forever, gelu_by_hand, images, learner, perceptron, reset, rows, trainer
from torch import nn
from torch.nn import functional


def precision(faulty: bool) -> Iterator[None]:
    step = trainer(perceptron(24, 1024), autocast=False)
    torch.set_float32_matmul_precision("highest" if faulty else "high")
    yield from forever(step, rows(2048, 1024))


def autocast(faulty: bool) -> Iterator[None]:
    step = trainer(perceptron(6, 4096), autocast=not faulty)
    torch.set_float32_matmul_precision("highest")
    yield from forever(step, rows(4096, 4096))


def beyond_tf32(faulty: bool) -> Iterator[None]:
    yield from forever(trainer(perceptron(6, 4096), autocast=not faulty), rows(8192, 4096))


def float16(faulty: bool) -> Iterator[None]:
    model, batch = perceptron(6, 4096), rows(4096, 4096)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, fused=True)
    scaler = torch.amp.GradScaler(enabled=not faulty)
    while True:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16, enabled=not faulty):
            loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield


def float64(faulty: bool) -> Iterator[None]:
    step, batch, scale = trainer(perceptron(1, 1024)), rows(65536, 1024), rows(1024, dtype=torch.float64)
    while True:
        features = batch * (scale if faulty else scale.float())
        step((features.sin() + features.cos()).float())
        yield


def heads(x: Any, size: int = 64) -> Any:
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def attention(faulty: bool) -> Iterator[None]:
    hidden = torch.ones(1024, 1024, device="cuda", dtype=torch.bool).triu(1)

    def attend(x: Any) -> Any:
        q, k, v = heads(x).chunk(3, 1)
        if faulty:
            seen = (q @ k.transpose(-2, -1) / 8).masked_fill(hidden, -math.inf).softmax(-1) @ v
        else:
            seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return seen.transpose(1, 2).flatten(2)

    yield from forever(trainer(Layers(attend, output=3072)), rows(16, 1024, 1024))


def attention_fallback(faulty: bool) -> Iterator[None]:
    def attend(x: Any) -> Any:
        q, k, v = (each.flatten(0, 1) if faulty else each for each in heads(x).chunk(3, 1))
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return seen.view(len(x), 16, -1, 64).transpose(1, 2).flatten(2)

    yield from forever(trainer(Layers(attend, output=3072)), rows(8, 1024, 1024))


def attention_weights(faulty: bool) -> Iterator[None]:
    layer = nn.MultiheadAttention(1024, 16, batch_first=True, device="cuda")
    model = Layers(lambda x: layer(x, x, x, need_weights=faulty)[0], 3)
    model.add_module("attention", layer)
    yield from forever(trainer(model), rows(16, 1024, 1024))


def alignment(faulty: bool) -> Iterator[None]:
    model = nn.Sequential(perceptron(4, 2048), nn.Linear(2048, 30001 if faulty else 30016, device="cuda"))
    yield from forever(trainer(model), rows(8192, 2048))


def fusion(faulty: bool) -> Iterator[None]:
    model = Layers(gelu_by_hand, width=2048)
    yield from forever(learner(model if faulty else torch.compile(model)), rows(16384, 2048))


def loose_fusion(faulty: bool) -> Iterator[None]:
    step, batch = learner(perceptron(2, 2048)), rows(32768, 2048)
    prepare = gelu_by_hand if faulty else torch.compile(gelu_by_hand)
    yield from forever(lambda x: step(prepare(x)), batch)


def optimizer_passes(faulty: bool) -> Iterator[None]:
    model = perceptron(6, 8192)
    optimizer = torch.optim.AdamW(model.parameters(), fused=None if faulty else True)
    yield from forever(trainer(model, optimizer=optimizer), rows(1024, 8192))


def underfilled(faulty: bool) -> Iterator[None]:
    """A mended pass has 16 times the samples, and counts as 16 steps."""
    times = 1 if faulty else 16
    query, memory = rows(times, 8, 64, 64, dtype=torch.bfloat16), rows(times, 8, 32768, 64, dtype=torch.bfloat16)
    while True:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
            for _ in range(4):
                query = functional.scaled_dot_product_attention(query, memory, memory)
        query = query.tanh()
        yield from [None] * times


def indexing(faulty: bool) -> Iterator[None]:
    table, kinds = nn.Parameter(rows(8, 1024)), torch.randint(8, (32768,), device="cuda")
    model = Layers(lambda x: x + (table[kinds] if faulty else torch.index_select(table, 0, kinds)), 2, 1024)
    model.table = table
    yield from forever(trainer(model), rows(32768, 1024))


def upsampling(faulty: bool) -> Iterator[None]:
    def enlarge(x: Any) -> Any:
        return functional.interpolate(x, scale_factor=2, mode="bicubic")

    resize, batch = enlarge if faulty else torch.compile(enlarge), rows(256, 256, 14, 14)
    step = trainer(perceptron(2, 784))
    yield from forever(lambda x: step(resize(x).view(-1, 784)), batch)


def short_rows(faulty: bool) -> Iterator[None]:
    def normalise(x: Any) -> Any:
        return functional.layer_norm(x, (8,))

    prepare, step = normalise if faulty else torch.compile(normalise), learner(perceptron(2, 2048))
    yield from forever(lambda x: step(prepare(x).view(-1, 2048)), rows(1 << 22, 8))


def layout(faulty: bool) -> Iterator[None]:
    order = torch.contiguous_format if faulty else torch.channels_last
    batch = images(128, 128).contiguous(memory_format=order)
    yield from forever(trainer(convolutions(8, 64).to(memory_format=order)), batch)


def layout_3d(faulty: bool) -> Iterator[None]:
    order = torch.contiguous_format if faulty else torch.channels_last_3d
    batch = rows(16, 3, 32, 64, 64).contiguous(memory_format=order)
    yield from forever(trainer(convolutions(8, 64, nn.Conv3d).to(memory_format=order)), batch)


def layout_1d(faulty: bool) -> Iterator[None]:
    model, batch = convolutions(8, 128, nn.Conv1d), rows(64, 3, 16384)
    if not faulty:
        model = convolutions(8, 128, lambda a, b, size, **_: nn.Conv2d(a, b, (1, size), padding=(0, 1), bias=False))
        model, batch = (each.to(memory_format=torch.channels_last) for each in (model, batch.unsqueeze(2)))
    yield from forever(trainer(model), batch)


if __name__ == "__main__":
    harness.main(globals(), torch.cuda.synchronize, reset)
