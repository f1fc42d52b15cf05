"""JAX loops, each with one fault or without it."""

import itertools
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
latest: list[Any] = [None]


def weights_of(layers: int, width: int) -> Any:
    return [jnp.eye(width) for _ in range(layers)]


def train(weights: Any, batch: Any) -> Any:
    def loss_of(weights: Any) -> Any:
        rows = batch
        for layer in weights:
            rows = jnp.tanh(rows @ layer)
        return jnp.mean(rows**2)

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    return [layer - 1e-3 * gradient for layer, gradient in zip(weights, gradients, strict=True)], loss


def launch_bound(faulty: bool) -> Iterator[None]:
    step = train if faulty else jax.jit(train)
    weights, batch = weights_of(8, 1024), jnp.ones((4096, 1024))
    while True:
        weights, latest[0] = step(weights, batch)
        yield


def host_sync(faulty: bool) -> Iterator[None]:
    step, largest = jax.jit(train), jax.jit(jnp.max)
    weights, batch = weights_of(8, 1024), jnp.ones((16384, 1024))
    while True:
        weights, latest[0] = step(weights, batch)
        assert [float(largest(layer)) if faulty else largest(layer) for layer in weights]
        yield


def jit(faulty: bool) -> Iterator[None]:
    step, centre = (
        jax.jit(train),
        jax.jit(lambda rows: jnp.zeros((16384, 1024)).at[: len(rows)].set(rows - rows.mean())),
    )
    weights = weights_of(8, 1024)
    for extra in itertools.count():
        weights, latest[0] = step(weights, centre(jnp.ones((16000 + extra if faulty else 16384, 1024))))
        yield


def precision(faulty: bool) -> Iterator[None]:
    step = jax.jit(train)
    weights, batch = weights_of(4, 4096), jnp.ones((4096, 4096))
    while True:
        with jax.default_matmul_precision("highest" if faulty else "tensorfloat32"):
            weights, latest[0] = step(weights, batch)
        yield


def steps(step: Any, weights: Any, batch: Any, each: int = 1) -> Iterator[None]:
    while True:
        weights, latest[0] = step(weights, batch)
        yield from [None] * each


def beyond_tf32(faulty: bool) -> Iterator[None]:
    dtype = jnp.float32 if faulty else jnp.bfloat16
    weights = [each.astype(dtype) for each in weights_of(4, 4096)]
    yield from steps(jax.jit(train), weights, jnp.ones((8192, 4096), dtype))


def float64(faulty: bool) -> Iterator[None]:
    with jax.enable_x64(faulty):
        yield from steps(jax.jit(train), weights_of(4, 4096), jnp.ones((4096, 4096)))


def attention(faulty: bool) -> Iterator[None]:
    def loss_of(weights: Any, x: Any) -> Any:
        for layer in weights:
            q, k, v = jnp.split((x @ layer).reshape(8, 1024, 48, 64), 3, 2)
            if faulty:
                seen = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8), v)
            else:
                seen = jax.nn.dot_product_attention(q, k, v, implementation="cudnn")
            x = seen.reshape(x.shape)
        return jnp.mean(x**2)

    def step(weights: Any, x: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(weights, x)
        return jax.tree.map(lambda layer, gradient: layer - 1e-3 * gradient, weights, gradients), loss

    weights = [jnp.eye(1024, 3072, dtype=jnp.bfloat16) for _ in range(3)]
    yield from steps(jax.jit(step), weights, jnp.ones((8, 1024, 1024), jnp.bfloat16))


def fusion(faulty: bool) -> Iterator[None]:
    def step(x: Any, _: Any) -> Any:
        x = 0.5 * x * (1 + jnp.tanh(0.79788 * (x + 0.044715 * x * x * x)))
        return x, x

    yield from steps(step if faulty else jax.jit(step), jnp.ones((16384, 8192)), None)


def short_steps(faulty: bool) -> Iterator[None]:
    def scanned(weights: Any, batches: Any) -> Any:
        return jax.lax.scan(train, weights, batches)

    if faulty:
        yield from steps(jax.jit(train), weights_of(8, 128), jnp.ones((128, 128)))
    yield from steps(jax.jit(scanned), weights_of(8, 128), jnp.ones((10, 128, 128)), each=10)


def slow_batch() -> Any:
    time.sleep(0.01)
    return np.ones((64, 1024), np.float32)


def loading(load: Any, is_ahead: bool) -> Iterator[Any]:
    with ThreadPoolExecutor(1) as pool:
        while not is_ahead:
            yield jax.device_put(load())
        coming = pool.submit(lambda: jax.device_put(load()))
        while True:
            batch, coming = coming.result(), pool.submit(lambda: jax.device_put(load()))
            yield batch


def input_stall(faulty: bool) -> Iterator[None]:
    step, weights = jax.jit(lambda weights, batch: train(weights, jnp.tile(batch, (640, 1)))), weights_of(8, 1024)
    for batch in loading(slow_batch, not faulty):
        weights, latest[0] = step(weights, batch)
        assert float(latest[0]) >= 0
        yield


def pageable_copy(faulty: bool) -> Iterator[None]:
    step, weights, host = jax.jit(train), weights_of(8, 1024), np.ones((16384, 1024), np.float32)
    kept = jax.device_put(host)
    while True:
        weights, latest[0] = step(weights, jax.device_put(host) if faulty else kept)
        yield


def allocation(faulty: bool) -> Iterator[None]:
    """The faulty run has XLA_PYTHON_CLIENT_ALLOCATOR set."""
    yield from steps(jax.jit(train), weights_of(8, 1024), jnp.ones((16384, 1024)))


if __name__ == "__main__":
    harness.main(globals(), lambda: jax.block_until_ready(latest))
