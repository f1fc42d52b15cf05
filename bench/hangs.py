#!/usr/bin/env python3
"""Runs programs with planted stalls and faults under `gpuguard run --hang-after`, and prints what it said, and when.

Exits 1 if a case is named wrongly or late. It needs a GPU, a build with the tests, and a Python that has PyTorch.
"""

import argparse
import concurrent.futures
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import NamedTuple

HANG_AFTER = 3
MOST_DELAY = HANG_AFTER + 2

# What the report must hold; nothing for a case that must raise no alarm.
IN_BOTH = {
    "compile": ["compiling PTX for", "libslow_to_compile.so"],
    "slow": [],
    "checkpoint": [],
    "suspended": [],
    "parent": [],
}
CASES = {
    "C++": {
        "juggle": [],
        "spin": ["GPU has been stuck", "in support::wait_kernel", "planted_hangs.cu:"],
        "full_queue": ["GPU has been stuck", "in support::wait_kernel", "planted_hangs.cu:"],
        "graph": ["GPU has been stuck", "support::wait_kernel", "in a graph"],
        "fault": ["illegal address", "suspects", "scatter", "planted_hangs.cu:"],
        "loader": ["GPU has been idle", "in wait_for_batch"],
        "killed": ["died of SIGKILL", "not seen to finish: support::wait_kernel"],
    }
    | IN_BOTH,
    "PyTorch": {
        "spin": ["GPU has been stuck", "spin_kernel", "hangs_in_pytorch.py:"],
        "fault": ["illegal address", "suspects", "neg_kernel", "hangs_in_pytorch.py:"],
        "loader": ["GPU has been idle", "in loader", "worker", "in __getitem__"],
        "killed": ["died of SIGKILL", "spin_kernel"],
        "ranks": ["waits in a collective", "for rank 1"],
    }
    | IN_BOTH,
}


class Outcome(NamedTuple):
    said: str
    # From the planting to the first alarm after it.
    delay: float | None
    is_alarm_early: bool


def command_for(language: str, case: str, build: pathlib.Path) -> list[str]:
    library = str(build / "tests" / "gpu" / "libslow_to_compile.so")
    if language == "C++":
        return [str(build / "tests" / "gpu" / "planted_hangs"), case, library]
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"] if case == "ranks" else []
    return [
        sys.executable,
        *launcher,
        str(pathlib.Path(__file__).parent / "loops" / "hangs_in_pytorch.py"),
        case,
        library,
    ]


def run_case(language: str, case: str, arguments: argparse.Namespace) -> Outcome:
    planted: list[float] = []
    alarms: list[float] = []
    said = []
    with tempfile.TemporaryDirectory() as states:
        watch = [str(arguments.build / "gpuguard"), "run", f"--hang-after={HANG_AFTER}s", "--state", states]
        job = subprocess.Popen(
            [*watch, *command_for(language, case, arguments.build)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            env=os.environ | {"CUDA_CACHE_DISABLE": "1"},
        )
        limit = threading.Timer(arguments.patience, os.killpg, [job.pid, signal.SIGKILL])
        limit.start()
        assert job.stdout is not None
        for line in job.stdout:
            said.append(line)
            if line == "planted\n":
                planted.append(time.monotonic())
                if case == "suspended":
                    threading.Timer(2 * HANG_AFTER, os.killpg, [job.pid, signal.SIGCONT]).start()
            if line.startswith(("FAIL    progress", "WARN    progress")):
                alarms.append(time.monotonic())
                if arguments.save and planted:
                    name = f"{language.replace('+', 'p').lower()}_{case}"
                    saving = threading.Timer(
                        0 if case in ("fault", "killed") else 1,
                        shutil.copytree,
                        [states, arguments.save / name],
                        {"dirs_exist_ok": True},
                    )
                    saving.start()
        job.wait()
        limit.cancel()
        time.sleep(0.2)
    later = [at - planted[0] for at in alarms if planted and at >= planted[0]]
    return Outcome("".join(said) + f"status {job.returncode}\n", later[0] if later else None, len(later) < len(alarms))


def verdict_on(outcome: Outcome, wanted: list[str]) -> tuple[str, bool]:
    if outcome.is_alarm_early:
        return "an alarm before anything was planted", False
    if not wanted:
        is_quiet = outcome.delay is None and outcome.said.endswith("status 0\n")
        return "no alarm" if is_quiet else "an alarm, or the program failed", is_quiet
    if outcome.delay is None:
        return "no alarm", False
    missing = [words for words in wanted if words not in outcome.said]
    named = f"without {missing}" if missing else "named rightly"
    return f"{named}, after {outcome.delay:.1f} s", not missing and outcome.delay <= MOST_DELAY


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as C++:spin or PyTorch (default: all)")
    parser.add_argument("--build", type=pathlib.Path, default=pathlib.Path("build"), help="the build directory")
    parser.add_argument("--save", type=pathlib.Path, help="keep each case's output and states here")
    parser.add_argument("--jobs", type=int, default=1, help="cases at once; they then share the GPU")
    parser.add_argument("--patience", type=float, default=120, help="seconds after which a case is killed")
    arguments = parser.parse_args()
    chosen = [
        (language, case)
        for language, cases in CASES.items()
        for case in cases
        if not arguments.cases or {language, f"{language}:{case}"} & set(arguments.cases)
    ]
    if not chosen:
        parser.error("no such case")
    has_missed = False
    print(f"| Case | With --hang-after {HANG_AFTER}s |\n|---|---|")
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = pool.map(lambda each: run_case(each[0], each[1], arguments), chosen)
        for (language, case), outcome in zip(chosen, outcomes, strict=True):
            text, is_met = verdict_on(outcome, CASES[language][case])
            has_missed |= not is_met
            print(f"| {language}: {case} | {text}{'' if is_met else ' **missed**'} |", flush=True)
            if arguments.save:
                arguments.save.mkdir(parents=True, exist_ok=True)
                (arguments.save / f"{language}-{case}.txt").write_text(outcome.said)
    return has_missed


if __name__ == "__main__":
    sys.exit(main())
