#!/usr/bin/env python3
"""Holds the account of whole runs, `pauses` and `slowdown` against programs, and prints the table as Markdown.

Exits 1 if a goal is missed.
"""

import json
import os
import pathlib
import re
import subprocess
import sys
from typing import Any, NamedTuple

import turns

HERE = pathlib.Path(__file__).resolve().parent
PAUSES = ("validation", "checkpoints", "between_epochs")
MOST_POINTS_OFF = 3


class Case(NamedTuple):
    # The cases of one turn run at once. Those leave the GPU mostly idle.
    turn: int
    path: str
    argument: str = ""
    # The edits that `pauses` must advise, or the words of `slowdown`. Without them, there must be no such finding.
    pauses: str = ""
    slowdown: str = ""
    seconds: int = 24

    @property
    def name(self) -> str:
        return "-".join(filter(None, [pathlib.Path(self.path).stem, self.argument]))


# Where it is small, `pauses` may warn or not.
EITHER = "?"
ALL = (
    Case(0, "over_time/epochs.py", pauses="persistent_workers"),
    Case(0, "over_time/trainer_saves.py", pauses="trainer_validate_rarely trainer_save_rarely"),
    Case(0, "over_time/lightning_saves.py", pauses="lightning_validate_rarely lightning_save_rarely"),
    Case(0, "over_time/growing_history.py", slowdown="growing_history.py:18"),
    Case(0, "reported/hooks_pile_up.py", "fault", slowdown="hooks_pile_up.py:13 in keep"),
    Case(1, "over_time/epochs.py", "persistent", EITHER),
    Case(1, "over_time/trainer_saves.py", "rarely", EITHER),
    Case(1, "over_time/lightning_saves.py", "rarely", EITHER),
    Case(1, "reported/hooks_pile_up.py", "fixed"),
    Case(1, "ordinary/gnn.py", "base", EITHER),
    Case(2, "over_time/jax_saves.py", pauses="validate_rarely save_rarely"),
    Case(2, "over_time/varying_lengths.py"),
    Case(2, "ordinary/hf_generate.py", "base"),
    Case(2, "ordinary/lightning_cifar.py", "base", EITHER),
    Case(3, "ordinary/eval_ckpt.py", "base", "validate_no_grad validate_autocast save_in_background", seconds=14),
    Case(4, "ordinary/eval_ckpt.py", "nograd+asyncsave", EITHER, seconds=8),
    Case(5, "over_time/curriculum.py", slowdown="the work itself has grown", seconds=20),
    Case(6, "over_time/neighbour.py", slowdown="now shares the GPU", seconds=20),
    Case(7, "over_time/slower_kernel.cu", pauses=EITHER, slowdown="one kernel has grown: settle"),
    Case(8, "ordinary/hf_bert.py", "base", seconds=14),
    Case(9, "ordinary/flax_lm.py", "base", seconds=18),
)


def command_of(case: Case, directory: pathlib.Path) -> list[str]:
    source = HERE.parent / "tests" / "programs" / case.path
    if source.suffix == ".py":
        return [sys.executable, str(source)]
    program = str(directory / source.stem)
    subprocess.run(["nvcc", "-O2", "-g", "-arch=native", str(source), "-o", program], check=True)
    return ["sh", "-c", f"echo ready; read -r _; exec {program}"]


def record(cases: list[Case], directory: pathlib.Path, build: pathlib.Path) -> None:
    """All import side by side, and then take turns."""
    started = []
    for case in cases:
        command = command_of(case, directory)
        words = [str(build / "gpuguard"), "run", "--save", str(directory / f"{case.name}.json"), "--", *command]
        variables = {"PYTHONPATH": str(HERE / "gate"), "GATED_SCRIPT": command[-1] if len(command) == 2 else ""}
        variables |= {"SECS": str(case.seconds), "SECONDS_TO_RUN": str(case.seconds), "OMP_NUM_THREADS": "2"}
        with (directory / f"{case.name}.err").open("w") as errors:
            pipe, arguments = subprocess.PIPE, [*words, *case.argument.split()]
            process = subprocess.Popen(
                arguments, stdin=pipe, stdout=pipe, stderr=errors, env=os.environ | variables, text=True, bufsize=1
            )
        started.append((case, process))
    for _, process in started:
        assert process.stdout is not None
        process.stdout.readline()
    for turn in sorted({case.turn for case in cases}):
        own = [(case, process) for case, process in started if case.turn == turn]
        for _, process in own:
            turns.answer(process)
        for case, process in own:
            (directory / f"{case.name}.out").write_text(process.communicate(timeout=120)[0])


def own_shares(output: str) -> dict[str, float]:
    """A program that keeps no account still shows by its mean and its median what all of its pauses take."""
    if found := re.search(r"^account (.*)", output, re.MULTILINE):
        seconds = json.loads(found[1])
        return {each: seconds[each] / sum(seconds[key] for key in (*PAUSES, "training")) for each in PAUSES}
    found = re.search(r"step_ms ([0-9.]+) mean_ms ([0-9.]+)", output)
    return {"all": 1 - float(found[1]) / float(found[2])} if found else {}


def judge(case: Case, why: Any, output: str) -> list[str]:
    """Prints a row, and returns the goals that it misses."""
    run, findings = why["run"], {each["check"]: each for each in why["findings"]}
    # The programs' accounts end with their last step, and so leave out their own end.
    whole = sum(run[f"{each}_ns"] for each in (*PAUSES, "steps"))
    shares = {each: run[f"{each}_ns"] / whole for each in PAUSES}
    shares["all"] = sum(shares.values())
    own = own_shares(output) if case.pauses else {}
    # Elsewhere the mean and the median differ for other reasons than pauses.
    if "all" in own and "ckpt" not in case.name:
        own = {}
    missed = [each for each, share in own.items() if 100 * abs(share - shares[each]) > MOST_POINTS_OFF]
    edits = [each["id"] for each in findings.get("pauses", {}).get("edits", [])]
    if case.pauses != EITHER and (set(case.pauses.split()) - set(edits) or (edits and not case.pauses)):
        missed.append("pauses")
    slowdown = findings.get("slowdown", {}).get("summary", "")
    if case.slowdown not in slowdown or (slowdown and not case.slowdown):
        missed.append("slowdown")
    figures = ", ".join(
        f"{each.replace('_', ' ')} {shares[each]:.1%} ({share:.1%})"
        for each, share in own.items()
        if max(share, shares[each]) >= 0.005
    )
    marks = f" **missed: {', '.join(missed)}**" if missed else ""
    advised = ", ".join(f"`{each}`" for each in edits)
    print(f"| {case.name} | {figures} | {advised} | {slowdown.partition('run: ')[2]}{marks} |")
    return missed


def main() -> bool:
    given = turns.parser_for(__doc__, "the cases to run").parse_intermixed_args()
    given.directory.mkdir(parents=True, exist_ok=True)
    cases = [each for each in ALL if not given.names or each.name in given.names]
    if not given.judge:
        record(cases, given.directory, given.build)
    print("| Program | Pauses (by its own account) | Edits | Slowdown |\n|---|---|---|---|")
    missed = []
    for case in cases:
        why = turns.explained(given.directory / f"{case.name}.json", given.build)
        missed += judge(case, why, (given.directory / f"{case.name}.out").read_text())
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
