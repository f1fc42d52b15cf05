"""How long gpuguard takes to compile and to test."""

import os
import pathlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence

PROJECT = pathlib.Path(__file__).resolve().parent.parent
ONE_HEADER = "#include <gpuguard/gpuguard.hpp>\n"
TIMING = "#include <gpuguard/timing.hpp>\n"
SCOPES = "#include <gpuguard/scopes.hpp>\n"
TIMED_FUNCTION = 'void work(); void timed() { GPUGUARD_ASYNC_TIMER("work"); work(); }\n'

Command = Sequence[str | pathlib.Path]


def seconds_of(command: Command, environment: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, env=environment)
    return time.perf_counter() - began


def compile_seconds(include_path: str, rounds: int = 3) -> dict[str, float]:
    """Median seconds to an object file, by name. Rounds are interleaved, so that drift hits all alike."""
    with tempfile.TemporaryDirectory() as name:
        directory = pathlib.Path(name)

        def source(file: str, text: str) -> pathlib.Path:
            (directory / file).write_text(text)
            return directory / file

        gcc, nvcc = ["g++"], [os.environ.get("CUDACXX", "nvcc"), "-x", "cu"]
        header_only = [f"-I{PROJECT / 'include'}"]
        compiled = [*header_only, "-DGPUGUARD_COMPILED"]
        quick_start, one_header = PROJECT / "examples" / "quick_start.cpp", source("all.cpp", ONE_HEADER)
        plain = PROJECT / "bench" / "quick_start_without_gpuguard.cpp"
        timers = source("timers.cpp", TIMING + TIMED_FUNCTION)
        commands: dict[str, Command] = {
            "g++ header-only": [*gcc, *header_only, quick_start],
            "g++ compiled": [*gcc, *compiled, quick_start],
            "implementation": [*gcc, *compiled, PROJECT / "cmake" / "gpuguard.cpp"],
            "nvcc plain": [*nvcc, plain],
            "nvcc header-only": [*nvcc, *header_only, quick_start],
            "nvcc compiled": [*nvcc, *compiled, quick_start],
            "include header-only": [*gcc, *header_only, one_header],
            "include compiled": [*gcc, *compiled, one_header],
            "g++ timers": [*gcc, *header_only, timers],
            "nvcc timers": [*nvcc, *header_only, timers],
            "scopes": [*gcc, *header_only, source("scopes.cpp", SCOPES + TIMED_FUNCTION)],
            "nvtx": [*gcc, source("nvtx.cpp", "#include <nvtx3/nvtx3.hpp>\n")],
        }
        flags = ["-std=c++17", "-O2", "-c", "-o", str(directory / "out.o")]
        environment = dict(os.environ, CPLUS_INCLUDE_PATH=include_path)
        times: dict[str, list[float]] = {what: [] for what in commands}
        for _ in range(rounds):
            for what, command in commands.items():
                times[what].append(seconds_of([*command, *flags], environment))
    return {what: statistics.median(each) for what, each in times.items()}


def fresh_test_seconds() -> float:
    """Of scripts/test in a new clone."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GPUGUARD_")}
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["git", "clone", "--quiet", PROJECT, directory], check=True)
        return seconds_of([pathlib.Path(directory) / "scripts" / "test"], environment)
