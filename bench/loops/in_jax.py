"""JAX loops, each with one fault or without it."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp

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


if __name__ == "__main__":
    harness.main({launch_bound: 40, host_sync: 100, jit: 12, precision: 20}, lambda: jax.block_until_ready(latest))
