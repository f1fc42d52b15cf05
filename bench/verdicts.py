#!/usr/bin/env python3
"""Holds gpuguard's findings and edits against what each edit really gains, and prints the table as Markdown.

Every loop in bench/trials.txt is timed without gpuguard, with its fault and with the edit, and then recorded both ways.
Exits 1 if a goal is missed.
"""

import argparse
import collections
import pathlib
import sys
from typing import Any, NamedTuple

import fixtures
import turns

HERE = pathlib.Path(__file__).resolve().parent
STATES = ("faulty", "mended")
# How many processes share the loops of each file.
PROCESSES = {"cuda": 2, "cublas": 1, "pytorch": 5, "busy": 4, "libraries": 2, "jax": 2, "cupy": 2}
# Their fixtures are cut from a loop's first steps.
FIXTURE_STEPS = 7


class Trial(NamedTuple):
    edit: str
    check: str
    file: str
    loop: str
    rest: list[str]

    @property
    def name(self) -> str:
        return f"{self.file}-{self.loop}"

    @property
    def points(self) -> int | None:
        return int(self.rest[0]) if self.rest and self.rest[0].isdigit() else None

    def variables(self, state: str) -> tuple[str, ...]:
        return tuple(each.partition(":")[2] for each in self.rest if each.partition(":")[0] in (state, "both"))


def all_trials() -> list[Trial]:
    rows = [line.split() for line in (HERE / "trials.txt").read_text().splitlines() if line and line[0] != "#"]
    return [Trial(row[0], row[1], row[2], row[3], row[4:]) for row in rows if row[2] in PROCESSES]


def job_of(file: str, names: list[str], variables: tuple[str, ...], given: argparse.Namespace) -> turns.Job:
    script = HERE / "loops" / f"in_{file}.py"
    program = [sys.executable, str(script)] if script.exists() else [str(given.build / "bench" / f"loops_in_{file}")]
    pairs = (each.partition("=") for each in variables)
    return turns.Job([*program, "--turns", str(given.directory), *names], names, {a: b for a, _, b in pairs})


def record(trials: list[Trial], given: argparse.Namespace) -> None:
    groups: dict[tuple[str, tuple[str, ...], int], list[str]] = collections.defaultdict(list)
    counts: collections.Counter[str] = collections.Counter()
    # What compiles comes first, so that all compile at once.
    for trial in sorted(trials, key=lambda each: "compiles" not in each.rest):
        counts[trial.file] += 1
        for state in STATES[::-1] if "alone" not in trial.rest else ():
            variables = trial.variables(state)
            place = 0 if variables else counts[trial.file] % PROCESSES[trial.file]
            groups[trial.file, variables, place].append(f"{trial.name}:{state}")
    turns.run([job_of(key[0], names, key[1], given) for key, names in groups.items()], given.directory, given.build)
    if names := [f"{each.name}:{state}" for each in trials if "alone" in each.rest for state in STATES]:
        turns.run([job_of("pytorch", names, (), given)], given.directory, given.build)


def edits_in(why: Any, check: str) -> list[str]:
    return [edit["id"] for each in turns.advised(why) if each["check"] == check for edit in each["edits"]]


def judge(trial: Trial, results: dict[str, Any], given: argparse.Namespace) -> bool:
    runs = [results.get(f"{trial.name}:{state}", {"error": "it has not run"}) for state in STATES]
    if errors := [each["error"] for each in runs if "error" in each]:
        print(f"| {trial.name} | `{trial.check}` | `{trial.edit}` | | | | | **missed: {errors[0]}** |")
        return False
    before, after = (each["seconds"] for each in runs)
    faulty, mended = (turns.explained(given.directory / f"{trial.name}-{state}.json", given.build) for state in STATES)
    warned, still = (
        [each["check"] for each in why["findings"] if each["status"] == "warn"] for why in (faulty, mended)
    )
    saving = sum(each["saving_ns"] for each in faulty["findings"] if each["check"] == trial.check)
    said, gained = saving / turns.unrecorded_ns(faulty), 1 - after / before
    goals = {
        "advised": trial.edit in edits_in(faulty, trial.check) or "unadvised" in trial.rest,
        "gain": gained > 0.03,
        "first": trial.points is None or [each for each in warned if each not in still][:1] == [trial.check],
        "mended": trial.points is None or trial.check not in still,
        "saving": trial.points is None or 100 * abs(said - gained) <= trial.points,
    }
    missed = ", ".join(goal for goal, is_met in goals.items() if not is_met)
    print(
        f"| {trial.name} | `{trial.check}` | `{trial.edit}` | {before * 1e3:.3g} | {after * 1e3:.3g} | {gained:.0%} "
        f"| {said:.0%} | {', '.join(still)}{f' **missed: {missed}**' if missed else ''} |",
        flush=True,
    )
    return not missed


def write_fixtures(trials: list[Trial], results: dict[str, Any], given: argparse.Namespace) -> None:
    """The first steps of each recording, and a line with the loop's own step before and after the edit."""
    lines = []
    for trial in trials:
        for state in STATES:
            path = given.directory / f"{trial.name}-{state}.json"
            step = sum(turns.explained(path, given.build)["budget"].values())
            fixtures.write(path, int((FIXTURE_STEPS + 0.5) * step), given.fixtures)
        before, after = (results[f"{trial.name}:{state}"]["seconds"] * 1e3 for state in STATES)
        lines.append(f"{trial.name} {trial.check} {trial.edit} {trial.points or 100} {before:.3g} {after:.3g}\n")
    (given.fixtures / "gains.txt").write_text("".join(lines))


def main() -> bool:
    parser = turns.parser_for(__doc__, "files such as jax, or loops such as jax-fusion")
    parser.add_argument("--fixtures", type=pathlib.Path, help="also cut the recordings down into this directory")
    given = parser.parse_intermixed_args()
    trials = [each for each in all_trials() if not given.names or {each.file, each.name} & set(given.names)]
    given.directory.mkdir(parents=True, exist_ok=True)
    if not given.judge:
        record(trials, given)
    results = turns.load(given.directory)
    print("| Loop | Finding | Edit | Before, ms | After, ms | Gained | Said | Warnings after |")
    print("|---" * 8 + "|")
    met = [judge(each, results, given) for each in trials]
    if given.fixtures:
        write_fixtures(trials, results, given)
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
