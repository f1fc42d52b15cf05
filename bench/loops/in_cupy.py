"""CuPy loops, each with one fault or without it."""

from collections.abc import Iterator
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


if __name__ == "__main__":
    harness.main({host_sync: 100, pageable_copy: 40, allocation: 60}, lambda: cupy.cuda.Device().synchronize())
