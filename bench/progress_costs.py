"""What `gpuguard run --hang-after` costs a job."""

import json
import os
import pathlib
import statistics
import subprocess

from recording_costs import LAUNCHES_IN_CUDA_STEP

LAUNCH_BOUND = "launch_bound:faulty"


def prefixes(build: pathlib.Path) -> dict[str, list[str]]:
    """Recording is put off, so that only the pulse and the search for hangs are measured."""
    return {"bare": [], "watched": [str(build / "gpuguard"), "run", "--after", "1h", "--hang-after", "5m"]}


def launch_seconds(build: pathlib.Path, rounds: int = 3) -> dict[str, float]:
    """The host's time for a launch from C++."""
    loop = [str(build / "bench" / "loops_in_cuda"), *[LAUNCH_BOUND] * 3]
    times: dict[str, list[float]] = {way: [] for way in prefixes(build)}
    for _ in range(rounds):
        for way, prefix in prefixes(build).items():
            output = subprocess.run([*prefix, *loop], capture_output=True, check=True).stdout
            times[way].append(json.loads(output)[LAUNCH_BOUND] / LAUNCHES_IN_CUDA_STEP)
    return {way: statistics.median(each) for way, each in times.items()}


def resident_mib(build: pathlib.Path) -> list[tuple[float, float]]:
    """Of the job and of its reporter, after each of ten million steps that are followed from inside and outside."""
    flood = [str(build / "gpuguard"), "run", "--hang-after", "5m", str(build / "tests" / "gpu" / "planted_hangs")]
    with subprocess.Popen([*flood, "flood"], stdout=subprocess.PIPE) as job:
        assert job.stdout is not None
        return [(float(line), reporters_mib(job.pid)) for line in job.stdout]


def reporters_mib(parent: int) -> float:
    """`gpuguard run` starts the job first, and then the reporter."""
    reporter = subprocess.check_output(["pgrep", "-n", "-P", str(parent)], text=True).strip()
    return int(pathlib.Path("/proc", reporter, "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
