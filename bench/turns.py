"""Runs processes that set themselves up side by side, and then have the machine to themselves in turn.

Each prints a line that begins with @@ when it is ready, and another with its result. It waits for a line after each.
"""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import time
from typing import Any, NamedTuple


class Job(NamedTuple):
    command: list[str]
    # It takes one turn for each.
    names: list[str]
    variables: dict[str, str]


def hear(process: "subprocess.Popen[str]") -> Any:
    assert process.stdout is not None
    return next((json.loads(line[2:]) for line in process.stdout if line.startswith("@@")), None)


def answer(process: "subprocess.Popen[str]") -> None:
    assert process.stdin is not None
    try:
        process.stdin.write("\n")
    except BrokenPipeError:
        return


def installed_package(build: pathlib.Path) -> pathlib.Path:
    """The directory that holds the build's Python package."""
    site = build.resolve() / "python"
    for component in ("Unspecified", "python") if (build / "cmake_install.cmake").exists() else ():
        words = ["cmake", "--install", str(build), "--prefix", str(site / "gpuguard"), "--component", component]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return site


def run(jobs: list[Job], directory: pathlib.Path, build: pathlib.Path) -> dict[str, Any]:
    """Adds each turn's result to results.json in `directory`, and returns all that is in there."""
    results = load(directory)
    common = {"PYTHONPATH": str(installed_package(build)), "TORCHINDUCTOR_COMPILE_THREADS": "4"}
    running = []
    for job in jobs:
        with (directory / f"{job.names[0].replace(':', '-')}.log").open("w") as log:
            pipe, variables = subprocess.PIPE, os.environ | common | job.variables
            process = subprocess.Popen(
                job.command, stdin=pipe, stdout=pipe, stderr=log, env=variables, bufsize=1, text=True
            )
        running.append((process, list(job.names)))
    while running:
        began = time.monotonic()
        for process, _ in running:
            hear(process)
        ready = time.monotonic()
        for process, names in running:
            answer(process)
            name = names.pop(0)
            results[name] = hear(process) or {"error": "the process has ended"}
            if "error" in results[name]:
                names[:] = [each for each in names if each != name]
            (directory / "results.json").write_text(json.dumps(results, indent=1))
            if not names:
                process.terminate()
                process.wait()
        lengths = f"{ready - began:.0f} s and ran in {time.monotonic() - ready:.0f} s"
        print(f"{len(running)} set up in {lengths}", file=sys.stderr)
        running = [each for each in running if each[1]]
        for process, _ in running:
            answer(process)
    return results


def load(directory: pathlib.Path) -> dict[str, Any]:
    path = directory / "results.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def explained(recording: pathlib.Path, build: pathlib.Path) -> Any:
    words: list[str | pathlib.Path] = [build / "gpuguard", "explain", "--json", recording]
    # The status is 1 for a job that has died for lack of memory.
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE).stdout)


def parser_for(description: str | None, names: str) -> argparse.ArgumentParser:
    """With the arguments that every script takes which records and then judges."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=pathlib.Path, help="for the recordings and the programs' output")
    parser.add_argument("names", nargs="*", help=f"{names} (default: all)")
    parser.add_argument("--build", type=pathlib.Path, default=pathlib.Path("build"), help="the build directory")
    parser.add_argument("--judge", action="store_true", help="only judge the recordings that are there; needs no GPU")
    return parser


def advised(why: Any) -> list[Any]:
    """The findings whose fixes the default report prints."""
    return [each for each in why["findings"] if each["status"] == "warn" or each["is_trade_off"]]


def unrecorded_ns(why: Any) -> int:
    return int(sum(why["budget"].values()) - why["own_cost_ns"])
