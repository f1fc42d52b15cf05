"""What `gpuguard run` costs a job, and how fast `gpuguard explain` reads a large trace."""

import gzip
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

LOOPS = pathlib.Path(__file__).parent / "loops"
LAUNCHES_IN_CUDA_STEP = 25


def launch_seconds(build: pathlib.Path, rounds: int = 5) -> dict[str, float]:
    """The host's time for a launch from C++, by what is recording."""
    loop: list[str | pathlib.Path] = [build / "bench" / "loops_in_cuda", *["launch_bound:faulty"] * 3]
    ways: dict[str, list[str | pathlib.Path]] = {
        "bare": [],
        "waiting": [build / "gpuguard", "run", "--after", "1h"],
        "recording": [build / "gpuguard", "run"],
    }
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(rounds):
        for way, prefix in ways.items():
            output = subprocess.run([*prefix, *loop], capture_output=True, check=True).stdout
            times[way].append(json.loads(output)["launch_bound:faulty"] / LAUNCHES_IN_CUDA_STEP)
    return {way: statistics.median(each) for way, each in times.items()}


class Windows(NamedTuple):
    """Rounds of over_time.py, by when they ran."""

    before: list[Any]
    during: list[Any]
    between: list[Any]
    profiled: list[Any]
    # The most memory in each window, and how long after its end each verdict came.
    peaks_mib: list[float]
    delays: list[float]


def pytorch_windows(build: pathlib.Path, after: int = 6, length: int = 2, every: int = 4, count: int = 5) -> Windows:
    schedule = [f"--after={after}s", f"--for={length}s", f"--every={every}s"]
    seconds = str(after + count * every - 0.5)
    command = [str(build / "gpuguard"), "run", *schedule, sys.executable, str(LOOPS / "over_time.py"), seconds]
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE) as job:
        assert job.stderr is not None
        verdicts = [time.time() for line in job.stderr if line.startswith((b"step ", b"span "))]
        output.seek(0)
        run = json.load(output)

    def within(start: float, end: float) -> list[Any]:
        return [each for each in run["rounds"] if start <= each["from"] and each["until"] <= end]

    starts = [after + i * every for i in range(count)]
    margin = 0.3
    return Windows(
        within(after / 2, after - margin),
        [each for start in starts for each in within(start + margin, start + length - margin)],
        [each for start in starts for each in within(start + length + margin, start + every - margin)],
        run["profiled"],
        [max(each["mib"] for each in within(start, start + every)) for start in starts],
        [at - run["began"] - start - length for at, start in zip(verdicts, starts, strict=False)],
    )


def write_longer_trace(trace: pathlib.Path, path: pathlib.Path, least_bytes: int) -> None:
    """Repeats the events of a PyTorch profiler trace, each time later and under new ids."""
    whole = json.loads(gzip.decompress(trace.read_bytes()) if trace.suffix == ".gz" else trace.read_bytes())
    events = whole.pop("traceEvents")
    times = [event["ts"] for event in events if "ts" in event]
    length, ids = max(times) - min(times), 10_000_000
    marks = {"ts": length, "correlation": ids, "External id": ids}

    def advance(members: dict[str, Any]) -> None:
        for key in marks.keys() & members.keys():
            members[key] += marks[key]

    with path.open("w") as file:
        file.write(json.dumps(whole)[:-1] + ', "traceEvents": [\n' + ",\n".join(map(json.dumps, events)))
        steps = [event for event in events if event["name"].startswith("ProfilerStep#")]
        while file.tell() < least_bytes:
            for event in events:
                advance(event)
                advance(event.get("args", {}))
            for step in steps:
                step["name"] = f"ProfilerStep#{int(step['name'].split('#')[1]) + len(steps)}"
            file.write(",\n" + json.dumps(events)[1:-1])
        file.write("]}")


def seconds_and_mib(command: list[str | pathlib.Path]) -> tuple[float, float]:
    """Of CPU time, and at most resident. A small process starts it, as a child inherits its parent's peak."""
    with tempfile.NamedTemporaryFile("r") as usage:
        subprocess.run(["/usr/bin/time", "-o", usage.name, "-f", "%U %S %M", *command], capture_output=True, check=True)
        user, system, kib = map(float, usage.read().split())
    return user + system, kib / 1024


def reading_costs(build: pathlib.Path, trace: pathlib.Path, with_hta: bool) -> dict[str, tuple[float, float]]:
    analyse = (
        "import sys, hta.trace_analysis as t; t.TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(False)"
    )
    costs = {}
    with tempfile.TemporaryDirectory() as directory:
        path = pathlib.Path(directory) / "trace.json"
        write_longer_trace(trace, path, 250_000_000)
        size = os.path.getsize(path)
        costs["gpuguard"] = seconds_and_mib([build / "gpuguard", "explain", path])
        if with_hta:
            costs["hta"] = seconds_and_mib([sys.executable, "-c", analyse, directory])
        write_longer_trace(trace, path, 10 * size - size // 20)
        costs["ten times"] = seconds_and_mib([build / "gpuguard", "explain", path])
    return costs
