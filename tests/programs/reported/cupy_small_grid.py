"""A particle simulation: fusing a row sum with the comparison after it gives a kernel of a few blocks."""

from common import *

if TINY:
    import numpy as cp

    fuse = lambda f: f
else:
    import cupy as cp

    fuse = cp.fuse


@fuse
def escaped_fused(squares, limit):
    return cp.sum(squares, axis=1) > limit  # cause


@fuse
def row_sum(squares):
    return cp.sum(squares, axis=1)


fault = start()
N = size(400_000, 100)
position, velocity, limit = cp.random.random((N, 2)), cp.random.random((N, 2)) - 0.5, 1 + cp.random.random(N)
clock = Clock(warm=1, per=10, events=False)
while clock.tick():
    for _ in range(10):
        position += 0.01 * velocity
        squares = position * position
        escaped = escaped_fused(squares, limit) if fault else row_sum(squares) > limit
        velocity = cp.where(escaped[:, None], -velocity, velocity)
    float(escaped.mean())  # logged every tenth step
clock.report()
