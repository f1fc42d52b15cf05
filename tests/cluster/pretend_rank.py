"""One of two ranks on the stand-in CUPTI, for scripts/clusters. Rank 1 is at fault. usage: pretend_rank.py hang|slow"""

import ctypes
import os
import sys
import time

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
# This is finite, so that a rank that nobody kills still ends.
STALL_SECONDS = 60

rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
cupti = ctypes.CDLL("libcupti.so.13")
cupti.stand_in_use_real_time()
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()


def launch(kernel, milliseconds):
    cupti.stand_in_launch(kernel.encode(), ctypes.c_int64(milliseconds * 1_000_000))


def step(late_ms=0, waiting_ms=0):
    launch("forward", 4)
    launch("loss", 1)
    launch("backward", 4 + late_ms)
    launch(ALL_REDUCE, 2 + waiting_ms)
    launch("adam_update", 1)
    cupti.stand_in_wait()


def hang():
    for _ in range(50):
        step()
    if rank == 1:
        time.sleep(STALL_SECONDS)
    else:
        step(waiting_ms=STALL_SECONDS * 1000)


def slow():
    # A real collective makes the others wait for as long as one rank is late.
    for _ in range(1500):
        if rank == 1:
            step(late_ms=8)
        else:
            step(waiting_ms=8)


{"hang": hang, "slow": slow}[sys.argv[1]]()
