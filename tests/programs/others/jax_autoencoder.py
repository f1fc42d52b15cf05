"""Deep autoencoder in JAX and optax. Usage: jax_autoencoder.py fault|fixed"""

import os
import sys
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
import optax

FIXED = {"fault": False, "fixed": True}[sys.argv[1]]
TINY = os.environ.get("TINY") == "1"
BATCH, DIM, HIDDEN, SECONDS = (8, 8, 16, 0.2) if TINY else (4096, 512, 2048, 4.0)
SIZES = [DIM] + [HIDDEN] * 3 + [DIM] + [HIDDEN] * 3 + [DIM]
optimizer = optax.adamw(1e-4)


def init_params(rng):
    return [
        {
            "w": jnp.asarray(rng.standard_normal((m, n), dtype=np.float32) * (2 / m) ** 0.5),
            "b": jnp.asarray(np.zeros(n, np.float32)),
        }
        for m, n in zip(SIZES[:-1], SIZES[1:])
    ]


def reconstruction_loss(params, x):
    h = x
    for layer in params[:-1]:
        h = jax.nn.gelu(h @ layer["w"] + layer["b"])
    return jnp.mean((h @ params[-1]["w"] + params[-1]["b"] - x) ** 2)


def apply_gradients(params, opt_state, grads):
    updates, opt_state = optimizer.update(grads, opt_state, params)
    return optax.apply_updates(params, updates), opt_state


def main():
    rng = np.random.default_rng(0)
    params = init_params(rng)
    opt_state = optimizer.init(params)
    batches = [jnp.asarray(rng.standard_normal((BATCH, DIM), dtype=np.float32)) for _ in range(8)]
    loss_and_grads = jax.jit(jax.value_and_grad(reconstruction_loss))
    update = jax.jit(apply_gradients) if FIXED else apply_gradients  # cause

    step = 0
    while step <= 3 or time.perf_counter() - start < SECONDS:
        if step == 3:
            jax.block_until_ready(params)
            start = time.perf_counter()
        loss, grads = loss_and_grads(params, batches[step % len(batches)])
        params, opt_state = update(params, opt_state, grads)
        step += 1
    jax.block_until_ready(params)
    elapsed = time.perf_counter() - start
    print(f"steps {step} loss {float(loss):.4f}")
    print(f"step_ms {1000 * elapsed / (step - 3):.3f}")


if __name__ == "__main__":
    main()
