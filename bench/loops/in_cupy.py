"""CuPy loops, each with one fault or without it."""

import importlib
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import cupyx
import harness
import numpy as np


def diffused(field: Any) -> Any:
    inner = field[1:-1, 1:-1]
    inner += 0.1 * (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2] - 4 * inner)
    return field


def host_sync(faulty: bool) -> Iterator[None]:
    field, probes = cupy.ones((6000, 6000), "f"), range(100, 5900, 200)
    while True:
        diffused(field)
        assert [float(field[row, row]) if faulty else field[row, row].copy() for row in probes]
        yield


def pageable_copy(faulty: bool) -> Iterator[None]:
    host = np.empty((4096, 4096), "f") if faulty else cupyx.empty_pinned((4096, 4096), "f")
    host[:] = 1
    field = cupy.empty_like(host)
    while True:
        field.set(host)
        for _ in range(8):
            diffused(field)
        yield


def allocation(faulty: bool) -> Iterator[None]:
    field = cupy.ones((6000, 6000), "f")
    while True:
        diffused(field)
        if faulty:
            cupy.get_default_memory_pool().free_all_blocks()
        yield


def multiplying(matrix: Any) -> Iterator[None]:
    while True:
        assert cupy.tanh(matrix @ matrix) is not None
        yield


def precision(faulty: bool) -> Iterator[None]:
    """The mended run has CUPY_TF32 set."""
    yield from multiplying(cupy.eye(4096, dtype="f"))


def batched(faulty: bool) -> Iterator[None]:
    """Both runs have CUPY_TF32 set."""
    matrices = cupy.ones((8, 2048, 2048), "f")
    while True:
        assert cupy.tanh(matrices @ matrices if faulty else cupy.stack([each @ each for each in matrices])) is not None
        yield


def float16(faulty: bool) -> Iterator[None]:
    """Both runs have CUPY_TF32 set."""
    yield from multiplying(cupy.eye(8192, dtype="f" if faulty else "e"))


def float64(faulty: bool) -> Iterator[None]:
    field, scale = cupy.ones((8192, 8192), "f"), cupy.ones(8192, "d" if faulty else "f")
    while True:
        field = cupy.sin(field * scale).astype("f", copy=False)
        yield


def attention(faulty: bool) -> Iterator[None]:
    x = cupy.ones((4, 16, 1024, 64), "f")
    torch: Any = None if faulty else importlib.import_module("torch")
    while True:
        for _ in range(3):
            if faulty:
                scores = x @ x.transpose(0, 1, 3, 2)
                weights = cupy.exp(scores - scores.max(-1, keepdims=True))
                x = weights / weights.sum(-1, keepdims=True) @ x
            else:
                shared = torch.from_dlpack(x)
                x = cupy.from_dlpack(torch.nn.functional.scaled_dot_product_attention(shared, shared, shared))
        x = cupy.tanh(x)
        yield


def alignment(faulty: bool) -> Iterator[None]:
    yield from multiplying(cupy.eye(4097 if faulty else 4160, dtype="e"))


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + cupy.tanh(0.79788 * (x + 0.044715 * x * x * x)))


def fusion(faulty: bool) -> Iterator[None]:
    activate, x = gelu if faulty else cupy.fuse(gelu), cupy.ones((8192, 8192), "f")
    while True:
        assert activate(x) is not None
        yield


def fused_reduction(faulty: bool) -> Iterator[None]:
    def beyond_limit(squares: Any, limit: Any) -> Any:
        return cupy.sum(squares, axis=1) > limit

    def sum_of_rows(squares: Any) -> Any:
        return cupy.sum(squares, axis=1)

    beyond, row_sum = cupy.fuse(beyond_limit), cupy.fuse(sum_of_rows)
    position, limit = cupy.ones((4_000_000, 2)), cupy.ones(4_000_000)
    while True:
        squares = position * position
        assert (beyond(squares, limit) if faulty else row_sum(squares) > limit) is not None
        yield


def scatter(faulty: bool) -> Iterator[None]:
    bins, values = cupy.arange(1 << 24, dtype="i") % 4, cupy.ones(1 << 24, "f")
    spread = cupy.arange(1 << 24, dtype="i") // 4 % 4096 * 4 + bins
    while True:
        sums = cupy.zeros(4 if faulty else 4 * 4096, "f")
        cupyx.scatter_add(sums, bins if faulty else spread, cupy.sin(values))
        assert sums.reshape(-1, 4).sum(0) is not None
        yield


def launch_bound(faulty: bool) -> Iterator[None]:
    field = cupy.ones((64, 64), "f")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        diffused(field)
        stream.begin_capture()
        diffused(field)
        graph = stream.end_capture()
        while True:
            diffused(field) if faulty else graph.launch()
            yield


def small_products(faulty: bool) -> Iterator[None]:
    activate, x = gelu if faulty else cupy.fuse(gelu), cupy.ones((64, 64), "f")
    while True:
        assert activate(x @ x) is not None
        yield


def input_stall(faulty: bool) -> Iterator[None]:
    def load() -> Any:
        time.sleep(0.005)
        return np.ones(6000, "f")

    field = cupy.ones((6000, 6000), "f")
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(load)
        while True:
            batch = load() if faulty else coming.result()
            coming = coming if faulty else pool.submit(load)
            field[0].set(batch)
            assert float((field @ field)[0, 0]) > 0
            yield


def jit(faulty: bool) -> Iterator[None]:
    kept, x = cupy.ElementwiseKernel("T x, T by", "T y", "y = x + by", "shift"), cupy.ones((8192, 8192), "f")
    for by in itertools.count(time.time_ns() % 1_000_000):
        cupy.ElementwiseKernel("T x", "T y", f"y = x + {by}", "shift")(x, x) if faulty else kept(x, by, x)
        assert cupy.tanh(x) is not None
        yield


if __name__ == "__main__":
    harness.main(globals(), lambda: cupy.cuda.Device().synchronize(), cupy.get_default_memory_pool().free_all_blocks)
