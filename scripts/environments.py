#!/usr/bin/env python3
"""Tries the doctor on real Python environments. It downloads about 40 GB, so CI leaves it out.

A healthy environment must get no warning on the GPUs that it supports. A broken one must get its finding, and
then none once that finding's own fix has been applied. Each PyTorch must fail on the newest GPU that it has
dropped. It needs uv, and no GPU.
"""

import argparse
import dataclasses
import functools
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

Finding = dict[str, str]

# What to install, and compute capabilities that it supports.
HEALTHY = {
    "torch torchvision bitsandbytes": "7.5 8.0 8.9 9.0 10.0 12.0",
    "torch==2.13.0": "7.5 8.6 9.0 12.0",
    "torch==2.8.0": "7.0 7.5 8.6 9.0 12.0",
    "torch==2.7.0 xformers==0.0.30 bitsandbytes==0.45.5": "7.5 8.0 8.9 9.0",
    "torch==2.4.1": "6.0 7.0 8.0 9.0",
    "torch==1.13.1": "7.0 8.0 8.6",
    "torch==2.0.1": "7.0 8.0 8.6",
    "xformers": "8.0 8.9 9.0",
    "tensorflow[and-cuda]": "8.0 9.0",
    "faster-whisper": "8.0",
    "jax[cuda13]": "7.5 8.0 9.0 10.0 12.0",
    "jax[cuda12]==0.6.2": "8.0 9.0",
    "cupy-cuda13x[ctk]": "7.5 9.0 12.0",
    "cupy-cuda12x==13.3.0": "7.0 8.0 9.0",
    "onnxruntime-gpu[cuda,cudnn]": "7.5 8.6 9.0",
    "onnxruntime-gpu[cuda,cudnn]==1.22.0": "8.0 9.0",
}

# The newest GPU that each release of PyTorch on PyPI has dropped, by the `nvcc` flags that it names as its own.
DROPPED = {
    **dict.fromkeys(("1.13.1", "2.0.1"), "3.5"),
    **dict.fromkeys(("2.1.2", "2.2.2", "2.3.1", "2.4.1", "2.5.1", "2.6.0", "2.7.0"), "3.7"),
    **dict.fromkeys(("2.8.0", "2.9.1", "2.10.0"), "6.1"),
    **dict.fromkeys(("2.11.0", "2.12.0", "2.13.0", "2.14.1", "2.15.0", "2.16.0"), "7.0"),
}


@dataclasses.dataclass(frozen=True)
class Fault:
    name: str
    packages: str
    check: str
    status: str
    # Installed over the environment, or into a directory that goes on LD_LIBRARY_PATH.
    over: str = ""
    on_path: str = ""
    # Files to delete, as a pattern under site-packages.
    lost: str = ""
    target: str = "9.0"
    # Whether the fault stops `import torch`.
    stops_import: bool = False


FAULTS = [
    Fault(
        "an old nvJitLink",
        "torch==2.4.1",
        "libraries",
        "fail",
        over="nvidia-nvjitlink-cu12==12.1.105 nvidia-cusparse-cu12==12.3.1.170",
        stops_import=True,
    ),
    Fault(
        "an old nvJitLink on the path",
        "torch==2.5.1",
        "libraries",
        "fail",
        on_path="nvidia-nvjitlink-cu12==12.1.105",
        stops_import=True,
    ),
    Fault(
        "the same, where PyTorch loads its own first",
        "torch==2.7.0",
        "libraries",
        "pass",
        on_path="nvidia-nvjitlink-cu12==12.1.105",
    ),
    Fault(
        "another NCCL over its own",
        "torch==2.13.0",
        "libraries",
        "fail",
        over="nvidia-nccl-cu12==2.21.5",
        stops_import=True,
    ),
    Fault(
        "a library that is gone",
        "torch==2.13.0",
        "libraries",
        "fail",
        lost="nvidia/cusparselt/lib/*.so*",
        stops_import=True,
    ),
    Fault(
        "another cuBLASLt on the path",
        "nvidia-cublas==13.0.0.19",
        "libraries",
        "warn",
        on_path="nvidia-cublas==13.1.0.3",
    ),
    Fault(
        "cuDNN for CUDA 13 over that for 12", "torch==2.7.0", "libraries", "warn", over="nvidia-cudnn-cu13==9.13.0.50"
    ),
    Fault("cuDNN's files are gone", "torch==2.13.0", "cudnn", "fail", lost="nvidia/cudnn/lib/*.so*"),
    Fault("another cuDNN on the path", "torch==2.13.0", "cudnn", "fail", on_path="nvidia-cudnn-cu13==9.13.0.50"),
    Fault("two builds of ONNX Runtime", "onnxruntime-gpu[cuda,cudnn]", "libraries", "warn", over="onnxruntime"),
    Fault("torchvision for another PyTorch", "torch==2.7.0", "libraries", "warn", over="torchvision==0.21.0"),
    Fault("a cuDNN too old for JAX", "jax[cuda12]==0.4.34", "cudnn", "fail", over="nvidia-cudnn-cu12==9.0.0.312"),
    Fault("JAX without CUDA", "jax", "libraries", "warn"),
    Fault("a GPU that PyTorch has dropped", "torch==2.13.0", "arch", "fail", target="6.1"),
    Fault("a GPU that PyTorch has yet to hear of", "torch==2.4.1", "arch", "fail", target="12.0"),
]


class Environment:
    def __init__(self, place: pathlib.Path, packages: str, doctor: str) -> None:
        self.place, self.doctor = place, doctor
        self.python = str(place / "bin" / "python")
        self.variables = dict(os.environ, PATH=f"{place / 'bin'}:{os.environ['PATH']}", VIRTUAL_ENV=str(place))
        self.variables.pop("LD_LIBRARY_PATH", None)
        self.variables["PIP_NO_CACHE_DIR"] = "1"
        subprocess.run(["uv", "venv", "--quiet", "--python", "3.11", place], check=True)
        self.install(*packages.split())

    def install(self, *arguments: str) -> None:
        subprocess.run(["uv", "pip", "install", "--quiet", *arguments], check=True, env=self.variables)

    def findings(self, targets: str) -> list[Finding]:
        """Those that are worse than a pass."""
        command = [self.doctor, "--json", "--target", targets, self.python]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False, env=self.variables).stdout)
        return [each for each in report["findings"] if each["status"] not in ("pass", "skipped")]

    def imports_torch(self) -> bool:
        command = [self.python, "-c", "import torch"]
        return subprocess.run(command, capture_output=True, check=False, env=self.variables).returncode == 0

    def spoil(self, fault: Fault) -> None:
        if fault.over:
            self.install("--no-deps", *fault.over.split())
        if fault.on_path:
            self.install("--no-deps", "--target", str(self.place / "other"), fault.on_path)
            self.variables["LD_LIBRARY_PATH"] = str(next(self.place.glob("other/nvidia/*/lib")))
        for path in self.place.glob(f"lib/*/site-packages/{fault.lost}") if fault.lost else ():
            path.unlink()

    def apply(self, fix: str) -> None:
        """Does what a reader would: edits the path, or pastes the command."""
        if directory := re.match(r"take (\S+) out of LD_LIBRARY_PATH", fix):
            kept = [each for each in self.variables["LD_LIBRARY_PATH"].split(":") if each != directory[1]]
            self.variables["LD_LIBRARY_PATH"] = ":".join(kept)
        elif command := re.search(r"pip (un)?install[^;]*", fix):
            self.install("pip")
            subprocess.run(command[0], shell=True, stdout=subprocess.DEVNULL, check=True, env=self.variables)


Trial = Callable[[Environment], list[str]]


def try_healthy(environment: Environment, targets: str) -> list[str]:
    findings = environment.findings(targets)
    began = time.perf_counter()
    environment.findings(targets)
    print(f"  judged in {time.perf_counter() - began:.2f} s")
    return [f"false alarm: {each}" for each in findings]


def try_fault(environment: Environment, fault: Fault) -> list[str]:
    environment.spoil(fault)
    has_torch = fault.packages.startswith("torch")
    if has_torch and fault.check != "cudnn" and environment.imports_torch() == fault.stops_import:
        return ["the fault does not do to `import torch` what it should"]
    findings = environment.findings(fault.target)
    if fault.status == "pass":
        return [f"false alarm: {each}" for each in findings]
    worst = next((each for each in findings if each["check"] == fault.check), None)
    if worst is None or worst["status"] != fault.status:
        return [f"missed: {findings}"]
    print(f"  {worst['summary']}\n  fix: {worst['fix']}")
    environment.apply(worst["fix"])
    problems = [f"not cured: {each}" for each in environment.findings(fault.target)]
    return problems + (["not cured: `import torch` fails"] if has_torch and not environment.imports_torch() else [])


def try_dropped(environment: Environment, target: str) -> list[str]:
    """No cure is tried: the oldest of these GPUs have no PyTorch left to install."""
    findings = environment.findings(target)
    has_failed = any(
        (each["check"], each["status"]) == ("arch", "fail") and "libtorch_cuda" in each["subject"] for each in findings
    )
    return [] if has_failed else [f"missed: {findings}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="try only those whose name holds one of these")
    parser.add_argument("--doctor", default="build/gpuguard-doctor")
    arguments = parser.parse_args()
    trials: list[tuple[str, str, Trial]] = [
        (packages, packages, functools.partial(try_healthy, targets=targets)) for packages, targets in HEALTHY.items()
    ]
    trials += [(fault.name, fault.packages, functools.partial(try_fault, fault=fault)) for fault in FAULTS]
    trials += [
        (
            f"torch {release} has dropped {target}",
            f"--no-deps torch=={release}",
            functools.partial(try_dropped, target=target),
        )
        for release, target in DROPPED.items()
    ]
    failures = 0
    for name, packages, trial in trials:
        if arguments.only and not any(word in name for word in arguments.only):
            continue
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as place:
            problems = trial(Environment(pathlib.Path(place).resolve(), packages, arguments.doctor))
        print("\n".join(f"  {each}" for each in problems or ["right"]), flush=True)
        failures += bool(problems)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
