"""Gives a job GPU work without a framework: through the real driver, or on the stand-ins if those are on the path."""

import ctypes
import os
import time

IS_PRETENDED = "stand_in" in os.environ.get("LD_LIBRARY_PATH", "")
PTX = b".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry step() { ret; }\n"
_launch = None


def _start_stand_ins():
    cupti = ctypes.CDLL("libcupti.so.13")
    if path := os.environ.get("CUDA_INJECTION64_PATH"):
        ctypes.CDLL(path).InitializeInjection()
    return lambda: (cupti.stand_in_launch(b"step", ctypes.c_int64(1_000_000)), cupti.stand_in_wait())


def _start_driver():
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuModuleLoadData(ctypes.byref(module), PTX) == 0
    assert driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"step") == 0

    def launch():
        assert driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0
        assert driver.cuCtxSynchronize() == 0

    return launch


def train(steps=300):
    """A step takes about two milliseconds."""
    global _launch
    _launch = _launch or (_start_stand_ins() if IS_PRETENDED else _start_driver())
    for _ in range(steps):
        _launch()
        time.sleep(0.002)
