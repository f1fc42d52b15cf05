"""The same for Python. The calls give up the interpreter's lock, as a framework's do."""

import ctypes
import functools
import os
import statistics

cupti = ctypes.CDLL("libcupti.so.13")
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
KERNEL = b"gemm"


def prüfe_gewichte():
    cupti.stand_in_wait()
    cupti.stand_in_pass(ctypes.c_int64(100_000))


for _ in range(20):
    for _ in range(10):
        cupti.stand_in_launch(KERNEL, ctypes.c_int64(50_000))
        prüfe_gewichte()
    statistics.mean(map(functools.partial(cupti.stand_in_upload), [ctypes.c_int64(1_000_000)]))
