#!/usr/bin/env python3
"""Holds gpuguard's verdicts against what mending each fault really gains, and prints the table as Markdown.

Every loop in bench/loops is timed without gpuguard, with its fault and without, and then recorded both ways.
Exits 1 if a goal is missed.
"""

import argparse
import importlib.util
import json
import pathlib
import subprocess
import sys
from typing import Any

import fixtures

LOOPS = {
    "cuda": "input_stall launch_bound host_sync pageable_copy allocation",
    "pytorch": "input_stall launch_bound host_sync pageable_copy allocation jit_compiling jit_tuning cudnn_fallback "
    "precision layout shared_gpu cpu_starved",
    "jax": "launch_bound host_sync jit precision",
    "cupy": "host_sync pageable_copy allocation",
}
HELD_TO_10_POINTS = ("input_stall", "launch_bound", "host_sync", "pageable_copy")
# The host is sampled five times a second.
LEAST_SPAN_NS = {"cpu_starved": 800_000_000}
STATES = ("faulty", "mended")


def record(framework: str, loops: list[str], build: pathlib.Path, directory: pathlib.Path) -> None:
    """Leaves a recording of each loop in `directory`, and their times without gpuguard."""
    program: list[str | pathlib.Path] = [sys.executable, pathlib.Path(__file__).parent / "loops" / f"in_{framework}.py"]
    if framework == "cuda":
        program = [build / "bench" / "loops_in_cuda"]
    names = [f"{loop}:{state}" for loop in loops for state in STATES]
    commands = [[*program, "--wait", *names]] + [
        [
            build / "gpuguard",
            "run",
            "--save",
            directory / f"{framework}-{name.replace(':', '-')}.json",
            "--",
            *program,
            "--wait",
            name,
        ]
        for name in names
    ]
    with (directory / f"{framework}.log").open("w") as log:
        pipe = subprocess.PIPE
        started = [subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) for command in commands]
        for process in started:
            assert process.stdout is not None
            process.stdout.readline()
        (directory / f"{framework}.seconds").write_text(started[0].communicate("\n")[0])
        for process in started[1:]:
            process.communicate("\n")


def explained(recording: pathlib.Path, build: pathlib.Path) -> Any:
    return json.loads(
        subprocess.run([build / "gpuguard", "explain", "--json", recording], stdout=subprocess.PIPE, check=True).stdout
    )


def timed(framework: str, loop: str, directory: pathlib.Path) -> tuple[float, float, float]:
    """The step with the fault and without, and the share of it that mending gained."""
    seconds = json.loads((directory / f"{framework}.seconds").read_text())
    before, after = (seconds[f"{loop}:{state}"] for state in STATES)
    return before, after, 1 - after / before


def check_of(loop: str) -> str:
    return "jit" if loop.startswith("jit") else loop


def judge(framework: str, loop: str, build: pathlib.Path, directory: pathlib.Path) -> bool:
    def warnings(explanation: Any) -> list[str]:
        return [each["check"] for each in explanation["findings"] if each["status"] == "warn"]

    before, after, gained = timed(framework, loop, directory)
    faulty, mended = (explained(directory / f"{framework}-{loop}-{state}.json", build) for state in STATES)
    check = check_of(loop)
    saving = sum(each["saving_ns"] for each in faulty["findings"] if each["check"] == check)
    said = saving / (sum(faulty["budget"].values()) - faulty["own_cost_ns"])
    is_close = abs(said - gained) <= (0.1 if check in HELD_TO_10_POINTS else (0.15 if check == "allocation" else 1))
    met = warnings(faulty)[:1] == [check] and check not in warnings(mended) and is_close
    print(
        f"| {framework} | {loop} | {before * 1e3:.3g} | {after * 1e3:.3g} | {gained:.0%} | {said:.0%} "
        f"| {', '.join(warnings(faulty)) or 'none'} | {', '.join(warnings(mended)) or 'none'}"
        f"{'' if met else ' **missed**'} |",
        flush=True,
    )
    return met


def write_fixtures(build: pathlib.Path, directory: pathlib.Path, target: pathlib.Path) -> None:
    """The last steps of each recording, and a line with the loop's own step before and after it was mended."""
    lines = []
    for framework, loops in LOOPS.items():
        for loop in loops.split():
            for state in STATES:
                path = directory / f"{framework}-{loop}-{state}.json"
                span = 9 * sum(explained(path, build)["budget"].values())
                fixtures.write(path, max(span, LEAST_SPAN_NS.get(loop, 0)), target)
            before, after, _ = timed(framework, loop, directory)
            lines.append(f"{framework}-{loop} {check_of(loop)} {before * 1e3:.3g} {after * 1e3:.3g}\n")
    (target / "gains.txt").write_text("".join(lines))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=pathlib.Path, help="for the recordings")
    parser.add_argument("frameworks", nargs="*", help=f"any of: {', '.join(LOOPS)} (default: all that are installed)")
    parser.add_argument("--build", type=pathlib.Path, default=pathlib.Path("build"), help="the build directory")
    parser.add_argument("--judge", action="store_true", help="only judge the recordings that are there; needs no GPU")
    parser.add_argument("--fixtures", type=pathlib.Path, help="also cut the recordings down into this directory")
    given = parser.parse_args()
    modules = {"cuda": "sys", "pytorch": "torchvision", "jax": "jax", "cupy": "cupy"}
    frameworks = given.frameworks or [name for name in LOOPS if given.judge or importlib.util.find_spec(modules[name])]
    given.directory.mkdir(parents=True, exist_ok=True)
    if not given.judge:
        for framework in frameworks:
            record(framework, LOOPS[framework].split(), given.build, given.directory)
    print("| In | Fault | With it, ms | Mended, ms | Gained | Said | Warnings with it | Warnings when mended |")
    print("|---" * 8 + "|")
    met = [judge(name, loop, given.build, given.directory) for name in frameworks for loop in LOOPS[name].split()]
    if given.fixtures:
        write_fixtures(given.build, given.directory, given.fixtures)
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
