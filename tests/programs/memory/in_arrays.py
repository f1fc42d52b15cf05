"""Planted faults of memory in JAX and CuPy. usage: in_arrays.py CASE [EDIT [NUMBER]], as for in_pytorch.py."""

import os
import sys
import time

EDIT = sys.argv[2] if len(sys.argv) > 2 else ""
NUMBER = int(sys.argv[3]) if len(sys.argv) > 3 else 1
GIB = 2**30


def leak(arrays, step):
    state, history, began = arrays.ones((1024, 1024), arrays.float32), [], time.monotonic()
    while time.monotonic() - began < (6 if EDIT else 30):
        state = step(state)
        first = float(state[0, 0])
        history.append(first if EDIT else state)
        time.sleep(0.005)


def jax_leak():
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.03"
    import jax

    leak(jax.numpy, jax.jit(lambda state: jax.numpy.tanh(state @ state)))


def cupy_leak():
    import cupy

    cupy.get_default_memory_pool().set_limit(3 * GIB)
    leak(cupy, lambda state: cupy.tanh(state @ state))


def handles():
    import cupy
    from cupy_backends.cuda.libs import cublas

    state, began = cupy.ones(2**24), time.monotonic()
    while time.monotonic() - began < 6:
        handle = cublas.create()  # handles
        state = cupy.tanh(state)
        time.sleep(0.01)
        if EDIT:
            cublas.destroy(handle)


def jax_capped():
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.75")
    import jax

    limit = jax.devices()[0].memory_stats()["bytes_limit"] / float(os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"])
    parts = [jax.numpy.ones(int(0.1 * limit) // 4).block_until_ready() for _ in range(8)]  # jax_capped
    print(len(parts))


def jax_beside_cupy():
    import cupy
    import jax

    jax.numpy.ones(1024).block_until_ready()
    time.sleep(0.5)
    cupy.zeros(cupy.cuda.Device().mem_info[1] // 2, dtype=cupy.uint8)  # jax_beside_cupy


def cupy_capped():
    import cupy

    if not EDIT:
        cupy.get_default_memory_pool().set_limit(GIB)
    print(cupy.ones(2 * GIB, dtype=cupy.uint8).sum())  # cupy_capped


def cupy_too_large():
    import cupy

    whole = 3 * cupy.cuda.Device().mem_info[1]
    print(sum(float(cupy.ones(whole // NUMBER // 4, cupy.float32)[-1]) for _ in range(NUMBER)))  # cupy_too_large


globals()[sys.argv[1]]()
