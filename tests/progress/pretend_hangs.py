"""The same for Python: it waits for a batch that comes late."""

import ctypes
import os
import queue
import sys
import threading

cupti = ctypes.CDLL("libcupti.so.13")
cupti.stand_in_use_real_time()
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
batches = queue.Queue()


def next_batch():
    return batches.get()


def step():
    cupti.stand_in_launch(b"gemm", ctypes.c_int64(1_000_000))
    cupti.stand_in_wait()


if "in_thread" in sys.argv:
    threading.Thread(target=step).start()
else:
    step()
threading.Timer(4, batches.put, [1]).start()
next_batch()
