#!/usr/bin/env python3
"""Holds gpuguard's reports against the programs in tests/programs, and prints the table as Markdown.

Each program prints its own step. Where it has a mended twin, both are also timed without gpuguard.
Exits 1 if a goal is missed.
"""

import json
import os
import pathlib
import re
import statistics
import subprocess
import sys
import time
from typing import Any, NamedTuple

import fixtures
import turns

HERE = pathlib.Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "tests" / "programs"


class Program(NamedTuple):
    path: str
    # The arguments that mend it, and the findings whose savings that should gain.
    mended: str = ""
    checks: str = ""
    # What the default report must say. A `# cause` stands for each line of the program that has that comment.
    names: tuple[str, ...] = ()
    # It is eager PyTorch or C++, so nearly all of its time must have a line.
    is_eager: bool = True
    options: str = ""
    # How many of its steps go into a fixture.
    fixture_steps: int = 0

    @property
    def name(self) -> str:
        return pathlib.Path(self.path).stem

    @property
    def faulty(self) -> str:
        return "base" if self.path.startswith("ordinary/") else "fault"


ALL = (
    Program("ordinary/hf_bert.py", "nofilter+nonblock", "host_sync"),
    Program("ordinary/hf_llama_lora.py"),
    Program("ordinary/hf_generate.py"),
    Program("ordinary/lightning_cifar.py", names=("torchmetrics",)),
    Program("ordinary/gnn.py", "workers8+pin", "input_stall"),
    Program("ordinary/nanogpt.py"),
    Program(
        "ordinary/flax_lm.py",
        "nosync",
        "host_sync",
        ("WARN    host_sync", "float(loss)"),
        is_eager=False,
        fixture_steps=6,
    ),
    Program("ordinary/eval_ckpt.py"),
    Program("ordinary/leak.py"),
    Program(
        "reported/gc_each_step.py",
        "fixed",
        "host_work allocation",
        ("garbage", "gc.collect()  # cause"),
        fixture_steps=3,
    ),
    Program("reported/moe_masks.py", "fixed", "host_sync", ("# cause",), fixture_steps=3),
    Program("reported/anomaly_mode.py", "fixed", "debug_mode", ("anomaly detection is on",)),
    Program("reported/hooks_pile_up.py"),
    Program("reported/compile_counter.py", names=("recompiled", "fallen back to eager"), is_eager=False),
    Program("reported/sdpa_math.py", names=("WARN    attention", "# cause"), fixture_steps=3),
    Program(
        "reported/cupy_small_grid.py",
        names=("WARN    underfilled", "= escaped_fused("),
        is_eager=False,
        fixture_steps=8,
    ),
    Program("reported/no_kv_cache.py"),
    Program("reported/val_graph_oom.py"),
    Program("reported/hang_retry.py", names=("worker",), options="--hang-after 3s --kill"),
    Program("others/ppo_reacher.py", fixture_steps=3),
    Program("others/dcgan.py"),
    Program("others/gpt_finetune.py", fixture_steps=3),
    Program("others/photo_classifier.py", names=("WARN    input_stall",)),
    Program("others/ctr_model.py", "fixed", "host_work", ("WARN    host_work",)),
    Program("others/char_lstm.py", "fixed", "host_sync"),
    Program("others/embedding_adapter.py", names=("no known cause",), fixture_steps=8),
    Program("others/two_ranks.py", fixture_steps=6),
    Program("others/jax_autoencoder.py", "fixed", "launch_bound", is_eager=False),
    Program("others/stream_logreg.cu", "fixed", "pageable_copy", ("WARN    pageable_copy",), fixture_steps=9),
)


def command_of(program: Program, directory: pathlib.Path) -> list[str]:
    source = PROGRAMS / program.path
    if source.suffix == ".py":
        return [sys.executable, str(source)]
    built = directory / program.name
    if not built.exists():
        subprocess.run(["nvcc", "-O2", "-g", "-arch=native", source, "-o", built], check=True)
    # It takes its turn as the scripts do.
    return ["sh", "-c", 'echo ready; read go; exec "$@"', "-", str(built)]


def run_all(programs: list[Program], build: pathlib.Path, directory: pathlib.Path, with_twins: bool) -> None:
    """Leaves each run's output, and each recording, in `directory`."""
    started = []
    for program in programs:
        command = command_of(program, directory)
        gpuguard = [str(build / "gpuguard"), "run", "--save", str(directory / f"{program.name}.json")]
        ways = {"recorded": [*gpuguard, *program.options.split(), "--", *command, program.faulty]}
        if program.mended and with_twins:
            ways |= {"faulty": [*command, program.faulty], "mended": [*command, program.mended]}
        for way, words in ways.items():
            seconds = "4" if way == "recorded" else "2"
            variables = {"PYTHONPATH": str(HERE / "gate"), "GATED_SCRIPT": command[-1], "SECS": seconds}
            variables |= {"SECONDS_TO_RUN": seconds, "JAX_COMPILATION_CACHE_DIR": str(directory / "jax")}
            with (directory / f"{program.name}.{way}.err").open("w") as errors:
                pipe = subprocess.PIPE
                process = subprocess.Popen(
                    words, stdin=pipe, stdout=pipe, stderr=errors, env=os.environ | variables, text=True
                )
            started.append((process, directory / f"{program.name}.{way}.out"))
    for process, _ in started:
        assert process.stdout is not None
        process.stdout.readline()
    for process, output in started:
        began = time.monotonic()
        output.write_text(process.communicate("\n", timeout=120)[0])
        print(f"{output.stem} took {time.monotonic() - began:.0f} s", file=sys.stderr)


def printed_ms(directory: pathlib.Path, program: Program, way: str, figure: str = "step_ms") -> float | None:
    path = directory / f"{program.name}.{way}.out"
    found = re.search(rf"\b(?:{figure}) ([0-9.]+)", path.read_text()) if path.exists() else None
    return float(found[1]) if found else None


def is_named(wanted: str, program: Program, report: str) -> bool:
    """Text of the program stands for its lines."""
    source = PROGRAMS / program.path
    lines = [i for i, line in enumerate(source.read_text().splitlines(), 1) if wanted in line and i > 1]
    if "(" in wanted or "#" in wanted:
        return bool(lines) and all(f"{source.name}:{line} " in report for line in lines)
    return wanted in report


def share(part: float, whole: float) -> float:
    return min(part / whole, 1) if whole > 0 else 1


def judge(program: Program, build: pathlib.Path, directory: pathlib.Path) -> tuple[Any, list[str]]:
    """Prints a row. Returns the explanation, and the goals that it misses."""
    explain = [str(build / "gpuguard"), "explain", str(directory / f"{program.name}.json")]
    why = json.loads(subprocess.run([*explain, "--json"], stdout=subprocess.PIPE, check=True).stdout)
    report = subprocess.run(explain, stdout=subprocess.PIPE, text=True, check=True).stdout
    if program.options:
        report = (directory / f"{program.name}.recorded.err").read_text()
    verdict = report if program.options else report.split("\n\n")[0]
    missed = [f"names {each}" for each in program.names if not is_named(each, program, verdict)]

    whole = sum(why["budget"].values())
    # The programs in others/ print a mean.
    step = (whole if program.path.startswith("others/") else why["step_ns"]) / 1e6
    own = printed_ms(directory, program, "recorded")
    if own and abs(step / own - 1) > 0.05 and why["step_kind"] != "uncertain":
        missed.append("step")

    gpu, backward, idle = (sum(each[key] for each in why["lines"]) for key in ("gpu_ns", "backward_ns", "idle_ns"))
    source = (PROGRAMS / program.path).read_text().splitlines()
    untied = sum(
        each["backward_ns"]
        for each in why["lines"]
        if not each["module"]
        and re.search(
            r"backward|autograd/",
            each["through"]
            + "".join(source[each["line"] - 1 : each["line"]]) * (each["gpu_ns"] == each["backward_ns"]),
        )
    )
    # A collective sends the gradients of many lines.
    collectives = sum(each["ns"] for each in why["kernels"] if "nccl" in each["name"]) / why["steps"]
    backward, untied = backward - collectives, untied - collectives
    shares = (
        share(gpu, whole - why["budget"]["idle_ns"]),
        share(idle, why["budget"]["idle_ns"]),
        share(backward - untied, backward),
    )
    if program.is_eager and any(found < goal for found, goal in zip(shares, (0.95, 0.9, 0.9), strict=True)):
        missed.append("lines")

    savings = "|"
    before, after = (
        printed_ms(directory, program, way, "mean_ms|mean") or printed_ms(directory, program, way)
        for way in ("faulty", "mended")
    )
    if before and after:
        saving = sum(each["saving_ns"] for each in why["findings"] if each["check"] in program.checks.split())
        said, gained = saving / (whole - why["own_cost_ns"]), 1 - after / before
        savings = f"{said:.0%} | {gained:.0%}"
        if abs(said - gained) > 0.1:
            missed.append("saving")
    warnings = ", ".join(each["check"] for each in why["findings"] if each["status"] == "warn") or "none"
    print(
        f"| {program.name} | {f'{own:.3g}' if own else ''} | {step:.3g} | {why['step_kind']} "
        f"| {why['replay_error']:.1%} | {', '.join(f'{each:.0%}' for each in shares)} | {warnings} | {savings} |"
        f"{' **missed: ' + ', '.join(missed) + '**' if missed else ''}",
        flush=True,
    )
    return why, missed


def main() -> bool:
    parser = turns.parser_for(__doc__, "the programs to run")
    parser.add_argument("--no-twins", action="store_true", help="only record, and time no mended twin")
    parser.add_argument("--fixtures", type=pathlib.Path, help="also cut some recordings down into this directory")
    given = parser.parse_intermixed_args()
    programs = [each for each in ALL if not given.names or each.name in given.names]
    given.directory.mkdir(parents=True, exist_ok=True)
    if not given.judge:
        run_all(programs, given.build, given.directory.resolve(), not given.no_twins)
    print(
        "| Program | Its step, ms | Found | Kind | Replay error "
        "| GPU, idle and backward time with a line | Warnings | Said | Gained |"
    )
    print("|---" * 9 + "|")
    results = [judge(each, given.build, given.directory) for each in programs]
    for program, (why, _) in zip(programs, results, strict=True):
        if given.fixtures and program.fixture_steps:
            span = int((program.fixture_steps + 0.5) * sum(why["budget"].values()))
            fixtures.write(given.directory / f"{program.name}.json", span, given.fixtures)
    uncertain = sum(why["step_kind"] == "uncertain" for why, _ in results)
    error = statistics.median(why["replay_error"] for why, _ in results)
    print(f"\n{uncertain} steps are uncertain, and the median replay is {error:.1%} off.")
    return uncertain > 2 or error > 0.03 or any(missed for _, missed in results)


if __name__ == "__main__":
    sys.exit(main())
